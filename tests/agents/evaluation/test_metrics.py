import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from agents.evaluation.metrics import auroc, auroc_interval, score
from agents.evaluation.performance import Estimate, difference, measure

often_tied = st.sampled_from([0.0, 0.3, 0.5, 1.0]) | st.floats(0, 1)
cases = st.lists(st.tuples(st.booleans(), often_tied, st.integers(1, 4)), min_size=2, max_size=40).filter(
    lambda drawn: len({label for label, _, _ in drawn}) == 2
)


def calibrated(count):
    random = np.random.default_rng(2)
    p = random.random(count)
    return (random.random(count) < p).astype(int), p


@pytest.mark.parametrize("decimals", [1, 6])
def test_scores_agree_with_scikit_learn_with_and_without_ties(decimals):
    random = np.random.default_rng(0)
    p = random.random(500).round(decimals)
    y = random.random(500) < p
    scores = score(y, p)
    assert scores.auroc == pytest.approx(reference.roc_auc_score(y, p))
    assert scores.auprc == pytest.approx(reference.average_precision_score(y, p))
    assert scores.brier == pytest.approx(reference.brier_score_loss(y, p))
    assert (scores.n, scores.events) == (500, y.sum())


def test_ece_weights_each_tenth_by_its_cases_and_puts_one_in_the_last():
    # |0 - 0.1| from the first bin and |1 - 1.95| from the last, over four cases.
    assert score([0, 0, 1, 0], [0.04, 0.06, 1.0, 0.95]).ece == pytest.approx((0.1 + 0.95) / 4)


def test_the_auroc_interval_holds_the_estimate_and_narrows_with_more_cases():
    random = np.random.default_rng(1)
    p = random.random(2000)
    y = random.random(2000) < p
    (low, high), (few_low, few_high) = auroc_interval(y, p), auroc_interval(y[:100], p[:100])
    assert low < auroc(y, p) < high
    assert high - low < (few_high - few_low) / 3


@pytest.mark.parametrize(
    ("labels", "probabilities", "cause"),
    [
        ([0, 1], [0.5], "one prediction for each"),
        ([0, 2], [0.1, 0.2], "0 or 1"),
        ([1, 1], [0.1, 0.2], "Both labels"),
        ([], [], "Both labels"),
        ([0, 1], [0.1, float("nan")], "finite"),
        ([0, 1], [10, 90], "between 0 and 1"),
    ],
)
def test_bad_predictions_are_refused_with_the_cause(labels, probabilities, cause):
    with pytest.raises(ValueError, match=cause):
        score(labels, probabilities)


@settings(max_examples=40)
@given(cases)
def test_every_measure_agrees_with_scikit_learn_on_any_weighted_cases(drawn):
    y, p, w = map(np.array, zip(*drawn, strict=True))
    found = measure(y, p, thresholds=[0.3], resamples=0, stands_for=w)
    assert found.auroc.value == pytest.approx(reference.roc_auc_score(y, p, sample_weight=w))
    assert found.auprc.value == pytest.approx(reference.average_precision_score(y, p, sample_weight=w))
    assert found.brier.value == pytest.approx(reference.brier_score_loss(y, p, sample_weight=w))
    _, false, missed, true = reference.confusion_matrix(y, p >= 0.3, sample_weight=w).ravel()
    [alerts] = found.alerts
    assert alerts.per_100.value == pytest.approx(100 * (true + false) / w.sum())
    assert alerts.sensitivity.value == pytest.approx(true / (true + missed))
    assert alerts.net_benefit.value == pytest.approx((true - false * 3 / 7) / w.sum())
    assert alerts.ppv.value == pytest.approx(true / (true + false)) if true + false else alerts.ppv is None


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 99)), min_size=1, max_size=60))
def test_ece_agrees_with_scikit_learns_calibration_curve(drawn):
    y, hundredths = map(np.array, zip(*drawn, strict=True))
    p = (hundredths + 0.5) / 100  # off the bins' edges, which it counts on their other side
    observed, predicted = calibration_curve(y.astype(int), p, n_bins=10, pos_label=1)
    sizes = np.unique(hundredths // 10, return_counts=True)[1]
    expected = np.average(abs(observed - predicted), weights=sizes)
    assert measure(y, p, resamples=0).ece.value == pytest.approx(expected)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([1, 6]))
def test_the_calibration_slope_agrees_with_scikit_learn_however_wrong_the_model(seed, shift, slope, decimals):
    random = np.random.default_rng(seed)
    p = np.clip(random.random(200).round(decimals), 0.001, 0.999)
    y = random.random(200) < expit(shift + slope * logit(p))
    y[:4], p[:4] = [0, 1, 0, 1], [0.2, 0.2, 0.8, 0.8]
    fitted = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(logit(p)[:, None], y)
    assert measure(y, p, resamples=0).slope.value == pytest.approx(fitted.coef_[0, 0], abs=1e-4)


@pytest.mark.parametrize("p", [[0.1, 0.2, 0.8, 0.9], [0.1, 0.5, 0.5, 0.9], [0.3] * 4, [0, 0, 1, 1]])
def test_classes_that_do_not_overlap_have_no_calibration_slope(p):
    assert measure([0, 0, 1, 1], p, resamples=0).slope is None


def test_intervals_resample_people_so_that_copies_of_a_row_add_no_certainty():
    y, p = calibrated(150)
    once = measure(y, p, resamples=300).auroc
    by_person = measure(np.tile(y, 9), np.tile(p, 9), list(range(150)) * 9, resamples=300).auroc
    by_row = measure(np.tile(y, 9), np.tile(p, 9), resamples=300).auroc
    assert (by_person.low, by_person.high) == pytest.approx((once.low, once.high))
    assert by_row.high - by_row.low < (once.high - once.low) / 2


def test_a_paired_difference_is_seen_where_the_two_intervals_overlap():
    y, p = calibrated(300)
    better = np.clip(p + 0.02 * (2 * y - 1), 0, 1)
    gap, first, second = difference(y, better, p, resamples=200), measure(y, better), measure(y, p)
    assert gap.auroc.value == pytest.approx(first.auroc.value - second.auroc.value)
    assert first.auroc.low < second.auroc.high
    assert gap.auroc.low > 0 > gap.brier.high


def test_one_class_has_no_auroc_and_a_few_right_alerts_are_no_certainty():
    found = measure([1, 1, 1], [0.2, 0.7, 0.9], thresholds=[0.5])
    assert (found.auroc, found.auprc, found.slope) == (None, None, None)
    assert found.alerts[0].ppv == Estimate(1.0)


def test_the_calibration_plot_never_parts_equal_predictions():
    bins = measure([0, 1] * 150, [0.2] * 250 + [0.6] * 50, resamples=0).bins
    assert [(b.n, round(b.predicted, 6), b.observed) for b in bins] == [(250, 0.2, 0.5), (50, 0.6, 0.5)]
    assert (bins[1].low, bins[1].high) == pytest.approx(
        binomtest(25, 50).proportion_ci(method="wilson"), 1e-3
    )
