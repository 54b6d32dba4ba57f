import json
from datetime import timedelta
from pathlib import Path

import pytest

from agents.core.context import Context
from agents.core.errors import CheckFailed, TryLater
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL, ModelOptions, Reply
from agents.evaluation.cohorts import open_cohort
from agents.evaluation.journal import Journal
from agents.evaluation.scorers import Answer, Scorer, chest_label, fusion, supervised
from agents.evaluation.scoring import score_cohort
from agents.evaluation.strategy_scorers import strategy_scorer
from agents.pipelines.strategies import STRATEGIES, Limits
from agents.risk.calibration import CALIBRATIONS, Head, Held, expit, logit
from agents.tools.radiographs import CHEST_READER
from fhir_adapter.importers.stays import ADMISSION
from fhir_adapter.tables import BadTable
from tests.agents.pipelines.checks.test_chest_xray import Reader
from tests.agents.pipelines.checks.test_cognition import score
from tests.agents.risk.invented import write_invented_stays
from tests.builders import NOW, ago, blood_pressure, bundle, icu_encounter, observation, patient
from tests.calibrations import calibration, curve
from tests.calibrations import fusion as fitted_fusion
from tests.radiographs import imaging_study

DEATH = ("icu-mortality",)


def chart(name, *resources, **fields):
    Path("charts").mkdir(exist_ok=True)
    theirs = [resource | {"subject": {"reference": f"Patient/{name}"}} for resource in resources]
    Path(f"charts/{name}.json").write_text(json.dumps(bundle(patient(id=name, **fields), *theirs)))


def stay(hours=100):
    vitals = (observation("heart-rate", 90, at=ago(hours=190)), blood_pressure(120, 70, at=ago(hours=190)))
    return icu_encounter(ago(hours=200), ago(hours=200 - hours)), *vitals


def opened(table, outcomes=DEATH, **options):
    Path("outcomes.csv").write_text(table)
    return open_cohort([Path("charts")], outcomes, Path("outcomes.csv"), **options)


def by_id(predictions):
    return {row.id: row for row in predictions.rows}


@pytest.fixture(scope="module")
def stays(tmp_path_factory):
    return write_invented_stays(tmp_path_factory.mktemp("stays"), 24)


def test_an_export_is_predicted_at_hour_48_without_hindsight_and_every_other_row_is_accounted_for():
    chart("001", *stay())
    chart("002", *stay(), observation("lactate", 15, at=ago(hours=120)), deceasedBoolean=True)
    chart("brief", *stay(hours=30))
    chart("twice", *stay(), icu_encounter(ago(hours=50)))
    chart("ward", observation("heart-rate", 90))
    chart("unknown", *stay())
    cohort = opened("id,label\n1,0\n2,1\nbrief,1\ntwice,1\nward,0\nunknown,\nstranger,1\n")
    assert sorted(reason.split(".")[0] for reason in cohort.left_out.elements()) == [
        "No longer in an ICU at hour 48",
        "The chart has no ICU stay with a start time",
        "The chart has several ICU stays",
        "The id matches no chart",
        "The outcome is not known",
    ]
    assert cohort.problems == ["outcomes.csv: no chart has the id on line 8."]
    rows = by_id(score_cohort(cohort, [supervised("icu-mortality", Context())], Context())[0])
    assert rows["001"].time == NOW - timedelta(hours=152)
    assert 0 < rows["002"].probability == rows["001"].probability
    assert rows["001"].groups == {"age": "45–64", "sex": "female"}


@pytest.mark.parametrize(
    ("table", "outcomes", "cause"),
    [
        ("id,label\na,1\nb,1\n", DEATH, "only one class: icu-mortality is 1 in all 2"),
        ("id,label\nmrn-1,1\nmrn-2,0\n", DEATH, "No id in outcomes.csv matches any of 2 charts"),
        ("id,label\na,1\nb,0\n", ("dementia-risk",), "no time of prediction on lines 2, 3"),
    ],
)
def test_a_cohort_that_can_show_nothing_is_refused_with_the_cause(table, outcomes, cause):
    chart("a", *stay())
    chart("b", *stay())
    with pytest.raises(BadTable, match=cause):
        opened(table, outcomes)


def test_a_sample_follows_its_seed_grows_without_changing_and_holds_no_examples_person(stays):
    def drawn(**options):
        cohort = open_cohort([stays], DEATH, examples=True, **options)
        return cohort, [member.case.id for member in cohort.members]

    (whole, everyone), (_, few) = drawn(), drawn(sample=5)
    assert few == everyone[:5] != drawn(sample=5, seed=1)[1]
    examples = whole.examples["icu-mortality"]
    assert [member.case.labels["icu-mortality"] for member in examples] == [True, False]
    assert {m.case.person for m in examples}.isdisjoint(m.case.person for m in whole.members)


def test_a_balanced_sample_is_weighted_back_to_the_cohorts_own_rate(stays):
    cohort = open_cohort([stays], DEATH, sample=6, balanced=True)
    [found] = score_cohort(cohort, [Scorer("flat", *DEATH, "1", lambda run: Answer(0.5))], Context())
    deaths = sum(member.case.labels["icu-mortality"] for member in cohort.eligible)
    assert [row.label for row in found.rows] == [True, False] * 3
    assert sum(row.weight for row in found.rows if row.label) == pytest.approx(deaths) != 12


def test_a_saved_answer_is_reused_only_for_the_same_chart_and_model_even_after_a_crash():
    asked = []

    def scored(version="1"):
        scorer = Scorer("m", *DEATH, version, lambda run: asked.append(run.chart.patient.id) or Answer(0.5))
        asked.clear()
        score_cohort(opened("id,label\na,1\nb,0\n"), [scorer], Context(), journal=Journal(Path("journal")))
        return sorted(asked)

    chart("a", *stay())
    chart("b", *stay())
    assert [scored(), scored(), scored("2")] == [["a", "b"], [], ["a", "b"]]
    Path("journal").write_bytes(Path("journal").read_bytes()[:-9])
    assert [len(scored("2")), scored("2")] == [1, []]
    chart("b", *stay(), observation("lactate", 9, at=ago(hours=180)))
    assert scored("2") == ["b"]


def test_a_crash_on_one_chart_costs_that_chart_and_does_not_quote_it(stays):
    def answer(run):
        return Answer(float("secret" if run.chart.patient.id == "004" else "0.5"))

    [found] = score_cohort(open_cohort([stays], DEATH), [Scorer("m", *DEATH, "1", answer)], Context())
    assert len(found.scored) == 23
    assert by_id(found)["004"].reason == "Chartside failed on this chart, with ValueError."


def test_the_sites_calibration_gives_the_probability_and_the_raw_score_is_kept(stays):
    context = Context(assets={CALIBRATIONS.name: Held(calibration("icu-mortality", -1.0))})
    cohort = open_cohort([stays], DEATH, sample=3)
    [found] = score_cohort(cohort, [supervised("icu-mortality", context)], context)
    assert found.calibration in found.warnings[0]
    assert [row.probability for row in found.scored] == pytest.approx(
        [expit(logit(row.score) - 1) for row in found.scored], abs=1e-4
    )


def test_the_fusion_in_force_is_scored_beside_the_icu_model(stays):
    fitted = fitted_fusion({"summary": Head(1.0, {}, 0.5, "words 1")}, ("summary",))
    context = Context(assets={CALIBRATIONS.name: Held(fitted)})
    scorers = [supervised("icu-mortality", context), fusion("icu-mortality", context)]
    alone, fused = score_cohort(open_cohort([stays], DEATH, sample=3), scorers, context)
    assert fused.scored
    assert [row.probability for row in fused.scored] == pytest.approx(
        [expit(logit(row.score) + 1) for row in alone.scored], abs=1e-4
    )


def test_the_dementia_model_is_asked_at_each_rows_own_time():
    chart("a", score("MMSE", 29, days=900), score("MMSE", 23, days=9), age=85)
    table = f"id,label,time\na,0,{ago(days=890)}\na,1,{ago(days=1)}\na,1,{ago(days=400)}\n"
    cohort = opened(table, ("dementia-risk",))
    [found] = score_cohort(cohort, [supervised("dementia-risk", Context())], Context())
    early, between, late = sorted(found.rows, key=lambda row: row.time)
    assert (between.status, between.probability) == ("abstained", None)
    assert early.probability < late.probability


def test_chest_labels_share_one_reading_and_a_failed_archive_is_tried_again():
    reader = Reader(a=["Effusion"], b=[], c=TryLater("The archive is down."), d=CheckFailed("Refused."))
    local = Held(calibration("chest-xray", base="torchxrayvision abc", curves={"Effusion": curve(-1, 1)}))
    context = Context(assets={CHEST_READER.name: reader, CALIBRATIONS.name: local})
    for name in "abcd":
        chart(name, imaging_study("1.2", id=name))
    cohort = opened("id,Effusion,Mass\na,1,0\nb,0,1\nc,0,0\nd,0,\n", ("Effusion", "Mass"), at=NOW)
    scorers = [chest_label(label, context) for label in ("Effusion", "Mass")]
    effusion, mass = map(by_id, score_cohort(cohort, scorers, context, jobs=2))
    assert (effusion["a"].score, effusion["b"].score, mass["a"].probability) == (0.71, 0.2, 0.2)
    assert effusion["a"].probability == pytest.approx(expit(logit(0.71) - 1), abs=1e-4)
    assert [(effusion[name].status, effusion[name].retry) for name in "cd"] == [("failed", True)] * 2
    assert "d" not in mass


class Agent:
    version, options, unusable = "1", ModelOptions(), None

    def __init__(self):
        self.images = []

    def complete(self, prompt, seconds):
        self.images.append(len(prompt.messages[-1].images))
        return Reply('{"chance_of_yes": 0.2}')


def asked_of(agent, reader, strategy="zero-shot", examples=(), modalities=()):
    context = Context(
        assets={LANGUAGE_MODEL.name: agent, VISION_MODEL.name: agent, CHEST_READER.name: reader}
    )
    scorer = strategy_scorer(STRATEGIES[strategy], *DEATH, context, Limits(), examples, modalities)
    cohort = opened("id,label\na,1\nb,0\n")
    return by_id(score_cohort(cohort, [scorer], context, journal=Journal(Path("journal")))[0])


@pytest.mark.parametrize("trouble", [TryLater("The archive is down."), CheckFailed("No credentials.")])
def test_a_strategy_whose_image_cannot_be_had_gives_no_score_and_is_asked_again(trouble):
    chart("a", *stay(), imaging_study("1.2", ago(hours=180), id="a"))
    chart("b", *stay())
    agent, down = Agent(), Reader(a=trouble)
    row = asked_of(agent, down)["a"]
    assert (row.status, row.reason, row.retry, agent.images) == ("failed", str(trouble), True, [0])
    assert asked_of(agent, Reader(a=[]))["a"].details["seen"] == "summary+series+image"
    assert agent.images == [0, 1]
    assert asked_of(agent, down, modalities=("summary",))["a"].status == "scored"
    with pytest.raises(CheckFailed, match="few-shot example's image"):
        asked_of(agent, down, "few-shot", opened("id,label\na,1\nb,0\n").members)


def test_no_agent_is_asked_whether_a_patient_who_has_died_will_die():
    chart("a", *stay(), deceasedDateTime=ago(hours=160))
    chart("b", *stay(), deceasedDateTime=ago(hours=100))
    rows = asked_of(Agent(), Reader())
    assert (rows["a"].reason, rows["b"].status) == ("The patient has died.", "scored")


def test_an_imported_stay_that_had_ended_by_a_given_time_is_left_out(stays):
    Path("o.csv").write_text("id,label,icu_hours\n000,1,20\n001,1,40\n002,0,40\n")
    cohort = open_cohort([stays], DEATH, Path("o.csv"), at=ADMISSION + timedelta(hours=30))
    assert sorted(member.case.id for member in cohort.members) == ["001", "002"]
    assert (cohort.hindsight, open_cohort([stays], DEATH, at="latest").hindsight) == (False, True)
