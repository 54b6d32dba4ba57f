import lightgbm
import numpy as np
import pytest

from agents.evaluation.metrics import auroc
from agents.risk.fitting import Settings, fit_basis, fit_ensemble

SETTINGS = Settings(members=2, trees=25, feature_fraction=1, additive_penalty=5)


def examples(seed=0):
    """Two cut-offs of 600 stays, with gaps, zeros, ties and negative values."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(2, 600, 5)).round(1)
    target = (x[1, :, 0] - x[1, :, 1] + random.normal(size=600) > 0).astype(float)
    x[:, :, 2] = np.maximum(x[:, :, 2], 0)
    x[:, random.random(600) < 0.2, 1] = np.nan
    basis = fit_basis(x[1])
    return x, np.array([basis.expand(rows) for rows in x]), target


def test_stored_trees_give_what_lightgbm_gives_even_for_gaps_it_never_saw(monkeypatch):
    boosters, real = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *args: boosters.append(real(*args)) or boosters[-1])
    x, expanded, target = examples()
    ensemble, _ = fit_ensemble(x, expanded, target, [0] * 5, SETTINGS)
    fresh = examples(1)[0][1]
    fresh[:50, 0] = np.nan
    trees = ensemble.scores(fresh, np.zeros((600, 10))) - ensemble.intercepts
    expected = np.array([booster.predict(fresh, raw_score=True) for booster in boosters]).T
    assert expected.std() > 0.1
    assert trees == pytest.approx(expected, abs=1e-4)


def test_scores_for_calibration_come_from_members_that_never_saw_the_stay():
    x, expanded, _ = examples()
    noise = np.random.default_rng(3).integers(2, size=600).astype(float)
    greedy = Settings(
        members=2, trees=100, feature_fraction=1, min_rows_in_leaf=2, tree_penalty=0, learning_rate=0.5
    )
    ensemble, unseen = fit_ensemble(x, expanded, noise, [0] * 5, greedy)
    assert auroc(noise, ensemble.scores(x[1], expanded[1]).mean(axis=1)) > 0.7
    assert auroc(noise, unseen[1]) == pytest.approx(0.5, abs=0.07)


def test_a_direction_holds_even_against_the_data():
    x, expanded, target = examples()
    ensemble, _ = fit_ensemble(x, expanded, target, [-1, 0, 0, 0, 0], SETTINGS)
    sweep = np.zeros((21, 5))
    sweep[:, 0] = np.linspace(-2, 2, 21)
    assert (np.diff(ensemble.scores(sweep, fit_basis(x[1]).expand(sweep)), axis=0) <= 1e-9).all()


@pytest.mark.parametrize("variants", [0, 40])
def test_variants_of_a_stay_score_as_they_would_on_their_own(variants):
    x, expanded, target = examples()
    ensemble, _ = fit_ensemble(x, expanded, target, [0] * 5, SETTINGS)
    changed = np.random.default_rng(4).random((1 + variants, 5)) < 0.3
    stays = np.where(changed, x[0, : 1 + variants], x[1, 0])
    scored = fit_basis(x[1]).expand(stays)
    expected = ensemble.scores(stays, scored)
    for few in (1, 4):
        first, variants = ensemble.scores_and_variants(stays, scored, few)
        assert np.array_equal(first, expected[:1])
        assert np.array_equal(variants, expected[:, :few])


def test_the_basis_interpolates_between_its_knots_and_is_flat_beyond_them():
    x = examples()[0][1]
    basis, fresh = fit_basis(x), np.vstack([x, 3 * x])
    columns = zip(fresh.T, basis.knots, basis.scores, strict=True)
    expected = np.nan_to_num([np.interp(*column) for column in columns]).T
    above, below = np.hsplit(basis.expand(fresh), 2)
    assert above + below == pytest.approx(expected)
