"""On invented signal: no open data set has notes or images together with ICU outcomes."""

import numpy as np
import pytest
from scipy.special import expit, logit

from agents.core.finding import Probability
from agents.evaluation.metrics import auroc
from agents.risk import curves
from agents.risk.calibration import Head
from agents.risk.curves import Refused
from agents.risk.fusion import fuse, wanted
from agents.risk.fusion_fitting import fit_fusion
from agents.risk.heads import held_out, word_features
from agents.risk.recalibration import Sample
from tests.calibrations import fusion

N = 900
RANDOM = np.random.default_rng(0)
SEEN, HIDDEN, PICTURED, NOISE = RANDOM.normal(size=(4, N))
LABELS = (RANDOM.random(N) < expit(SEEN + 1.5 * HIDDEN + 1.5 * PICTURED - 0.5)).astype(float)
PATIENTS = np.array([f"p{n}" for n in range(N)])
ICU = Probability(0.2, 0.1, 0.3, 0.14)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(curves, "RESAMPLES", 200)


def scores(values, had=True):
    """Overconfident, as agents are."""
    return [{"score": 3 + 4 * x} if h else None for x, h in zip(values, np.broadcast_to(had, N), strict=True)]


def fitted(**given):
    sample = Sample(PATIENTS, LABELS, expit(SEEN + 2))
    return fit_fusion("icu-mortality", "base", sample, given, dict.fromkeys(given, "1"))


def test_sources_that_know_something_new_are_used_together_or_alone():
    made = fitted(agent=scores(HIDDEN), image=scores(PICTURED, np.arange(N) % 3 > 0))
    assert (made.verdict, wanted(made)) == ("better", ["agent", "image"])
    served, agent = (next(c for c in made.comparisons if c.group == g) for g in ("As served", "agent alone"))
    assert served.after["auroc"].low > served.before["auroc"].high
    assert (served.after["ece"].value < 0.05, agent.after["ece"].value < 0.06) == (True, True)
    assert agent.before["ece"].value > 0.25
    high = {source: head.log_odds({"score": 9}) for source, head in made.heads.items()}
    both, one = fuse(made, ICU, high), fuse(made, ICU, {"image": high["image"]})
    assert (list(both.effects), list(one.effects), fuse(made, ICU, {})) == (
        ["agent", "image"],
        ["image"],
        None,
    )
    assert both.probability.value > one.probability.value


@pytest.mark.parametrize(
    "values", [NOISE, SEEN, -HIDDEN * 0], ids=["noise", "what the model knows", "constant"]
)
def test_an_agent_that_adds_nothing_gets_no_credit_for_the_recalibration_or_for_another_source(values):
    made = fitted(agent=scores(values), image=scores(PICTURED))
    assert wanted(made) == ["image"]
    assert fuse(made, ICU, {"agent": 5.0}) is None
    assert list(fuse(made, ICU, {"agent": 5.0, "image": 0.0}).effects) == ["image"]


def test_being_present_only_for_the_sickest_earns_a_source_nothing():
    assert wanted(fitted(image=scores(NOISE, HIDDEN > -0.3))) == []


def test_a_source_that_few_patients_have_is_refused():
    with pytest.raises(Refused, match="Too few outcomes with image"):
        fitted(image=scores(PICTURED, np.arange(N) < 150))


def test_a_score_with_no_calibrator_or_no_proven_gain_is_never_fused():
    heads = {"agent": Head(0, {"score": 1}, 0.2)}
    assert fuse(fusion(heads, ("agent",)), ICU, {"agent": logit(0.5)}).probability.value == 0.5
    assert fuse(fusion(heads, doubtful=[("agent",)]), ICU, {"agent": 0.0}) is None
    assert fuse(fusion({}, ("agent",)), ICU, {"agent": 0.0}) is None


def test_the_text_baseline_learns_a_word_and_not_who_the_patient_is():
    labels, patients = np.repeat(LABELS[:120], 2), np.repeat(PATIENTS[:120], 2)
    words = [" ".join(f"w{n}" for n in np.random.default_rng(p).integers(60, size=15)) for p in range(120)]
    own = [word_features(text) for text in np.repeat(words, 2)]
    assert auroc(labels, held_out(own, labels, patients)) < 0.62
    told = [word_features(f"History of {'Cirrhosis' if y else 'asthma'}.") for y in labels]
    found = held_out([None, *told[1:]], labels, patients)
    assert (np.isnan(found[0]), auroc(labels[1:], found[1:])) == (True, 1)
