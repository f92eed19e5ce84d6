"""Whether an answer is sure: from its probability, and the photo's cosine with the nearest training photo.

A logistic regression joins the two (for the second, see Sun et al. 2022). It learns from the held-out photos, each
once as it is, and once with its own species taken out of the answers and of the training photos.
"""

import numpy as np
import torch
from scipy.special import logit, softmax

from firstrun.cache.arrays import CachedArray
from firstrun.datasets.splits import ENOUGH_HELD_OUT, Split
from firstrun.models.common.heads import Fitted
from firstrun.vectors import unit

UNKNOWN_SHARE = 0.25  # Of the photos that are expected to show a species that the model lacks.
PRECISION = 0.93  # The share of held-out sure answers that are right. It is above the promised 0.9, for the noise.
UNLIKE_SHARE = 0.02  # So many held-out photos are less like the training photos than a sure one may be.
MOST_KEPT = 20_000  # Training photos, drawn evenly. With DINOv2-S they add 15 MB to a model.


def _cues(probabilities: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    return np.column_stack([logit(probabilities.clip(1e-4, 1 - 1e-4)), likeness])


def _some(mask: np.ndarray, most: int) -> np.ndarray:
    rows = np.flatnonzero(mask)
    return rows[:: len(rows) // (most + 1) + 1]


def sure_rule(cues: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a weight for each cue, and the least weighted sum at which PRECISION of the answers are right."""
    from sklearn.linear_model import LogisticRegression

    if right.all() or not right.any():
        return np.array([0.0, 0.0, -1.0 if right.all() else 1.0])
    spread = cues.std(0) + 1e-9
    fitted = LogisticRegression().fit((cues - cues.mean(0)) / spread, right, weights / weights.mean())
    slopes = fitted.coef_[0].clip(min=0) / spread  # Neither cue ever makes an answer less sure.
    sums = cues @ slopes
    order = np.argsort(-sums)
    precision = np.cumsum((weights * right)[order]) / np.cumsum(weights[order])
    # Of the thresholds that are precise enough, the lowest one that ends on a right answer.
    enough = np.flatnonzero((precision >= PRECISION) & right[order])
    return np.append(slopes, sums[order[enough[-1]]] - 1e-6 if len(enough) else sums.max() + 1e-6)


class Sureness(Fitted):
    """The training photos' class `tokens` at length 1, the `rule` on both cues, and the least likeness, `floor`."""

    def __init__(self) -> None:
        super().__init__("tokens", "rule", "floor")

    def fit(
        self, tested: CachedArray, kept: CachedArray, width: int, labels: np.ndarray, split: Split, logits: np.ndarray
    ) -> None:
        """Fit the rule. `logits` are the held-out photos', and the class token is the first `width` features."""
        cues, right, usable = [], [], tested.present
        for fold in split.folds:
            held = _some(usable & (split.held == fold), ENOUGH_HELD_OUT // len(split.folds))
            seen = _some(usable & split.fit[fold], MOST_KEPT)
            if not (len(held) and len(seen)):
                continue
            cosines = unit(tested[held][:, :width]) @ unit(tested[seen][:, :width]).T
            own = logits[np.searchsorted(split.held_rows, held)]
            without = np.where(np.arange(own.shape[1]) == labels[held, None], -1e4, own)
            others = np.where(labels[held, None] == labels[seen], -1, cosines)
            cues.append([_cues(softmax(a, 1).max(1), b.max(1)) for a, b in ((own, cosines), (without, others))])
            right.append(own.argmax(1) == labels[held])
        if not cues:
            return
        known, unknown = (np.concatenate(part) for part in zip(*cues, strict=True))
        is_right = np.concatenate([*right, np.zeros(len(unknown), bool)])
        weights = np.repeat([1 - UNKNOWN_SHARE, UNKNOWN_SHARE], len(known))
        tokens = unit(kept[_some(kept.present & split.final, MOST_KEPT)][:, :width])
        rule = sure_rule(np.vstack([known, unknown]), is_right, weights).astype(np.float32)
        self.fill(tokens=tokens.astype(np.float16), rule=rule, floor=float(np.quantile(known[:, 1], UNLIKE_SHARE)))

    def likeness(self, features: np.ndarray) -> np.ndarray:
        """Return each photo's cosine with the nearest training photo; zeros for a model that keeps none."""
        if not len(tokens := self["tokens"].to("cpu", torch.float32).numpy()):
            return np.zeros(len(features))
        points = unit(features[:, : tokens.shape[1]])
        return np.concatenate([(part @ tokens.T).max(1) for part in np.array_split(points, len(points) // 1024 + 1)])

    def is_sure(self, probabilities: np.ndarray, likeness: np.ndarray) -> bool | None:
        """Judge one answer, from its probability in each of its photos. None if training held nothing out."""
        if not len(self["tokens"]):
            return None
        *slopes, least = self["rule"].tolist()
        weighed = _cues(probabilities, likeness).mean(0) @ slopes
        return bool(weighed >= least and likeness.mean() >= float(self["floor"]))
