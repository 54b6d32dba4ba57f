"""chartside audit"""

import click

from cds_service.cli.audit.export import export_fhir
from cds_service.cli.audit.read import list_runs, list_views, show
from cds_service.cli.audit.remove import erase_patient, expire_content
from cds_service.cli.audit.replay import replay_run
from cds_service.cli.audit.verify import take_checkpoint, verify_record

__all__ = ["command"]

command = click.Group(
    "audit",
    [
        list_runs,
        show,
        list_views,
        replay_run,
        verify_record,
        take_checkpoint,
        export_fhir,
        erase_patient,
        expire_content,
    ],
    help="Read, verify, export and erase the record of past runs.",
)
