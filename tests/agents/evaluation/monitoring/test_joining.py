import random
from datetime import timedelta

from agents.evaluation.monitoring.calibration import CalibrationLog
from agents.evaluation.monitoring.joining import Joined, Outcome, Prediction, join
from agents.evaluation.monitoring.outcome_table import read_reported
from agents.evaluation.monitoring.signals import Thresholds
from tests.builders import NOW

DEATH = "icu-mortality"


def day(number):
    return NOW + timedelta(days=number)


def predicted(began, hour=12, probability=0.2, model=DEATH, version="a", encounter=None):
    return Prediction(model, version, probability, day(began + hour / 24), day(began), encounter)


def joined(predictions, *outcomes):
    return [(j.prediction.probability, j.state, j.label) for j in join(predictions, outcomes)]


def test_a_stay_counts_once_by_its_first_prediction():
    opened = [predicted(0, 30, 0.9), predicted(0, 12, 0.2), predicted(0, 13, 0.3)]
    assert joined(opened, Outcome(DEATH, True)) == [(0.2, "known", True)]


def test_each_stay_gets_its_own_outcome_by_dates_or_by_encounter():
    stays = [predicted(0, encounter="Encounter/a"), predicted(40, probability=0.6, encounter="Encounter/b")]
    first = Outcome(DEATH, False, admitted=day(-3), ended=day(9))
    assert joined(stays, first) == [(0.2, "known", False), (0.6, "waiting", None)]
    assert joined(stays, Outcome(DEATH, True, "Encounter/b")) == [
        (0.2, "waiting", None),
        (0.6, "known", True),
    ]


def test_an_outcome_that_could_be_of_either_stay_is_given_to_neither():
    stays = [predicted(0), predicted(40)]
    assert [state for _, state, _ in joined(stays, Outcome(DEATH, True, received=day(60)))] == [
        "ambiguous"
    ] * 2
    assert [s for _, s, _ in joined(stays, Outcome(DEATH, False, received=day(20)))] == ["known", "waiting"]


def test_a_return_to_the_icu_is_not_a_second_death():
    outcome = Outcome(DEATH, True, admitted=day(0), ended=day(20))
    assert joined([predicted(0), predicted(10, probability=0.7)], outcome) == [(0.2, "known", True)]


def test_a_prediction_made_after_its_outcome_is_left_out():
    for outcome in (Outcome(DEATH, True, ended=day(1)), Outcome(DEATH, True, days=1.0)):
        assert joined([predicted(0, 30)], outcome) == [(0.2, "too-late", None)]


def test_a_long_stay_counts_from_icu_admission():
    outcome = Outcome("long-stay", admitted=day(-5), ended=day(6))
    assert joined([predicted(0, model="long-stay")], outcome) == [(0.2, "known", False)]


def test_dementia_needs_a_diagnosis_within_five_years_or_five_years_without():
    def label(diagnosed, years):
        outcome = Outcome("dementia-risk", diagnosed, ended=day(365 * years))
        return joined([Prediction("dementia-risk", "a", 0.2, NOW)], outcome)[0][1:]

    assert label(True, 3) == ("known", True)
    assert label(True, 7) == label(False, 6) == ("known", False)
    assert label(False, 3) == label(False, -1) == ("waiting", None)
    assert label(True, -1) == ("too-late", None)


def report(*months, in_use="a"):
    """Each month is a version, how many times too high its risks are, and whose outcomes have come."""
    log, draw = CalibrationLog(), random.Random(0)
    for number, (version, excess, reported) in enumerate(months):
        for patient in range(600):
            risk = draw.betavariate(1, 3)
            died = draw.random() < risk / excess
            prediction = predicted(31 * number, probability=risk, version=version)
            log.add(
                Joined(prediction, "known", died) if reported(died) else Joined(prediction, "waiting"),
                patient,
            )
    return log.report({(DEATH, in_use)}, Thresholds())


def everyone(died):
    return True


def test_a_calibrated_model_raises_nothing_and_one_that_has_drifted_does():
    assert report(("a", 1, everyone), ("a", 1, everyone))[1] == []
    [course], signals = report(("a", 1, everyone), ("a", 2, everyone))
    assert course.judged_months == ["2026-04"]
    assert "too high" in signals[0].message


def test_a_month_of_which_only_the_deaths_are_known_is_not_judged():
    [course], [signal] = report(("a", 1, lambda died: died))
    assert course.waiting > 400
    assert (signal.level, course.judged, course.periods[0].complete) == ("unknown", None, False)


def test_a_version_that_was_replaced_is_shown_and_raises_nothing():
    courses, signals = report(("a", 3, everyone), ("b", 1, everyone), in_use="b")
    assert ([(c.version, c.in_use) for c in courses], signals) == ([("a", False), ("b", True)], [])


def test_a_bare_date_of_death_leaves_out_that_days_predictions_and_keeps_the_day_befores(tmp_path):
    (tmp_path / "t.csv").write_text("patient;admitted;discharged;died\np1;28.02.2026;02.03.2026;yes\n")
    [row] = read_reported(tmp_path / "t.csv", day(9), "Europe/Berlin")
    assert joined([predicted(0, 12)], *row.outcomes) == [(0.2, "known", True)]
    assert joined([predicted(0, 16)], *row.outcomes) == [(0.2, "too-late", None)]


def test_a_death_months_later_needs_its_admission_named_to_count_for_a_stay():
    assert joined([predicted(0)], Outcome(DEATH, True, ended=day(150))) == [(0.2, "ambiguous", None)]
    assert joined([predicted(0)], Outcome(DEATH, True, None, day(0), day(150))) == [(0.2, "known", True)]
    assert joined([predicted(0)], Outcome(DEATH, True, None, day(140), day(150))) == [(0.2, "waiting", None)]
