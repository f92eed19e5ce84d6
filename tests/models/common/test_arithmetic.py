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
    generator, labels = np.random.default_rng(0), np.arange(300) % 3
    features = (
        np.eye(3, 6)[labels]
        + generator.normal(size=(300, 6)) @ generator.normal(0, 0.4, (6, 6))
        + 2
    )
    return features.astype(np.float32), labels


def test_lda_has_scikit_learns_directions(points):
    (features, labels), mask = points, np.arange(300) < 240
    [head] = Scatter(features, [6], labels, np.ones(300), CPU).heads(mask, [6], shrinkage=0.25)
    units = normalize(features)[mask]
    # (1 - s) S + s m I is S + 0.25 m I, times a constant, for s = 0.2.
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=None).fit(units, labels[mask]).covariance_
    shrunk = 0.8 * theirs + 0.2 * np.trace(theirs) / 6 * np.eye(6)
    offsets = np.stack([units[labels[mask] == n].mean(0) for n in range(3)]) - units.mean(0)
    ours = head.linear.weight.detach().numpy()
    assert normalize(ours) == pytest.approx(
        normalize(np.linalg.solve(shrunk, offsets.T).T), abs=2e-3
    )
    assert head(torch.from_numpy(features[mask])).mean(0).detach().numpy() == pytest.approx(
        [0, 0, 0], abs=1e-2
    )


def test_in_lda_a_weight_of_two_is_two_copies(points):
    features, labels = points
    weights, rows = 1 + (np.arange(300) < 50), np.r_[0:300, 0:50]
    [weighted] = Scatter(features, [6], labels, weights, CPU).heads(np.ones(300, bool), [6])
    [copied] = Scatter(features[rows], [6], labels[rows], np.ones(350), CPU).heads(
        np.ones(350, bool), [6]
    )
    torch.testing.assert_close(weighted.state_dict(), copied.state_dict(), atol=0.02, rtol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_plain_head_is_scikit_learns(points, classes):
    features, labels = points[0], points[1] % classes
    ours = (
        fit_logistic(features, labels, classes)(torch.from_numpy(features))
        .softmax(1)
        .detach()
        .numpy()
    )
    assert ours == pytest.approx(
        LogisticRegression().fit(features, labels).predict_proba(features), abs=1e-3
    )


def test_a_head_brings_each_block_to_length_one():
    head = Head.with_weights(np.ones((1, 3)), np.array([10.0]), [2, 1])
    assert Head.weighted_sum([head, head], [2, 1])(
        torch.tensor([[3.0, 4, -7]])
    ).item() == pytest.approx(3 * 10.4)


def test_constant_features_are_refused():
    with pytest.raises(firstrun.InputError, match="the same features"):
        check_features_vary(np.full((5, 3), 0.7))


def test_stacking_finds_the_temperature_and_ignores_noise():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (4000, 5))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    mix = fit_stack(
        np.dstack([4 * logits, generator.normal(size=logits.shape)]), labels, np.ones(2)
    )
    assert mix == pytest.approx([0.25, 0], abs=0.04)
