import random
from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import fisher_exact, mannwhitneyu

from agents.evaluation.monitoring.changes import level_change, rate_change, splits
from agents.evaluation.monitoring.drift import drift
from agents.evaluation.monitoring.inputs import InputLog
from agents.evaluation.monitoring.signals import Thresholds
from agents.evaluation.monitoring.training import Usual, training_inputs
from agents.risk.model import load_model
from tests.builders import NOW, ago, chart_of, coded, observation

TRAINING = {"creatinine": Usual(0.55, 1.0, 2.9)}


def usual(value, at):
    return [observation("creatinine", value, at=at)]


def signals(*phases, opened=1, in_icu=False, split=None, **thresholds):
    """Each phase is a number of patients, four to a day, and what is sent for a true creatinine."""
    draw, log = random.Random(1), InputLog()
    senders = [send for count, send in phases for _ in range(count)]
    for patient, send in enumerate(senders):
        at = NOW + timedelta(hours=6 * patient)
        sodium = observation("sodium", round(draw.gauss(139, 3)), at=ago(at, hours=1))
        chart = chart_of(sodium, *send(round(draw.lognormvariate(0, 0.4), 2), ago(at, hours=1)), at=at)
        for _ in range(opened):
            log.add(chart, patient, patient, in_icu=in_icu)
    return drift(log.inputs(), Thresholds(**thresholds), TRAINING, split).signals


def scaled(factor, unit="mg/dL"):
    return lambda value, at: [observation("creatinine", round(value * factor, 2), unit, at=at)]


def recoded(code, display=None):
    return lambda value, at: [observation("creatinine", value, at=at, code=coded("urn:lab", code, display))]


def test_unchanged_charts_raise_nothing():
    assert signals((150, usual), in_icu=True) == []


@pytest.mark.parametrize(
    ("send", "level", "words"),
    [
        (scaled(88.4), "alarm", "umol/L sent as mg/dL?"),
        (scaled(10), "alarm", "mg/L sent as mg/dL?"),
        (scaled(1, "umol/L"), "alarm", "mg/dL sent as umol/L?"),
        (scaled(1, "furlongs"), "alarm", "'furlongs' where it was mg/dL, and cannot be converted"),
        (scaled(1, ""), "alarm", "no unit"),
        (scaled(88.4, "µmol/L"), "notice", "now comes in umol/L"),
        (recoded("L1042"), "alarm", "urn:lab|L1042 has appeared"),
        (lambda value, at: [], "alarm", "a feed that has stopped?"),
    ],
)
def test_a_laboratory_that_changes_stands_out_with_the_likely_cause_and_day(send, level, words):
    [signal] = signals((60, usual), (20, send))
    assert (signal.subject, signal.level) == ("creatinine", level)
    assert words in signal.message
    assert abs(signal.since - (NOW + timedelta(days=15)).date()) <= timedelta(days=1)


def test_another_spelling_of_a_unit_is_no_change():
    assert signals((60, usual), (20, scaled(1, "MG/DL"))) == []


def test_one_analyser_among_three_stands_out():
    [signal] = signals((90, usual), *[(1, scaled(10)), (2, usual)] * 20)
    assert (signal.level, signal.kind) == ("alarm", "far-out")


def test_a_fault_that_has_been_mended_is_only_a_notice():
    [signal] = signals((60, usual), (40, scaled(1, "")), (35, usual))
    assert signal.level == "notice"
    assert "no longer" in signal.message


def test_a_new_test_that_replaces_nothing_is_only_a_notice():
    def more(value, at):
        return usual(value, at) + recoded("L7", "Procalcitonin")(value, at)

    assert [(s.level, s.kind) for s in signals((60, usual), (20, more))] == [("notice", "new-code")]


def test_a_unit_that_was_always_wrong_shows_against_the_training_data_but_only_in_an_icu():
    [signal] = signals((45, scaled(10)), in_icu=True)
    assert (signal.kind, signal.level) == ("training", "alarm")
    assert signals((45, scaled(10))) == []


def test_few_patients_are_too_few_however_often_their_charts_are_opened():
    found = signals((20, usual), (5, scaled(10)), opened=20)
    assert [(s.level, s.subject) for s in found] == [("unknown", "inputs")]


def test_a_fixed_reference_period_and_a_threshold_are_heeded():
    phases = (60, usual), (40, scaled(2))
    assert [s.kind for s in signals(*phases, split=NOW + timedelta(days=15))] == ["level"]
    assert [s.level for s in signals(*phases, split=NOW + timedelta(days=99))] == ["unknown"]
    assert signals(*phases, shift=0.99, unusable=0.9) == []


def test_the_tests_agree_with_scipy_when_each_patient_has_one_chart():
    values = np.random.default_rng(0).normal(size=100).round(1) + (np.arange(100) >= 60)
    cuts = splits(np.arange(100, dtype=np.intc), 60)
    expected = mannwhitneyu(values[60:], values[:60], use_continuity=False)
    found = level_change(values, cuts)
    assert found.after == pytest.approx(expected.statistic / (60 * 40))
    assert found.p == pytest.approx(expected.pvalue, rel=0.2)
    high = values > 1
    table = [[part.sum(), (~part).sum()] for part in (high[60:], high[:60])]
    assert rate_change(high, cuts, rising=True).p == pytest.approx(fisher_exact(table, "greater").pvalue)


def test_the_training_data_are_read_from_the_model():
    low, median, high = training_inputs(load_model())["sodium"]
    assert 130 < low < median < high < 150
