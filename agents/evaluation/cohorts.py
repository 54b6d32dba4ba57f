"""A labelled cohort: charts matched to outcomes, each with the instant at which it is to be predicted."""

import dataclasses
import gzip
import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from agents.core.errors import CheckFailed, MissingData, NotApplicable, NotAssessed
from agents.evaluation.groups import age_band, race_in
from agents.evaluation.outcomes import Case, lines, match_ids, read_outcomes
from agents.tools.stays import icu_stay
from fhir_adapter import resources as fhir
from fhir_adapter.chart import Chart
from fhir_adapter.files import FileProblem, PatientFile, read_files
from fhir_adapter.identity import NoPatient
from fhir_adapter.importers import stays
from fhir_adapter.reader import Conventions, NoObservations, build_chart
from fhir_adapter.records import Records
from fhir_adapter.tables import BadTable

__all__ = ["ICU_OUTCOMES", "LabelledCohort", "Member", "open_cohort"]

ICU_OUTCOMES = ("icu-mortality", "long-stay")

_At = datetime | Literal["latest"]
_AFTER_ALL = datetime(9000, 1, 1, tzinfo=UTC)
_BUNDLE = ".json.gz"


@dataclass(frozen=True, eq=False)
class Member:
    case: Case
    source: PatientFile | Path
    at: _At
    conventions: Conventions
    data_set: tuple[str, str] | None = None
    """For an imported stay: its data set's credit, and the subset."""

    def chart(self) -> Chart:
        """Raises CheckFailed."""
        return self.read()[0]

    def read(self) -> tuple[Chart, dict[str, str]]:
        """The chart as it stood, and the groups, of which the table's count before the chart's."""
        records = _records(self.source)
        try:
            chart = build_chart(records, self.at, patient_id=self.case.id, conventions=self.conventions)
        except (NoPatient, NoObservations) as error:
            raise CheckFailed(str(error)) from None
        patient = records.resolve(chart.patient.source, fhir.Patient)
        if patient and not patient.deceased_date_time:  # an export's undated death gives the outcome away
            chart = replace(chart, patient=replace(chart.patient, deceased=False))
        age = chart.age()
        found = {
            "age": None if age is None else age_band(age),
            "sex": chart.patient.sex,
            "race": race_in(bytes(patient.extension)) if patient else None,
        }
        return chart, {name: group for name, group in found.items() if group} | self.case.groups


@dataclass
class LabelledCohort:
    members: list[Member] = field(default_factory=list)
    """Those to be scored, in a seeded random order: any first part of them is a fair sample too."""
    eligible: list[Member] = field(default_factory=list)
    """Those from whom they were drawn."""
    examples: dict[str, list[Member]] = field(default_factory=dict)
    """By outcome: one with it and one without. None of these people is among the eligible."""
    balanced_on: str | None = None
    """The outcome that half of the members had, if they were drawn so."""
    rows: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """Rows of the table, by reason."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Files that could not be read, and rows that match no chart."""
    timing: str = ""
    credits: list[str] = field(default_factory=list)

    @property
    def hindsight(self) -> bool:
        """Whether any chart is read to its end, which is known only afterwards."""
        return any(member.at == "latest" for member in self.members)


def open_cohort(
    paths: Sequence[Path],
    outcomes: Sequence[str],
    table: Path | None = None,
    conventions: Conventions | None = None,
    icu_codes: tuple[str, ...] = (),
    hour: int = 48,
    at: _At | None = None,
    sample: int | None = None,
    seed: int = 0,
    balanced: bool = False,
    examples: bool = False,
) -> LabelledCohort:
    """Raises BadTable. `table` is by default the outcomes.csv in the first path.

    A row is predicted at its own `time`, or else `at`, or else, for an ICU outcome, at that `hour` of the
    patient's ICU stay, if it lasted so long.
    """
    conventions, cohort = conventions or Conventions(), LabelledCohort()
    table = table or paths[0] / "outcomes.csv"
    if not table.exists():
        raise BadTable(f"There is no {table}. Name the table of outcomes with --outcomes.")
    cases = read_outcomes(table, outcomes, conventions.timezone)
    untimed = [case for case in cases if case.time is None and at is None]
    if untimed and set(outcomes).isdisjoint(ICU_OUTCOMES):
        raise BadTable(
            f"{table} gives no time of prediction on {lines(untimed)}, and a whole chart may show the "
            "outcome. Fill a column `time`, or give --at."
        )
    sources, imported = _sources(paths, cohort.problems), _imported(paths)
    cohort.rows, cohort.timing = len(cases), _timing(cases, at, hour)
    for case in _matched(cases, sources, table, cohort):
        stay, credit = imported.get(case.id, (None, ""))
        case = _with_facts_of(stay, case) if stay else case
        try:
            if not case.labels:
                raise MissingData("The outcome is not known.")
            when = case.time or at
            if when is None and case.icu_hours is not None and case.icu_hours < hour:
                raise NotApplicable(f"No longer in an ICU at hour {hour}.")
            if stay and isinstance(when, datetime) and _had_left(case, when):
                raise NotApplicable("No longer in an ICU at the time of prediction.")
            if when is None and stay:
                when = stays.ADMISSION + timedelta(hours=hour)
            when = when or _icu_hour(_records(sources[case.id]), case.id, hour, conventions, icu_codes)
        except (NotAssessed, CheckFailed, NoPatient) as reason:
            cohort.left_out[str(reason)] += 1
            continue
        data_set = (credit, stay.subset) if stay else None
        cohort.eligible.append(Member(case, sources[case.id], when, conventions, data_set))
    cohort.credits = sorted({member.data_set[0] for member in cohort.eligible if member.data_set})
    cohort.eligible.sort(key=lambda m: hashlib.sha256(f"{seed} {m.case.id} {m.case.time}".encode()).digest())
    _require_both(cohort, outcomes, table)
    if examples:
        _set_examples_aside(cohort, outcomes)
        _require_both(cohort, outcomes, table)
    cohort.balanced_on = outcomes[0] if balanced else None
    cohort.members = (_alternating(cohort.eligible, outcomes[0]) if balanced else cohort.eligible)[:sample]
    return cohort


def _sources(paths: Sequence[Path], problems: list[str]) -> dict[str, PatientFile | Path]:
    """By patient id. An import's files are named for their patients, so only those wanted are ever read."""
    if len(paths) == 1 and stays.is_imported(paths[0]):
        return {path.name.removesuffix(_BUNDLE): path for path in paths[0].glob(f"*{_BUNDLE}")}
    found: dict[str, PatientFile | Path] = {}
    shared = set()
    for item in read_files(paths):
        if not isinstance(item, PatientFile):
            why = item.message if isinstance(item, FileProblem) else "It is a hook request, not a chart."
            problems.append(f"{item.origin}: {why}")
        elif found.setdefault(item.patient_id, item) is not item:
            problems.append(f"{item.origin}: Another person in these files has this id. Neither is used.")
            shared.add(item.patient_id)
    return {name: source for name, source in found.items() if name not in shared}


def _imported(paths: Sequence[Path]) -> dict[str, tuple[stays.Outcome, str]]:
    """Imported stays among the paths, with their credit. Their Bundles do not say when they left the ICU."""
    folders = {path.parent for path in paths if not path.is_dir()}
    folders |= {table.parent for path in paths if path.is_dir() for table in path.rglob("outcomes.csv")}
    found: dict[str, tuple[stays.Outcome, str]] = {}
    for folder in sorted(filter(stays.is_imported, folders)):
        try:
            credit = stays.read_credit(folder)
            found |= {outcome.stay: (outcome, credit) for outcome in stays.read_outcomes(folder)}
        except stays.BadDataset as error:
            raise BadTable(str(error)) from None
    return found


def _with_facts_of(stay: stays.Outcome, case: Case) -> Case:
    return replace(
        case,
        person=stay.person if case.person == case.id else case.person,
        icu_hours=stay.icu_hours if case.icu_hours is None else case.icu_hours,
        groups=({"race": stay.race} if stay.race else {}) | case.groups,
    )


def _had_left(case: Case, when: datetime) -> bool:
    """Of an imported stay, whose Bundle goes on showing the patient in the ICU."""
    return case.icu_hours is not None and case.icu_hours < (when - stays.ADMISSION) / timedelta(hours=1)


def _matched(cases: list[Case], known: Iterable[str], table: Path, cohort: LabelledCohort) -> Iterator[Case]:
    """Under the charts' own ids."""
    known = set(known)
    ids, unmatched, notes = match_ids(cases, known)
    if not ids:
        advice = "The id must be that of the FHIR Patient, not a record number."
        causes = [*cohort.problems[:3], *notes] or [advice]
        raise BadTable(f"No id in {table} matches any of {len(known):,} charts. {' '.join(causes)}")
    cohort.notes += notes
    if unmatched:
        cohort.left_out["The id matches no chart."] = len(unmatched)
        cohort.problems.append(f"{table.name}: no chart has the id on {lines(unmatched)}.")
    if spare := len(known - set(ids.values())):
        cohort.notes.append(f"Charts with no row in the table of outcomes: {spare:,}.")
    for case in cases:
        if name := ids.get(case.id):
            yield replace(case, id=name, person=name if case.person == case.id else case.person)


def _records(source: PatientFile | Path) -> Records:
    if isinstance(source, PatientFile):
        return source.records()
    records = Records()
    try:
        records.read(gzip.decompress(source.read_bytes()))
    except (OSError, EOFError, zlib.error):
        raise CheckFailed("The chart's file is damaged.") from None
    return records


def _icu_hour(
    records: Records, patient: str, hour: int, conventions: Conventions, codes: tuple[str, ...]
) -> datetime:
    """That hour of the patient's one ICU stay. Raises NotAssessed."""
    needed = (fhir.Patient, fhir.Encounter, fhir.Location)
    kept = {source: copies for source, copies in records.versions.items() if isinstance(copies[0], needed)}
    records = dataclasses.replace(records, versions=kept)

    def chart(at: datetime) -> Chart:
        return build_chart(records, at, patient_id=patient, conventions=conventions)

    def admitted(at: datetime) -> datetime | None:
        stay = icu_stay(chart(at), codes)
        return stay.start if stay else None

    encounters = chart(_AFTER_ALL).encounters
    moves = {e.start for e in encounters} | {
        t for e in encounters for p in e.places for t in (p.start, p.end)
    }
    starts = {start for move in moves if move and (start := admitted(move + timedelta(minutes=1)))}
    if not starts:
        raise NotApplicable("The chart has no ICU stay with a start time.")
    if len(starts) > 1:
        raise MissingData("The chart has several ICU stays. Say which is meant in a column `time`.")
    then = starts.pop() + timedelta(hours=hour)
    if admitted(then) is None:
        raise NotApplicable(f"No longer in an ICU at hour {hour}.")
    return then


def _timing(cases: Sequence[Case], at: _At | None, hour: int) -> str:
    default = f"hour {hour} of the ICU stay" if at is None else "each chart's newest Observation"
    default = f"{at:%Y-%m-%d %H:%M %Z}" if isinstance(at, datetime) else default
    return ", or else ".join(
        way
        for way, used in (
            ("the time in the table", any(case.time for case in cases)),
            (default, not all(case.time for case in cases)),
        )
        if used
    )


def _require_both(cohort: LabelledCohort, outcomes: Sequence[str], table: Path) -> None:
    why = "".join(f" Left out, {count:,}: {reason}" for reason, count in cohort.left_out.most_common())
    for outcome in outcomes:
        labels = [member.case.labels[outcome] for member in cohort.eligible if outcome in member.case.labels]
        if not labels:
            raise BadTable(f"No row of {table} can be used for {outcome}.{why}")
        if len(set(labels)) == 1:
            raise BadTable(
                f"There is only one class: {outcome} is {labels[0]:d} in all {len(labels):,} usable rows of "
                f"{table}. Patients with the outcome and patients without it are both needed.{why}"
            )


def _set_examples_aside(cohort: LabelledCohort, outcomes: Sequence[str]) -> None:
    """From the end of the order, so that a larger sample has the same examples."""
    for outcome in outcomes:
        cohort.examples[outcome] = [
            next(member for member in reversed(cohort.eligible) if member.case.labels.get(outcome) is label)
            for label in (True, False)
        ]
    shown = {member.case.person for members in cohort.examples.values() for member in members}
    rest = [member for member in cohort.eligible if member.case.person not in shown]
    cohort.left_out["The patient is a few-shot example."] = len(cohort.eligible) - len(rest)
    cohort.eligible = rest


def _alternating(members: Sequence[Member], outcome: str) -> list[Member]:
    """With and without the outcome by turns, until one kind runs out and the other goes on."""
    kinds = ([m for m in members if m.case.labels.get(outcome) is label] for label in (True, False))
    return [member for pair in zip_longest(*kinds) for member in pair if member]
