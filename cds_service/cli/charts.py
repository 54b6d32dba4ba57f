"""Charts from files, as of the time that the user names."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import click

from cds_service.hooks.markdown import one_line
from cds_service.tenants import Tenant
from fhir_adapter.chart import Chart
from fhir_adapter.files import FileProblem, PatientFile, read_files
from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import NoObservations, build_chart
from fhir_adapter.times import BadDate, parse_time

At = datetime | Literal["latest"] | None
"""None is the present."""

at_option = click.option(
    "--at",
    metavar="TIME|latest",
    help="The as-of time, in ISO 8601 (a bare date is its end), or each patient's newest Observation. "
    "Default: now.",
)
chart_option = click.option(
    "--chart", "chart_path", type=click.Path(path_type=Path), metavar="PATH", help="One patient's FHIR file."
)


def read_time(text: str | None, tenant: Tenant) -> At:
    if text is None or text.lower() == "now":
        return None
    if text.lower() == "latest":
        return "latest"
    try:
        span = parse_time(text, ZoneInfo(tenant.options.timezone))
    except BadDate:
        message = f"{text!r} is neither 'latest' nor a time such as 2026-03-01T08:00:00Z."
        raise click.BadParameter(message, param_hint="--at") from None
    return span.last if span.precision == "time" else span.last.replace(microsecond=0)


def chart_in(file: PatientFile, tenant: Tenant, at: At, now: datetime) -> Chart:
    """Raises NoPatient or NoObservations."""
    return build_chart(
        file.records(), at or now, patient_id=file.patient_id, live=at is None, conventions=tenant.conventions
    )


def each_chart(paths: Sequence[Path], tenant: Tenant, at: At, problems: list[str]) -> Iterator[Chart]:
    """What cannot be read is added to `problems`, and the rest goes on."""
    now = datetime.now(UTC).replace(microsecond=0)
    for item in read_files(paths):
        if isinstance(item, PatientFile):
            try:
                yield chart_in(item, tenant, at, now)
            except (NoPatient, NoObservations) as error:
                problems.append(f"{item.origin}: {error}")
        else:
            why = item.message if isinstance(item, FileProblem) else "It is a hook request, not a chart."
            problems.append(f"{item.origin}: {why}")


def one_chart(path: Path, tenant: Tenant, at: str | None) -> Chart:
    """The only patient's chart at `path`. A part that cannot be read is reported, and the rest is used."""
    when, now = read_time(at, tenant), datetime.now(UTC).replace(microsecond=0)
    charts: list[Chart] = []
    for item in read_files([path]):
        if isinstance(item, FileProblem):
            click.echo(one_line(f"Error: {item.origin}: {item.message}"), err=True)
        elif not isinstance(item, PatientFile):
            raise click.ClickException(f"{path} is a hook request. Give a Bundle or NDJSON.")
        elif charts:
            raise click.ClickException(f"{path} holds more than one patient.")
        else:
            try:
                charts.append(chart_in(item, tenant, when, now))
            except (NoPatient, NoObservations) as error:
                raise click.ClickException(str(error)) from None
    if not charts:
        raise click.ClickException(f"There is no patient in {path}.")
    return charts[0]
