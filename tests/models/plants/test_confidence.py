"""When an answer is sure."""

import numpy as np
import pytest

from firstrun.datasets.splits import Split
from firstrun.models.plants import confidence

SPECIES = 12
PHOTOS = 6 * SPECIES


class Features:
    """Stands in for a cached array."""

    def __init__(self, values):
        self.values = values
        self.present = np.ones(len(values), bool)

    def __getitem__(self, rows):
        return self.values[rows]


def fitted_rule(labels, shown, signal=6.0):
    """Fit a rule on photos that show the species `shown`, and are filed under `labels`."""
    rng = np.random.default_rng(0)
    tokens = np.eye(SPECIES)[shown] + rng.normal(0, 0.05, (PHOTOS, SPECIES))
    logits = signal * np.eye(SPECIES)[shown] + rng.normal(0, 0.5, (PHOTOS, SPECIES))
    held = np.arange(PHOTOS) // SPECIES % 3
    split = Split(fit=held != np.arange(3)[:, None], held=held, final=np.ones(PHOTOS, bool))
    rule = confidence.ConfidenceRule()
    rule.fit(Features(tokens), Features(tokens), SPECIES, labels, split, logits)
    return rule


def test_the_threshold_of_sure_keeps_the_precision():
    """The 40 most probable answers are right, and then every fourth."""
    positions = np.arange(100)
    cues = np.column_stack([-positions.astype(float), np.zeros(100)])
    is_right = (positions < 40) | (positions % 4 == 0)

    *slopes, threshold = confidence.fit_threshold(cues, is_right, np.ones(100))
    is_sure = cues @ slopes >= threshold
    assert is_sure[:40].all()
    assert is_right[is_sure].mean() >= 0.9
    assert is_right[:60].mean() < 0.9  # So a much lower threshold would not do.


def test_a_photo_is_mislabelled_only_if_the_head_and_its_neighbour_agree():
    """Species 1 has a probability of 0.8 in its own photos. The last four are filed under 0."""
    of_species_1 = np.array([0.8] * 36 + [0.1, 0.9, 0.9, 0.7])
    probabilities = np.column_stack([1 - of_species_1, of_species_1])
    labels = np.array([1] * 36 + [0] * 4)
    nearest_labels = np.array([1] * 36 + [0, 1, 0, 1])
    assert confidence.probably_mislabelled(probabilities, labels, nearest_labels).tolist() == [37]


@pytest.mark.parametrize("wrong", [0, 7])
def test_some_wrong_labels_leave_plain_answers_sure(wrong, capsys):
    shown = np.arange(PHOTOS) % SPECIES
    labels = shown.copy()
    labels[: 2 * wrong : 2] = (labels[: 2 * wrong : 2] + 5) % SPECIES
    rule = fitted_rule(labels, shown)

    assert rule.is_sure(np.array([0.96]), np.array([0.98]))
    assert not rule.is_sure(np.array([0.2]), np.array([0.2]))
    assert "sure" not in capsys.readouterr().err


def test_training_says_if_the_model_will_hardly_ever_be_sure(capsys):
    labels = np.arange(PHOTOS) % SPECIES
    fitted_rule(labels, labels, signal=-6.0)
    assert "will never call an answer sure: 0 of the 72" in capsys.readouterr().err
