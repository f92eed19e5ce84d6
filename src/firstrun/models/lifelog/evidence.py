"""What the pictures say about a topic: through the image-text model, trained heads and given concepts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from firstrun.datasets.lifelog.tags import Tags
from firstrun.io.files import stems
from firstrun.models.lifelog import settings as constants
from firstrun.models.lifelog.settings import BACKGROUND, PROMPT, TAG_ODDS, Method
from firstrun.models.lifelog.wording import Wording
from firstrun.vectors import unit

Embed = Callable[[Sequence[str]], np.ndarray]


def all_prompts(wordings: Sequence[Wording] = ()) -> list[str]:
    """Every sentence that `Evidence` will ask for, so that they can be embedded in batches."""
    return [*map(PROMPT.format, BACKGROUND), *(prompt for w in wordings for prompt in (*w.prompts, *w.excluded))]


def _best(relevance: np.ndarray) -> np.ndarray:
    """The rows of the best few pictures: five of 500, and 50 of 50,000."""
    return np.argsort(-relevance, kind="stable")[: max(1, round(np.sqrt(len(relevance) / 20)))]


def picture_cues(relevance: np.ndarray, method: Method) -> np.ndarray:
    """A row for each weight of the calibration."""
    if not method.against_best:
        return np.stack([np.ones_like(relevance), relevance])
    shortfall = max(0, constants.USUAL_BEST - relevance[_best(relevance)].mean())
    return np.stack([np.ones_like(relevance), relevance, np.full_like(relevance, shortfall)])


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / (values.std(0) + 1e-9)


@dataclass
class Evidence:
    """A row for each picture, in time order. `embed` is None if the backbone cannot read text."""

    embeddings: np.ndarray  # Of length 1, or 0 for a picture that could not be read.
    slots: np.ndarray
    embed: Embed | None = None
    heads: dict[str, np.ndarray] = field(default_factory=dict)  # Each trained concept's logits.
    tags: Tags | None = None

    def named(self, text: str) -> np.ndarray | None:
        """Log-odds from the heads and given concepts whose names the text holds; None if there are none."""
        words, sources = stems(text), []

        def spoken(name: str) -> bool:
            return any(stems(spelling) and stems(spelling) <= words for spelling in name.split("|"))

        if logits := [logits for name, logits in self.heads.items() if spoken(name)]:
            sources.append(np.max(logits, 0))
        if self.tags and (concepts := [n for n, name in enumerate(self.tags.names) if spoken(name)]):
            sources.append(TAG_ODDS * (2 * self.tags.strongest(concepts, len(self.slots)) - 1))
        return np.sum(sources, 0) if sources else None

    def sees(self, wording: Wording) -> bool:
        return self.embed is not None or self._named(wording) is not None

    def relevance(self, wording: Wording, method: Method) -> np.ndarray:
        """How well each picture answers the topic, in standard deviations over the collection."""
        named = self._named(wording)
        sources = [] if named is None else [standardised(named)]
        if self.embed:
            sources.append(standardised(self.embeddings @ self.embed(wording.prompts).mean(0)))
        if not sources:
            return np.zeros(len(self.slots))
        scores = standardised(np.sum(sources, 0))
        if self.embed and wording.excluded:
            against = standardised(self.embeddings @ self.embed(wording.excluded).T).max(1)
            scores -= method.exclusion * np.maximum(against - scores, 0)
        if self.embed and method.feedback:
            scores = standardised(scores + method.feedback * self._likeness_to_best(scores))
        return scores + method.context * (self._around(scores) - scores)

    def lead(self, wording: Wording, relevance: np.ndarray) -> float:
        """By how much the best pictures fit the topic better than BACKGROUND. Unlike relevance, it can be low."""
        assert self.embed
        best = self.embeddings[_best(relevance)]
        return float(
            np.mean(best @ unit(self.embed(wording.prompts).mean(0)) - (best @ self.embed(all_prompts()).T).max(1))
        )

    def probabilities(self, wording: Wording, method: Method) -> np.ndarray:
        """The probability that each picture shows the topic. Both tasks and --detect go by it."""
        named = self._named(wording)
        if self.embed is None:
            return expit(np.full(len(self.slots), -TAG_ODDS) if named is None else named) * self.readable
        relevance = self.relevance(wording, method)
        weights = constants.CALIBRATION if method.against_best else constants.PLAIN_CALIBRATION
        shown = expit(np.dot(weights, picture_cues(relevance, method))) * self.readable
        if not method.may_be_absent:
            return shown
        odds = np.dot(constants.PRESENCE, [1, self.lead(wording, relevance)])
        return shown * expit(odds + (0 if named is None else named[_best(relevance)].mean()))

    def _named(self, wording: Wording) -> np.ndarray | None:
        wanted = self.named(" ".join([wording.subject, *wording.prompts]).replace(PROMPT[:10], ""))
        unwanted = self.named(" ".join(wording.excluded))
        return wanted if wanted is None or unwanted is None else wanted - np.maximum(unwanted, 0)

    @cached_property
    def readable(self) -> np.ndarray:
        return np.asarray(self.embeddings.any(1))

    @cached_property
    def _centre(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean embedding, and each picture's distance from it."""
        centre = self.embeddings.mean(0)
        products = self.embeddings @ centre
        squares = self.readable - 2 * products + centre @ centre
        return centre, np.sqrt(squares.clip(min=1e-12))

    def _likeness_to_best(self, scores: np.ndarray) -> np.ndarray:
        centre, distances = self._centre
        best = np.argsort(-scores, kind="stable")[: constants.FEEDBACK_PICTURES]
        query = unit(self.embeddings[best] - centre).mean(0)
        return standardised((self.embeddings @ query - centre @ query) / distances)

    def _around(self, scores: np.ndarray) -> np.ndarray:
        """The mean score of the readable pictures near each in time."""
        peak = np.sqrt(2 * np.pi) * constants.CONTEXT_MINUTES

        def near(values: np.ndarray) -> np.ndarray:
            by_minute = gaussian_filter1d(np.bincount(self.slots, values), constants.CONTEXT_MINUTES, mode="constant")
            return peak * by_minute[self.slots] - values

        total = near(scores * self.readable) + constants.OWN_CONTEXT * scores
        return total / (near(self.readable.astype(float)) + constants.OWN_CONTEXT)
