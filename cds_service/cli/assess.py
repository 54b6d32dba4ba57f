"""chartside assess"""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from rich.console import Console

from agents.core.wording import counted
from cds_service.assessment import Assessment, Caller, assess
from cds_service.cli.charts import At, at_option, chart_in, read_time
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import console, print_assessment
from cds_service.cli.processes import ProcessLost, in_order
from cds_service.cores import usable_cores
from cds_service.hooks.invoke import answer, caller_of
from cds_service.hooks.markdown import one_line
from cds_service.hooks.request import read_call
from cds_service.jobs.lane import SlowLane
from cds_service.logs import log_failure
from cds_service.refusal import Refusal
from cds_service.settings import LOCAL, Settings
from cds_service.store import Store, StoreUnavailable
from cds_service.store.runs import Prepared
from cds_service.tenants import Tenant, load_tenant
from fhir_adapter.chart import Chart
from fhir_adapter.files import FileProblem, PatientFile, SavedRequest, read_files
from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import NoObservations

log = logging.getLogger(__name__)

_OLD = timedelta(days=7)
_PER_COMMIT = 20
_PER_PROGRESS = 500


@click.command("assess")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@at_option
@click.option("--no-audit", is_flag=True, help="Store nothing.")
@click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="The most processes to review in. Default: one for each core that may be used.",
)
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    paths: tuple[Path, ...],
    at: str | None,
    no_audit: bool,
    workers: int | None,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Review the charts in FHIR files, with one result for each patient, in the files' order.

    A path is a Bundle, a saved hook request, NDJSON, any of these gzipped, or a folder of them.
    The files need not fit in memory: they wait, encrypted, in TMPDIR or else /var/tmp.
    """
    tenant = load_tenant(settings, ehr)
    when = read_time(at, tenant)
    with nullcontext() if no_audit else opened_store(settings) as store:
        review = _Review(tenant, when, _now(), store, None if as_json else console())
        report = _Report(store)
        disconnect = store.close if store else lambda: None
        outcomes = in_order(review, read_files(paths), workers or usable_cores(), disconnect)
        try:
            with _any_stop_as_ctrl_c(), closing(outcomes):
                for outcome in outcomes:
                    report.add(outcome)
                report.flush()
        except KeyboardInterrupt:
            click.echo(f"\nInterrupted. {report.so_far()}", err=True)
            raise SystemExit(130) from None
        except ProcessLost as error:
            raise click.ClickException(f"{error} {report.so_far()} Try fewer --workers.") from None
        except StoreUnavailable as error:
            raise click.ClickException(f"{error} {report.so_far()}") from None
    if report.old:
        whose = "This chart has" if report.done == 1 else f"{report.old:,} of {report.done:,} charts have"
        hint = "To review a chart as of its newest result, add --at latest."
        click.echo(f"{whose} no result from the last {_OLD.days} days. {hint}", err=True)
    if not report.done and not report.failed:
        raise click.ClickException("There is no patient in these files.")
    if report.failed:
        raise SystemExit(1)


class _Reviewed(NamedTuple):
    printed: bytes
    record: Prepared | None
    failed: bool
    old: bool


class _Unreviewed(NamedTuple):
    origin: str
    why: str


_Outcome = _Reviewed | _Unreviewed | FileProblem


@dataclass(frozen=True)
class _Review:
    """All the work on one patient that any process can do. It neither prints nor stores."""

    tenant: Tenant
    at: At
    now: datetime
    store: Store | None
    out: Console | None
    """None for JSON."""

    def __call__(self, item: PatientFile | SavedRequest | FileProblem) -> _Outcome:
        if isinstance(item, FileProblem):
            return item
        try:
            run = self._assess(item)
            return _Reviewed(
                self._printed(run),
                self.store.runs.prepare(LOCAL, run) if self.store else None,
                failed=any(check.failed for check in run.result.not_assessed),
                old=self.at is None and _is_old(run.chart),
            )
        except (Refusal, NoPatient) as error:
            why = str(error)
        except NoObservations as error:
            why = f"{error} Give --at a time instead of latest."
        except Exception as error:  # one chart must not cost the rest
            log_failure(log, "A chart could not be reviewed", error)
            why = "Chartside failed on this chart."
        return _Unreviewed(item.origin, why)

    def _assess(self, item: PatientFile | SavedRequest) -> Assessment:
        tenant, slow = self.tenant, SlowLane(None, self.now)
        if isinstance(item, PatientFile):
            return assess(chart_in(item, tenant, self.at, self.now), tenant, Caller("cli"), slow=slow)
        call = read_call(item.body)
        caller = Caller("cli", caller_of(call, tenant).fhir_server)
        return answer(call, tenant, caller, self.now, at=self.at, slow=slow)

    def _printed(self, run: Assessment) -> bytes:
        if self.out is None:
            return msgspec.json.encode(run.as_json(recorded=self.store is not None)) + b"\n"
        with self.out.capture() as captured:
            print_assessment(self.out, run, recorded=self.store is not None)
        return captured.get().encode()


@dataclass
class _Report:
    """Stores results a few at a time, and prints none before it is stored."""

    store: Store | None
    done: int = 0
    failed: int = 0
    old: int = 0
    _charts: int = 0
    _waiting: list[_Reviewed] = field(default_factory=list)

    def add(self, outcome: _Outcome) -> None:
        if isinstance(outcome, FileProblem):
            self._complain(outcome.origin, outcome.message)
            return
        self._charts += 1
        if isinstance(outcome, _Unreviewed):
            # In a bulk export the files' names do not say whose chart it was, and no id belongs in an error.
            self._complain(outcome.origin, f"{outcome.why} Chart {self._charts:,} of the run has no result.")
        else:
            self._waiting.append(outcome)
            if len(self._waiting) == _PER_COMMIT:
                self.flush()

    def flush(self) -> None:
        results, self._waiting = self._waiting, []
        if self.store and results:
            self.store.runs.save_prepared([result.record for result in results if result.record], _now())
        for result in results:
            sys.stdout.buffer.write(result.printed)
            sys.stdout.flush()
            self.done += 1
            self.failed += result.failed
            self.old += result.old
            if self.done % _PER_PROGRESS == 0:
                click.echo(f"{self.done:,} patients done", err=True)

    def so_far(self) -> str:
        return f"The output stops after {counted(self.done, 'patient')}, and the rest have no result."

    def _complain(self, origin: str, message: str) -> None:
        self.flush()
        click.echo(one_line(f"Error: {origin}: {message}"), err=True)
        self.failed += 1


@contextmanager
def _any_stop_as_ctrl_c() -> Iterator[None]:
    """So that the temporary file is deleted. A signal that is being ignored, as under nohup, still is."""
    stops = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]
    stops = [stop for stop in stops if signal.getsignal(stop) is signal.SIG_DFL]
    try:
        for stop in stops:
            signal.signal(stop, signal.default_int_handler)
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _is_old(chart: Chart) -> bool:
    newest = max((series[-1].time for series in chart.measurements.values()), default=chart.as_of)
    return chart.as_of - newest > _OLD
