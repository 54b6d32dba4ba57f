"""chartside worker"""

import logging
import os
import signal
import sys
import time

import click

from cds_service.cli.options import opened_store, pass_settings
from cds_service.jobs.stopping import Stop
from cds_service.jobs.supervisor import Supervisor
from cds_service.logs import start_logging
from cds_service.settings import QUEUES, Settings
from cds_service.tenants import load_tenant

log = logging.getLogger(__name__)


@click.command("worker")
@click.option("--queue", "queues", type=click.Choice(QUEUES), multiple=True, help="Default: all queues.")
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True, help="Jobs at once.")
@pass_settings
def command(settings: Settings, queues: tuple[str, ...], processes: int) -> None:
    """Run the slow lane's jobs: from the broker or, with no broker_url, straight from the database."""
    queues = queues or QUEUES
    if processes > 1 and not settings.broker_url:
        raise click.UsageError("--processes needs a broker_url. Without one, start several workers.")
    start_logging(form=settings.log_format)
    # Wrong settings should stop a worker now, not fail its first job.
    for name in (None, *(ehr.name for ehr in settings.ehr)):
        load_tenant(settings, name)
    with opened_store(settings):
        pass
    log.info("Working on %s jobs.", " and ".join(queues))
    if settings.broker_url:
        from cds_service.jobs.broker import run_celery_worker

        if os.geteuid() == 0:  # Celery's own words are withheld from the log, like any library's
            log.warning("This worker runs as root, which Celery warns of. Give it a user of its own.")
        sys.exit(run_celery_worker(settings, queues, processes))
    supervisor, stop = Supervisor(settings, queues), Stop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop.order)
    while not stop.ordered:
        supervisor.tend()
        time.sleep(0.1)
    supervisor.stop()
