"""chartside calibrate list, show, activate and rollback"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import click

from agents.pipelines.checks.icu_risk import MODEL as ICU_MODEL
from agents.risk.calibration import Calibration
from agents.tools.cognition import risk as dementia
from cds_service.calibrations import FRESH_SECONDS
from cds_service.cli.calibrate.text import calibration_as_json, print_calibration
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import console, print_json, print_rows
from cds_service.settings import Settings
from cds_service.store.calibrations import CalibrationStore
from cds_service.store.formats import Unreadable
from cds_service.tenants import Tenant, load_tenant
from fhir_adapter.times import format_time

MODELS = (
    "icu-mortality",
    "long-stay",
    "dementia-risk",
    "chest-xray",
    "fusion:icu-mortality",
    "fusion:long-stay",
)

_SOON = f"Running services follow within {FRESH_SECONDS:g} s."


@contextmanager
def opened_calibrations(settings: Settings) -> Iterator[CalibrationStore]:
    with opened_store(settings) as store:
        try:
            yield CalibrationStore(store.database)
        except Unreadable as error:
            raise click.ClickException(str(error)) from None


def objection(calibration: Calibration, tenant: Tenant, force: bool = False) -> str | None:
    """Why it may not be put in force."""
    if _is_stale(calibration, tenant):
        return f"It is for version {calibration.base} of the model, and another is installed. Fit it again."
    if calibration.combiners:
        if not any(combiner.earned for combiner in calibration.combiners) or calibration.verdict == "worse":
            return "No source improved on the ICU model for held-out patients. Nothing overrides that."
    elif calibration.verdict == "worse" and not force:
        return (
            f"It did worse on held-out patients. To use it anyway: {command_for(calibration, tenant)} --force"
        )
    return None


def command_for(calibration: Calibration, tenant: Tenant) -> str:
    return (
        f"chartside calibrate activate {calibration.version}{f' --ehr {tenant.name}' if tenant.ehr else ''}"
    )


@click.command("list")
@click.option("--history", is_flag=True, help="List the activations and roll-backs instead.")
@ehr_option
@json_option
@pass_settings
def list_versions(settings: Settings, history: bool, ehr: str | None, as_json: bool) -> None:
    """List a tenant's calibrations, oldest first."""
    tenant = load_tenant(settings, ehr)
    with opened_calibrations(settings) as store:
        stored, in_force, uses = (
            store.versions(tenant.name),
            store.in_force(tenant.name),
            store.history(tenant.name),
        )
    for use in sorted(uses, key=lambda use: use.at) if history else ():
        if as_json:
            print_json({"model": use.model, "version": use.version or "shipped", "at": format_time(use.at)})
        else:
            click.echo(f"{use.at:%Y-%m-%d %H:%M:%SZ}  {use.model:<20}  {use.version or 'shipped'}")
    for made, c in () if history else stored:
        active, stale = in_force.get(c.model) == c.version, _is_stale(c, tenant)
        if as_json:
            facts = {
                name: getattr(c, name)
                for name in ("model", "version", "base", "patients", "events", "verdict")
            }
            print_json(facts | {"fitted_at": format_time(made), "active": active, "applies": not stale})
        else:
            state = ", ".join(
                ["in force"] * active + ["not applied: for another version of the model"] * stale
            )
            sample = f"{c.events:,} events in {c.patients:,} patients"
            click.echo(
                f"{c.version}  {made:%Y-%m-%d}  {c.model:<20}  {c.verdict:<7}  {sample}  {state}".rstrip()
            )
    if not stored:
        click.echo(f"Tenant {tenant.name} has no calibration, and uses the shipped models.", err=True)


@click.command("show")
@click.argument("version")
@ehr_option
@json_option
@pass_settings
def show(settings: Settings, version: str, ehr: str | None, as_json: bool) -> None:
    """Show a version's figures before and after."""
    tenant = load_tenant(settings, ehr)
    with opened_calibrations(settings) as store:
        calibration = _find(store, tenant, version)
        active = store.in_force(tenant.name).get(calibration.model) == calibration.version
    if as_json:
        print_json(calibration_as_json(calibration, active))
    else:
        print_calibration(out := console(), calibration)
        print_rows(out, [("In force", "Yes." if active else "No.")])


@click.command("activate")
@click.argument("version")
@click.option("--force", is_flag=True, help="Although it did worse on held-out patients. Never for a fusion.")
@ehr_option
@json_option
@pass_settings
def activate(settings: Settings, version: str, force: bool, ehr: str | None, as_json: bool) -> None:
    """Put a version in force for a tenant."""
    tenant = load_tenant(settings, ehr)
    with opened_calibrations(settings) as store:
        calibration = _find(store, tenant, version)
        if why := objection(calibration, tenant, force):
            raise click.ClickException(f"Version {calibration.version} was not activated. {why}")
        store.activate(tenant.name, calibration.model, calibration.version, datetime.now(UTC))
    _announce(tenant, calibration.model, calibration.version, as_json)


@click.command("rollback")
@click.argument("model", type=click.Choice(MODELS))
@click.option("--shipped", is_flag=True, help="Go all the way back, to no calibration.")
@ehr_option
@json_option
@pass_settings
def rollback(settings: Settings, model: str, shipped: bool, ehr: str | None, as_json: bool) -> None:
    """Return a model to the version that was in force before."""
    tenant, now, version = load_tenant(settings, ehr), datetime.now(UTC), None
    with opened_calibrations(settings) as store:
        if model not in store.in_force(tenant.name):
            raise click.ClickException(f"Tenant {tenant.name} has no calibration of {model} in force.")
        if shipped:
            store.activate(tenant.name, model, None, now)
        else:
            version = store.roll_back(tenant.name, model, now)
    _announce(tenant, model, version, as_json)


def _announce(tenant: Tenant, model: str, version: str | None, as_json: bool) -> None:
    if as_json:
        print_json({"tenant": tenant.name, "model": model, "version": version or "shipped"})
    else:
        what = f"version {version}" if version else "no calibration"
        click.echo(f"Tenant {tenant.name} now uses {what} of {model}. {_SOON}")


def _find(store: CalibrationStore, tenant: Tenant, version: str) -> Calibration:
    start = version.strip().lower()
    found = [c for _, c in store.versions(tenant.name) if len(start) >= 4 and c.version.startswith(start)]
    if len(found) != 1:
        what = "several versions that begin" if found else "no version"
        raise click.ClickException(
            f"Tenant {tenant.name} has {what} {version!r}. "
            "See `chartside calibrate list`, with --ehr for an EHR's."
        )
    return found[0]


def _is_stale(calibration: Calibration, tenant: Tenant) -> bool:
    """A chest model's version is known only where it is loaded, and is checked there for each image."""
    if calibration.model == "chest-xray":
        return False
    context = tenant.context
    model = context.get(dementia.MODEL) if calibration.model == dementia.ID else context.get(ICU_MODEL)
    return model.version != calibration.base
