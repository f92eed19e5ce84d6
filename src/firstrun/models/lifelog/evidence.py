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
from firstrun.models.lifelog.settings import BACKGROUND, EVERYDAY, PROMPT, SAME_ACTIVITY, TAG_ODDS, Method
from firstrun.models.lifelog.wording import Wording
from firstrun.vectors import unit

Embed = Callable[[Sequence[str]], np.ndarray]


def rival_prompts(method: Method) -> list[str]:
    phrases = [*EVERYDAY, *EVERYDAY.values()] if method.everyday_rivals else BACKGROUND
    return [PROMPT.format(phrase) for phrase in phrases]


def rivals_of(embed: Embed, topics: np.ndarray, method: Method) -> tuple[np.ndarray, np.ndarray]:
    """The rivals' (R, D) vectors, and a (topics, R) mask of those that count against each topic."""
    vectors = embed(rival_prompts(method))
    likeness = topics @ unit(vectors.reshape(2, -1, vectors.shape[1]).sum(0)).T
    twins = (likeness == likeness.max(1, keepdims=True)) & (likeness > SAME_ACTIVITY)
    return vectors, np.tile(~twins, 2)


def all_prompts(wordings: Sequence[Wording], method: Method) -> list[str]:
    """Every sentence that `Evidence` will ask for, so that they can be embedded in batches."""
    own = [(*w.prompts, *w.excluded, *map(PROMPT.format, [w.subject, *w.excluded])) for w in wordings]
    return [*rival_prompts(method), *(prompt for prompts in own for prompt in prompts)]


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
    _cosines: dict[bool, np.ndarray] = field(default_factory=dict)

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

    def logits(self, wording: Wording, method: Method, others: Sequence[Wording] = ()) -> np.ndarray:
        """(pictures, activities): the topic first, then its rivals. `others` are topics that compete with it."""
        named = self._named(wording)
        if self.embed is None:
            own = np.full(len(self.slots), -TAG_ODDS) if named is None else named
            return np.column_stack([own, np.zeros(len(own))])
        logits = method.sharpness * self._against_rivals(self.embed, wording, method, others)
        if named is not None:
            logits[:, 0] += named
        return logits

    def probabilities(self, wording: Wording, method: Method) -> np.ndarray:
        """The probability that each picture shows the topic."""
        return self.calibrated(self.relevance(wording, method), self.logits(wording, method), method)

    def calibrated(self, relevance: np.ndarray, logits: np.ndarray, method: Method) -> np.ndarray:
        """Probabilities from both. Relevance always finds a best picture; rivals can say there is none."""
        lead = logits[:, 0] - logits[:, 1:].max(1)
        if self.embed is None:
            return expit(lead) * self.readable
        constant, by_relevance, by_lead = constants.CALIBRATION
        lead *= method.whole_topic  # The plain recipe goes by the cosine alone.
        return expit(constant + by_relevance * relevance + by_lead * lead) * self.readable

    def _named(self, wording: Wording) -> np.ndarray | None:
        wanted = self.named(" ".join([wording.subject, *wording.prompts]).replace(PROMPT[:10], ""))
        unwanted = self.named(" ".join(wording.excluded))
        return wanted if wanted is None or unwanted is None else wanted - np.maximum(unwanted, 0)

    def _against_rivals(self, embed: Embed, wording: Wording, method: Method, others: Sequence[Wording]) -> np.ndarray:
        prompts = 2 if method.everyday_rivals else 1
        vectors = embed(rival_prompts(method))
        vectors = vectors.reshape(prompts, -1, vectors.shape[1])
        if method.everyday_rivals not in self._cosines:
            self._cosines[method.everyday_rivals] = np.max([self.embeddings @ part.T for part in vectors], 0)
        everyday = self._cosines[method.everyday_rivals]
        topics = embed([PROMPT.format(each.subject) for each in (wording, *others)])
        # An everyday activity that a topic only rewords is its twin: it speaks for the topic, not against it.
        likeness = topics @ unit(vectors.sum(0)).T
        twins = (likeness == likeness.max(1, keepdims=True)) & (likeness > SAME_ACTIVITY)
        own = np.column_stack([self.embeddings @ topics[0], everyday[:, twins[0]]]).max(1)
        nearness = topics @ topics[0]
        distinct = np.flatnonzero((nearness < SAME_ACTIVITY) & ~(twins & twins[0]).any(1))
        rivals = topics[distinct[np.argsort(-nearness[distinct])[: constants.MOST_RIVAL_TOPICS]]]
        if wording.excluded and method.exclusion:
            rivals = np.vstack([rivals, embed([PROMPT.format(phrase) for phrase in wording.excluded])])
        return np.column_stack([own, everyday[:, ~twins[0]], self.embeddings @ rivals.T])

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
