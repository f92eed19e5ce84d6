"""The heads' arithmetic, against scikit-learn and calculations on paper."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import firstrun
from firstrun.models.common.heads import Head, check_features_vary, fit_logistic
from firstrun.models.common.lda import Scatter
from firstrun.models.common.stacking import fit_stack

CPU = torch.device("cpu")


@pytest.fixture
def points():
    """300 points of 6 features in 3 classes, with correlated noise, away from the origin."""
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    noise = rng.normal(size=(300, 6)) @ rng.normal(0, 0.4, (6, 6))
    features = np.eye(3, 6)[labels] + noise + 2
    return features.astype(np.float32), labels


def test_lda_has_scikit_learns_directions(points):
    features, labels = points
    is_training = np.arange(300) < 240
    scatter = Scatter(features, [6], labels, np.ones(300), CPU)
    [head] = scatter.heads(is_training, [6], shrinkage=0.25)

    units = normalize(features)[is_training]
    labels = labels[is_training]
    covariance = LinearDiscriminantAnalysis("lsqr", shrinkage=None).fit(units, labels).covariance_
    # We shrink a covariance S with mean variance m to S + 0.25 m I.
    # That is a multiple of the usual (1 - s) S + s m I, for s = 0.2.
    shrunk = 0.8 * covariance + 0.2 * np.trace(covariance) / 6 * np.eye(6)
    class_means = np.stack([units[labels == label].mean(axis=0) for label in range(3)])
    offsets = class_means - units.mean(axis=0)
    expected = np.linalg.solve(shrunk, offsets.T).T

    directions = head.linear.weight.detach().numpy()
    assert normalize(directions) == pytest.approx(normalize(expected), abs=2e-3)
    logits = head(torch.from_numpy(features[is_training])).detach()
    assert logits.mean(dim=0).numpy() == pytest.approx([0, 0, 0], abs=1e-2)


def test_in_lda_a_weight_of_two_is_two_copies(points):
    features, labels = points

    def fit(rows, weights):
        scatter = Scatter(features[rows], [6], labels[rows], weights, CPU)
        [head] = scatter.heads(np.ones(len(rows), bool), [6])
        return head.state_dict()

    rows = np.arange(300)
    weighted = fit(rows, weights=np.where(rows < 50, 2, 1))
    copied = fit(np.concatenate([rows, rows[:50]]), weights=np.ones(350))
    torch.testing.assert_close(weighted, copied, atol=0.02, rtol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_plain_head_is_scikit_learns(points, classes):
    features, labels = points
    labels = labels % classes
    head = fit_logistic(features, labels, classes)
    ours = head(torch.from_numpy(features)).softmax(dim=1).detach().numpy()
    theirs = LogisticRegression().fit(features, labels).predict_proba(features)
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_head_brings_each_block_to_length_one():
    head = Head.with_weights(np.ones((1, 3)), np.array([10.0]), [2, 1])
    tripled = Head.weighted_sum([head, head], [2, 1])
    logit = tripled(torch.tensor([[3.0, 4, -7]])).item()
    # The blocks (3, 4) and (-7) become (0.6, 0.8) and (-1). With the bias, they add up to 10.4.
    assert logit == pytest.approx(3 * 10.4)


def test_constant_features_are_refused():
    with pytest.raises(firstrun.InputError, match="the same features"):
        check_features_vary(np.full((5, 3), 0.7))


def test_stacking_finds_the_temperature_and_ignores_noise():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    # The Gumbel-max trick draws each label from the softmax of its logits.
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    overconfident = 4 * logits
    noise = rng.normal(size=logits.shape)
    weights = fit_stack(np.dstack([overconfident, noise]), labels, np.ones(2))
    assert weights == pytest.approx([0.25, 0], abs=0.04)
