"""chartside calibrate icu, fusion, agent, dementia and chest"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click
import numpy as np

from agents.core.errors import BadSetting, CheckFailed, nearest
from agents.core.model import LANGUAGE_MODEL
from agents.evaluation import calibration_samples as samples
from agents.evaluation.cohorts import ICU_OUTCOMES, LabelledCohort, open_cohort
from agents.evaluation.journal import Journal
from agents.pipelines.checks.icu_risk import MODEL
from agents.pipelines.fusion.sources import ENCODED, ENCODER, TEXTS, is_agent
from agents.risk.calibration import Calibration
from agents.risk.curves import Refused, require_events
from agents.risk.dementia_cohort import read_cohort
from agents.risk.fusion_fitting import fit_fusion
from agents.risk.recalibration import HOURS, calibrate_chest, calibrate_dementia, calibrate_icu
from agents.risk.variables import WINDOW_HOURS
from agents.tools.cognition import risk as dementia_risk
from cds_service.cli.calibrate import versions
from cds_service.cli.calibrate.text import calibration_as_json, print_calibration
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import console, print_json, print_rows
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.store.database import private_folder
from cds_service.tenants import Tenant, load_tenant
from fhir_adapter.tables import BadTable
from imaging.chest.reading import LABELS, BackendName

_MOST_SOURCES = 4
_Command = Callable[..., None]
_progress = partial(click.echo, err=True)


def _fit_options(function: _Command) -> _Command:
    activate = click.option("--activate", is_flag=True, help="Put it in force, unless it did worse.")
    return activate(ehr_option(json_option(pass_settings(function))))


def _stay_options(function: _Command) -> _Command:
    paths = click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
    table = click.option(
        "--outcomes",
        "table",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="TABLE",
        help="What became of each patient. Default: outcomes.csv in the first path.",
    )
    which = click.option("--outcome", "only", type=click.Choice(ICU_OUTCOMES), help="Default: both.")
    return paths(table(which(_fit_options(function))))


@click.command("icu")
@_stay_options
def icu(
    settings: Settings,
    paths: tuple[Path, ...],
    table: Path | None,
    only: str | None,
    activate: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Recalibrate the ICU risks, from FHIR files and a table of outcomes."""
    tenant, outcomes = _tenant(settings, ehr), (only,) if only else ICU_OUTCOMES
    cohort, stays, notes = _stays(paths, table, outcomes, HOURS, tenant)
    base = tenant.context.get(MODEL).version

    def fit(outcome: str) -> Calibration:
        return calibrate_icu(outcome, base, samples.sample_of(stays, outcome)[1], notes)

    _conclude(
        settings, tenant, {o: partial(fit, o) for o in outcomes}, activate, as_json, bool(cohort.problems)
    )


@click.command("fusion")
@click.option(
    "--with",
    "sources",
    multiple=True,
    required=True,
    metavar="SOURCE",
    help="summary, reports, image, or a strategy such as zero-shot. Repeat it for each. "
    "summary:encoder and reports:encoder read text with the embedding model.",
)
@_stay_options
def fusion(
    settings: Settings,
    sources: tuple[str, ...],
    paths: tuple[Path, ...],
    table: Path | None,
    only: str | None,
    activate: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Calibrate text, image and agent scores, and fuse those that improve on the ICU model."""
    tenant, outcomes = _tenant(settings, ehr), (only,) if only else ICU_OUTCOMES
    context, chosen = tenant.context, _sources(sources, tenant)
    cohort, stays, notes = _stays(paths, table, outcomes, (WINDOW_HOURS,), tenant)
    asks = any(map(is_agent, chosen))
    journal = Journal(private_folder(settings.data_dir) / "agent-scores.jsonl" if asks else None)

    def fit(outcome: str) -> Calibration:
        known, sample = samples.sample_of(stays, outcome)
        require_events(sample.labels, sample.patients)
        given, made_by, failures = samples.read_sources(known, chosen, outcome, context, journal, _progress)
        _progress(f"Fitting the fusion for {outcome}")
        return fit_fusion(outcome, context.get(MODEL).version, sample, given, made_by, [*notes, *failures])

    fits = {f"fusion:{outcome}": partial(fit, outcome) for outcome in outcomes}
    _conclude(settings, tenant, fits, activate, as_json, bool(cohort.problems))


@click.command("agent")
@click.argument("strategy")
@_stay_options
def agent(settings: Settings, strategy: str, **options: object) -> None:
    """Calibrate one strategy's score. It is the fusion with that source alone."""
    click.get_current_context().invoke(fusion, sources=(strategy,), **options)


@click.command("dementia")
@click.argument("visits", type=click.Path(exists=True, path_type=Path))
@_fit_options
def dementia(settings: Settings, visits: Path, activate: bool, ehr: str | None, as_json: bool) -> None:
    """Recalibrate the dementia risk, from a table of visits as `train dementia` reads it."""
    tenant = _tenant(settings, ehr)
    with _tables_reported():
        fit = partial(calibrate_dementia, tenant.context.get(dementia_risk.MODEL), read_cohort(visits))
    _conclude(settings, tenant, {dementia_risk.ID: fit}, activate, as_json)


@click.command("chest")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--backend", type=click.Choice(["torchxrayvision", "stand-in"]), help="Default: the settings'.")
@_fit_options
def chest(
    settings: Settings,
    folder: Path,
    backend: BackendName | None,
    activate: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Turn chest scores into probabilities, from a folder of images with a labels.csv."""
    from agents.tools.radiographs import model_name
    from imaging.chest import load_backend
    from imaging.chest.dataset import BadDataset
    from imaging.errors import BackendUnavailable

    tenant, options = _tenant(settings, ehr), settings.imaging
    with _tables_reported():
        table = samples.read_radiographs(folder)
    left_out: Counter[str] = Counter()

    def fit() -> Calibration:
        truth, patients = (
            np.array([r.labels for r in table.values()], float),
            [r.patient for r in table.values()],
        )
        commonest = max(range(len(LABELS)), key=lambda n: len({*np.array(patients)[truth[:, n] == 1]}))
        require_events(truth[:, commonest], patients, who="of the commonest label")
        try:
            name, pinned = backend or options.backend, options.weights_sha256
            model = load_backend(name, settings.weights_dir, download=options.download, sha256=pinned)
            by_label = samples.score_radiographs(folder, table, model, left_out, _progress)
        except BackendUnavailable as error:
            raise BadSetting(str(error)) from None
        except BadDataset as error:
            raise click.ClickException(str(error)) from None
        return calibrate_chest(model_name(model.name, model.version), by_label, _left_out(left_out))

    _conclude(settings, tenant, {"chest-xray": fit}, activate, as_json)


def _tenant(settings: Settings, ehr: str | None) -> Tenant:
    """A database that cannot be opened is better found before an hour's scoring than after."""
    tenant = load_tenant(settings, ehr)
    with versions.opened_calibrations(settings):
        if settings.ehr and tenant.ehr is None:
            _progress("This is for the local tenant, which no EHR's cards use. Name an EHR with --ehr.")
    return tenant


@contextmanager
def _tables_reported() -> Iterator[None]:
    try:
        yield
    except BadTable as error:
        raise click.ClickException(one_line(str(error))) from None


def _sources(given: Sequence[str], tenant: Tenant) -> list[str]:
    from agents.pipelines.strategies import STRATEGIES

    known = [*TEXTS, *(text + ENCODED for text in TEXTS), "image", *STRATEGIES]
    sources = sorted({source.strip().lower() for source in given})
    if len(sources) > _MOST_SOURCES:
        raise click.UsageError(f"Give at most {_MOST_SOURCES} sources: with more, one would win by chance.")
    for source in sources:
        if source not in known:
            raise click.UsageError(f"There is no source {source!r}. {nearest(source, known)}")
        if is_agent(source) and STRATEGIES[source].needs_examples:
            raise click.UsageError(f"{source} would show other patients' charts to the model at each hook.")
        if is_agent(source) and (why := tenant.context.get(LANGUAGE_MODEL).unusable):
            raise BadSetting(why)
        if source.endswith(ENCODED):
            try:
                tenant.context.get(ENCODER).model("")
            except CheckFailed as error:
                raise BadSetting(
                    f"{error} Set knowledge.model_dir, or run `chartside knowledge import`."
                ) from None
    return sources


def _stays(
    paths: Sequence[Path], table: Path | None, outcomes: Sequence[str], hours: Sequence[int], tenant: Tenant
) -> tuple[LabelledCohort, list[samples.Stay], list[str]]:
    """With the notes to store. Those about the files go to the terminal only, as they may name one."""
    with _tables_reported():
        cohort = open_cohort(
            paths, outcomes, table, tenant.conventions, tenant.context.site.icu_codes, hours[0]
        )
    for line in (*cohort.notes, *(f"Error: {problem}" for problem in cohort.problems)):
        _progress(one_line(line))
    left_out = Counter(cohort.left_out)
    stays = samples.score_stays(cohort, hours, tenant.context, left_out, _progress)
    notes = _left_out(left_out)
    if tenant.context.get(MODEL).records[outcomes[0]].credits[0] in cohort.credits:
        notes.append("The ICU model was fitted on this data set, so its figures here are too good.")
    return cohort, stays, notes


def _left_out(counts: Counter[str]) -> list[str]:
    return [f"Left out, {count:,}: {reason}" for reason, count in sorted(counts.items()) if count]


def _conclude(
    settings: Settings,
    tenant: Tenant,
    fits: Mapping[str, Callable[[], Calibration]],
    activate: bool,
    as_json: bool,
    failed: bool = False,
) -> None:
    """Fit, store and show each. One that is refused does not cost the others."""
    out = console()
    for model, fit in fits.items():
        try:
            calibration = fit()
        except Refused as reason:
            failed = True
            if as_json:
                print_json({"model": model, "refused": str(reason)})
            else:
                click.echo(f"Error: {model} was not calibrated. {reason}", err=True)
            continue
        why, now = versions.objection(calibration, tenant), datetime.now(UTC)
        with versions.opened_calibrations(settings) as store:
            store.save(tenant.name, calibration, now)
            if activate and not why:
                store.activate(tenant.name, model, calibration.version, now)
            active = store.in_force(tenant.name).get(model) == calibration.version
        failed |= activate and not active
        if as_json:
            print_json(calibration_as_json(calibration, active) | ({"objection": why} if why else {}))
        else:
            print_calibration(out, calibration)
            step = why or f"To use it: {versions.command_for(calibration, tenant)}"
            print_rows(out, [("In force", f"Yes, for {tenant.name}." if active else f"No. {step}"), ("", "")])
    if failed:
        raise SystemExit(1)
