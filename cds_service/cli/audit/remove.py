"""chartside audit erase and expire"""

import getpass
import os
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click

from agents.core.wording import counted
from cds_service.cli.audit.read import whose
from cds_service.cli.db import opened_existing_store
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.cohort import cohort_file
from cds_service.settings import LOCAL, Settings
from cds_service.store import Store
from cds_service.store.files import empty_log
from cds_service.store.removal import erase, expire, is_on_record
from cds_service.tenants import Tenant, load_tenant

_LOG_IN_USE = "A reader kept SQLite's log in use, and it may hold copies. Run: chartside db compact"


@click.command("erase")
@click.option("--ehr", metavar="NAME", default=LOCAL, show_default=True, help="The tenant.")
@click.option("--patient", metavar="ID", required=True, help="The id of their Patient resource.")
@click.option("--fhir-server", metavar="URL", help="The patient's, if the EHR has not exactly one.")
@click.option("--reference", default="", help="Of the request. It is kept for good, so name nobody in it.")
@click.option(
    "--with-files", is_flag=True, help="Also delete the cohort and the calibration's cached scores."
)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@pass_settings
def erase_patient(
    settings: Settings,
    ehr: str,
    patient: str,
    fhir_server: str | None,
    reference: str,
    with_files: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove all that is held of one patient, and of the records merged with theirs. It cannot be undone."""
    tenant = load_tenant(settings, ehr)
    who = whose(tenant, patient, fhir_server)
    assert who is not None
    names_them = re.search(rf"(?<![A-Za-z0-9-]){re.escape(who[1])}(?![A-Za-z0-9-])", reference)
    if names_them or len(reference) > 200 or not reference.isprintable():
        raise click.BadParameter("Give one short line without the patient's id.", param_hint="--reference")
    nothing = f"Nothing is held of that patient at {tenant.name}, on {who[0] or 'no FHIR server'}."
    files = [path for path in _derived_files(settings, tenant) if path.exists()]
    with opened_existing_store(settings) as store:
        key = store.key.patient(tenant.name, *who)
        also = list(_also_on_record(store, tenant, who))
        if not is_on_record(store, tenant.name, key) and not (with_files and files):
            empty_log(store.database)  # an earlier erasure may have found it busy
            raise click.ClickException(" ".join([nothing, *also]))
        if not yes:
            click.confirm(f"Erase that patient at {tenant.name}, for good?", abort=True, err=True)
        erased = erase(store, tenant.name, key, datetime.now(UTC), _operator(), reference)
    notes = [*also, *_deleted_or_named(files, with_files)]
    if not erased.log_emptied:
        notes.append(_LOG_IN_USE)
    if as_json:
        print_json({"tenant": tenant.name, "records": erased.records, "rows": erased.rows, "notes": notes})
    else:
        done = f"Erased {counted(erased.records, 'patient record')}. Rows: {_listed(erased.rows)}."
        click.echo("\n".join([done if erased.rows else nothing, *notes]))
    if not erased.log_emptied:
        raise SystemExit(1)


@click.command("expire")
@json_option
@pass_settings
def expire_content(settings: Settings, as_json: bool) -> None:
    """Remove content older than each tenant's retention_days now. `serve` does this every hour."""
    if not any(settings.options_of(ehr).retention_days for ehr in (None, *settings.ehr)):
        raise click.UsageError("No tenant has retention_days, so nothing expires. Set it first.")
    removed: dict[str, Counter[str]] = {}
    with opened_existing_store(settings) as store:
        for tenant, table, count in expire(store, settings, datetime.now(UTC)):
            removed.setdefault(tenant, Counter())[table] += count
        log_emptied = empty_log(store.database)
    for tenant, rows in removed.items():
        if as_json:
            print_json({"tenant": tenant, "rows": dict(rows)})
        else:
            click.echo(f"{tenant}: {_listed(rows)}")
    if not removed:
        click.echo("Nothing is past its retention.", err=True)
    elif not log_emptied:
        raise click.ClickException(_LOG_IN_USE)


def _listed(rows: dict[str, int]) -> str:
    return ", ".join(f"{table} {count:,}" for table, count in rows.items())


def _also_on_record(store: Store, tenant: Tenant, who: tuple[str, str]) -> Iterator[str]:
    """The same id elsewhere may be someone else, so it is named and left."""
    for name in dict.fromkeys((tenant.name, LOCAL)):
        for server in dict.fromkeys(("", who[0], *tenant.fhir_servers)):
            other = (name, server) != (tenant.name, who[0])
            if other and is_on_record(store, name, store.key.patient(name, server, who[1])):
                yield f"That id is also on record, and is left, with --ehr {name!r} --fhir-server {server!r}."


def _derived_files(settings: Settings, tenant: Tenant) -> tuple[Path, Path]:
    """Made from charts that an operator supplied. They hold no ids, so nobody can be picked out of them."""
    return cohort_file(settings, tenant.ehr).path, settings.data_dir / "agent-scores.jsonl"


def _deleted_or_named(files: list[Path], delete: bool) -> Iterator[str]:
    for path in files:
        if not delete:
            yield f"{path} holds no ids, but may have been made from their chart. --with-files deletes it."
            continue
        try:
            path.unlink()
        except OSError as error:
            raise click.ClickException(
                f"The rows are erased, but {path} is left: {error.strerror}."
            ) from None
        yield f"Deleted {path}."


def _operator() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
