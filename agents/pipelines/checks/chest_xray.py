"""What a model flags on the latest chest radiograph and its report does not mention."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from time import perf_counter
from typing import Annotated, cast

import msgspec
from msgspec import Meta, Struct

from agents.core.check import check
from agents.core.errors import CheckFailed, MissingData, NotApplicable, TryLater, nearest
from agents.core.finding import (
    MAX_SUMMARY,
    SEVERITY_RANK,
    Evidence,
    Finding,
    Guideline,
    Probability,
    Severity,
)
from agents.core.run import Request, Run, milliseconds_since
from agents.core.trajectory import ToolCalled
from agents.core.wording import estimate, listed, percent
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.risk.calibration import calibration_for, pinned, provenance, terms_of
from agents.tools.radiographs import (
    CHEST_READER,
    MOST_STUDIES,
    ChestScores,
    Read,
    first_frontal,
    may_be_chest,
    newest_first,
    of_date,
    read_study,
    require_readable,
    was_child,
)
from agents.tools.radiology_reports import Reported, chest_report_mentions, reports_of
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Study

ID = "chest-xray"

_LOOK_BACK = timedelta(days=365)
_MOST_LINES = 4
_TORCHXRAYVISION = Guideline("TorchXRayVision DenseNet-121", "https://github.com/mlmed/torchxrayvision")
_STAND_IN = Guideline("Chartside stand-in model, fitted on a sample of NIH ChestX-ray14")


class ChestThresholds(Struct, frozen=True):
    recent_days: Annotated[float, Meta(gt=0, le=365)] = 30
    warn: tuple[str, ...] = ("Pneumothorax", "Edema", "Effusion", "Consolidation", "Pneumonia", "Mass")
    """Labels that make the card a warning, unless they were flagged on the previous study too."""

    def __post_init__(self) -> None:
        for label in set(self.warn) - CHEST_LABELS.keys():
            raise ValueError(f"there is no label {label!r}. {nearest(label, CHEST_LABELS)}")


def start(run: Run) -> Request:
    """A job names its calibration, so that another activation makes another job."""
    return pinned(run, ID) if run.chart.studies else Request()


def select(run: Run) -> Chart:
    """All that the check reads. Raises NotAssessed if there is no recent study to fetch."""
    thresholds = chest_xray.read_thresholds(run.context.site.of(ID).thresholds)
    chart = run.chart
    current, older = _candidates(run, cast(ChestThresholds, thresholds))
    reports = {report.source: report for study in current for report in reports_of(chart, study)}
    results = {source for report in reports.values() for source in report.results}
    return Chart(
        patient=chart.patient,
        as_of=chart.as_of,
        timezone=chart.timezone,
        studies=tuple(reversed(current + older)),
        reports=tuple(reports[source] for source in sorted(reports)),
        observations=tuple(
            sorted((o for o in chart.observations if o.source in results), key=lambda o: o.source)
        ),
    )


def _candidates(run: Run, thresholds: ChestThresholds) -> tuple[list[Study], list[Study]]:
    """Newest first: the studies that the card could be about, and older ones to compare with."""
    chart, recent = run.chart, timedelta(days=thresholds.recent_days)
    run.use(CHEST_READER)
    studies = [study for study in chart.studies if may_be_chest(study)]
    dated = newest_first(studies)
    fresh = [study for time, study in dated if chart.as_of - time <= recent]
    if fresh:
        # Counted from the newest study, so that the choice does not move with the clock.
        current = [study for time, study in dated if dated[0][0] - time <= recent]
        older = [study for time, study in dated if recent < dated[0][0] - time <= _LOOK_BACK]
    else:
        fresh = current = sorted((s for s in studies if not s.time), key=lambda s: s.source)[:MOST_STUDIES]
        older = []
    if not fresh:
        unseen = " Not all imaging studies could be seen." if chart.gap("imaging") else ""
        raise MissingData(f"No chest radiograph in the last {thresholds.recent_days:g} days.{unseen}")
    require_readable(run, fresh)
    return [s for s in current if not was_child(chart, s)], [s for s in older if not was_child(chart, s)]


@check(
    ID,
    "chest radiograph",
    needs={"imaging": _LOOK_BACK, "reports": _LOOK_BACK},
    pipelines=("chest",),
    assets=(CHEST_READER,),
    rank=40,
)
def chest_xray(run: Run, thresholds: ChestThresholds) -> Iterator[Finding]:
    """One finding for the latest frontal chest: the labels above their operating points."""
    current, older = _candidates(run, thresholds)
    latest, passed_over = first_frontal(run, current, _read)
    study = latest.study
    reported = run.call(chest_report_mentions, run.chart, study.source)
    previous, trouble = _previous(run, study, current[len(passed_over) + 1 :] + older)
    remarks = [f"The study {of_date(run.chart, other)} was not read. {why}" for other, why in passed_over[:1]]
    finding = _finding(run, thresholds, latest, previous, reported, [*remarks, *trouble])
    others = [other for other, _ in passed_over[:1]]
    cited = (*finding.evidence, *(Evidence(other.source) for other in others))
    yield msgspec.structs.replace(finding, evidence=cited)


def _read(run: Run, study: Study) -> Read:
    """Recorded like a tool call, but for the pictures, which are stored apart."""
    started, arguments = perf_counter(), {"study": study.source}
    try:
        read = read_study(run, study)
    except Exception as error:
        told = isinstance(error, NotApplicable | CheckFailed | TryLater)
        reason = str(error) if told else type(error).__name__
        run.trajectory.append(
            ToolCalled("chest_scores", arguments, milliseconds_since(started), error=reason)
        )
        raise
    result = msgspec.to_builtins(read.scores)
    run.trajectory.append(ToolCalled("chest_scores", arguments, milliseconds_since(started), result))
    return read


def _previous(run: Run, study: Study, earlier: Sequence[Study]) -> tuple[Read | None, list[str]]:
    """The frontal chest before this one, or a note on why it could not be had."""
    for other in earlier:
        if not (study.time and other.time and other.time < study.time) or other.uid == study.uid:
            continue
        try:
            return _read(run, other), []
        except NotApplicable:
            continue
        except Exception:  # the trajectory has the reason; it must not cost the current reading
            return None, ["The previous study could not be read, so there is no comparison."]
    return None, []


def _finding(
    run: Run,
    thresholds: ChestThresholds,
    latest: Read,
    previous: Read | None,
    reported: Reported,
    remarks: list[str],
) -> Finding:
    study, scores, pictures = latest
    shown = [label for label in CHEST_LABELS if label in scores.flagged and label not in reported.labels]
    before = previous.scores.flagged if previous else []
    # A pneumothorax is never a stable, long-standing abnormality.
    pressing = {label for label in shown if label not in before or label == "Pneumothorax"}
    severity: Severity = "info" if shown else "none"
    if pressing & set(thresholds.warn) and not scores.weak and study.time:
        severity = "warning"
    pngs = {"radiograph": pictures.image, "previous-radiograph": previous.pictures.image if previous else b""}
    pngs |= {f"heat-map-{x.lower().replace('_', '-')}": pictures.heat_maps.get(x, b"") for x in shown}
    run.images |= {name: png for name, png in pngs.items() if png}

    own_line = shown if len(shown) <= _MOST_LINES else shown[: _MOST_LINES - 1]
    chances = _probabilities(run, scores, shown)
    lines = [_line(run.chart, label, scores, previous, chances.get(label)) for label in own_line]
    if rest := shown[len(own_line) :]:
        figures = {x: percent(chances[x].value) if x in chances else f"{scores.scores[x]:.2f}" for x in rest}
        marked = [f"{_name(x)} {figures[x]}{' (new)' * bool(previous and x not in before)}" for x in rest]
        lines.append(f"Also flagged: {listed(marked)}")
    cited = (study.source, *([previous.study.source] if previous else []), *reported.sources)
    if scores.unreadable:
        remarks = [*remarks, "Another image of this study could not be read, and may be a later one."]
    context = [*_on_report(reported, shown), *_on_change(run.chart, latest, previous, reported), *remarks]
    return Finding(
        id=ID,
        key="radiograph",
        summary=_summary(run.chart, latest, shown, reported),
        severity=severity,
        evidence=(*(Evidence(study.source, line) for line in lines), *map(Evidence, cited[bool(lines) :])),
        guideline=_STAND_IN if scores.weak else _TORCHXRAYVISION,
        notes=(
            _on_model(run, scores, bool(chances)),
            *filter(None, [" ".join(context)]),
            _caveat(scores, shown),
        ),
        options=(_option(reported),) if shown else (),
        grade=SEVERITY_RANK[severity],
        episode=study.source,
    )


def _summary(chart: Chart, latest: Read, shown: list[str], reported: Reported) -> str:
    opening = f"Chest radiograph {of_date(chart, latest.study, latest.scores)}: "
    opening += "weak stand-in model flags" if latest.scores.weak else "model flags"
    if not shown:
        beyond = (
            " beyond what the report mentions"
            if latest.scores.flagged
            else ", which does not rule out disease"
        )
        return f"{opening} nothing{beyond}"
    ending = ", not mentioned in the report" if reported.sources and reported.whole else ""
    names = [_name(label) for label in shown]
    for count in (3, 2, 1):
        more = [f"{len(names) - count} more"] if len(names) > count else []
        if len(summary := f"{opening} {listed(names[:count] + more)}{ending}") <= MAX_SUMMARY:
            break
    return summary


def _probabilities(run: Run, scores: ChestScores, labels: list[str]) -> dict[str, Probability]:
    """Of the labels that the site has calibrated for this very model."""
    local = calibration_for(run, ID, scores.model)
    curves = local.curves if local else {}
    return {x: curves[x].probability(terms_of(scores.scores[x])) for x in labels if x in curves}


def _line(
    chart: Chart, label: str, scores: ChestScores, previous: Read | None, chance: Probability | None
) -> str:
    score, point = scores.scores[label], scores.operating_points[label]
    digits = next((d for d in (2, 3) if round(score, d) > round(point, d)), 4)
    likelihood = f"probability {estimate(chance)}; " if chance else ""
    line = (
        f"{_name(label).capitalize()}: {likelihood}score {score:.{digits}f}, flagged above {point:.{digits}f}"
    )
    if previous is None or label not in previous.scores.scores:
        return line
    change = "also flagged on" if label in previous.scores.flagged else "newly flagged since"
    return (
        f"{line}; {change} the study {of_date(chart, previous.study)} ({previous.scores.scores[label]:.2f})"
    )


def _on_model(run: Run, scores: ChestScores, calibrated: bool) -> str:
    unvalidated = scores.weak or ID not in run.context.site.validated_models
    model = (
        "The stand-in model, which is weak and not fit for care" if scores.weak else f"Model {scores.backend}"
    )
    note = f"{model}{', not validated at this site' * unvalidated}. Scores are not probabilities."
    return f"{note} {provenance(run, ID, scores.model)[0]}" if calibrated else note


def _on_report(reported: Reported, shown: list[str]) -> Iterator[str]:
    if not reported.sources:
        yield "No radiologist's report was seen."
    elif not reported.whole and shown:
        yield "The radiologist's report could not be read in full, and may mention this."
    elif shown:
        yield "What the radiologist's report mentions is left out."


def _on_change(chart: Chart, latest: Read, previous: Read | None, reported: Reported) -> Iterator[str]:
    if previous is None:
        return
    gone = set(previous.scores.flagged) - {*latest.scores.flagged, *reported.labels}
    if names := [_name(label) for label in CHEST_LABELS if label in gone]:
        yield f"Flagged on the study {of_date(chart, previous.study)} and not on this one: {listed(names)}."
    if {latest.scores.view, previous.scores.view} == {"AP", "PA"}:
        yield f"This view is {latest.scores.view} and the previous {previous.scores.view}; that moves scores."


def _caveat(scores: ChestScores, shown: list[str]) -> str:
    if not shown:
        return "This is not a normal report: the model misses findings, and looks for only a few."
    magnified = " An AP view magnifies the heart." if scores.view == "AP" and "Cardiomegaly" in shown else ""
    return f"False flags are common, and what is not flagged is not ruled out.{magnified}"


def _option(reported: Reported) -> str:
    if not reported.sources:
        return "Consider looking at the image, and asking for an early report if it fits the patient."
    if not reported.whole:
        return "Consider reading the report and looking at the image."
    return "Consider looking at the image, and asking the radiologist if it fits the patient."


def _name(label: str) -> str:
    return CHEST_LABELS[label].name
