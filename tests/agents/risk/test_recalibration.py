import dataclasses

import msgspec
import numpy as np
import pytest
from scipy.special import expit

from agents.core.finding import Probability
from agents.risk import curves
from agents.risk.calibration import Calibration
from agents.risk.curves import Refused, fit_curve, folds_of
from agents.risk.dementia import Visit, load_model
from agents.risk.dementia_cohort import FollowUp
from agents.risk.recalibration import calibrate_chest, calibrate_dementia, calibrate_icu
from tests.calibrations import invented


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(curves, "RESAMPLES", 100)


def test_a_probability_that_is_too_high_early_in_the_stay_is_corrected_hour_by_hour():
    fitted = calibrate_icu("long-stay", "base", invented(1500, intercept=-1, slope=0.8, drift=0.5))
    assert fitted.curves["long-stay"].weights == pytest.approx((-1, 0.8, 0.5), abs=0.12)
    assert (fitted.verdict, fitted.patients) == ("better", 1500)
    first = fitted.comparisons[1]
    assert (first.group, first.after["ece"].value < 0.04 < 0.2 < first.before["ece"].low) == ("Hour 12", True)
    early, late = (fitted.apply(Probability(0.5, 0.4, 0.6, 0.66), hour) for hour in (12, 48))
    assert (early.value, late.value) == pytest.approx((expit(-1.5), expit(-0.5)), abs=0.03)
    assert (early.base_rate, late.base_rate) == (first.observed, fitted.comparisons[-1].observed)
    assert msgspec.json.decode(msgspec.json.encode(fitted), type=Calibration).sealed() == fitted


def test_a_model_that_is_right_already_is_not_called_improved():
    assert calibrate_icu("long-stay", "base", invented()).verdict != "better"


def test_events_are_counted_by_patient_and_too_few_are_refused_with_the_numbers():
    sample = invented(400, intercept=-2)
    assert sample.labels.sum() > 200
    with pytest.raises(Refused, match=r"\d\d patients had it and 3\d\d did not. At least 100 of each"):
        calibrate_icu("icu-mortality", "base", sample)


def test_a_cohort_that_leaves_before_the_last_hour_is_refused():
    with pytest.raises(Refused, match="at ICU hour 36: 0 patients"):
        calibrate_icu("long-stay", "base", invented(hours=(12, 24)))


def test_labels_that_are_the_wrong_way_round_are_refused():
    with pytest.raises(Refused, match="Check that 1 marks the outcome"):
        calibrate_icu("long-stay", "base", invented(slope=-1))


def test_a_patients_rows_share_a_fold_and_repeating_them_does_not_narrow_the_interval():
    once, often = invented(hours=(48,)), invented(hours=(48,) * 4)
    fold = folds_of(often.patients, often.labels).reshape(-1, 4)
    assert ((fold == fold[:, :1]).all(), np.bincount(fold[:, 0]).tolist()) == (True, [120] * 5)
    one, four = (
        fit_curve(np.c_[np.ones(len(s.labels)), s.scores], s.labels, s.patients) for s in (once, often)
    )
    assert four.covariance[0][0] == pytest.approx(one.covariance[0][0], rel=0.02)


def test_a_chest_label_with_few_events_stays_a_score_and_a_blank_label_is_no_negative():
    common, rare = (invented(800, intercept=x, hours=(48,)) for x in (-1, -3.5))
    blanks = np.where(np.arange(800) < 100, np.nan, common.labels)
    fitted = calibrate_chest("base", {"Effusion": dataclasses.replace(common, labels=blanks), "Hernia": rare})
    assert (list(fitted.curves), fitted.comparisons[0].patients) == (["Effusion"], 700)
    assert fitted.notes[0].startswith("Hernia stays a score. Too few outcomes")
    with pytest.raises(Refused, match="No label could be calibrated"):
        calibrate_chest("base", {"Hernia": rare})


def test_people_lost_to_follow_up_neither_raise_nor_lower_the_dementia_rate():
    model, random, cohort, truth = load_model(), np.random.default_rng(0), [], []
    for person in range(3000):
        visit = Visit(random.uniform(70, 90), bool(person % 2), float(random.integers(22, 31)))
        onset = random.exponential(5 / (-2 * np.log1p(-model.dementia.risk(visit))))
        lost = random.exponential(5 if visit.age > 80 else 15)
        years = min(onset, lost)
        cohort.append(FollowUp(str(person), visit, years, "dementia" if onset < lost else "left", years))
        truth.append(onset <= 5)
    fitted = calibrate_dementia(model, cohort)
    assert (fitted.verdict, fitted.base) == ("better", model.version)
    assert fitted.comparisons[0].observed == pytest.approx(np.mean(truth), abs=0.02)
