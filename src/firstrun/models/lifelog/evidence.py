"""What the pictures say about a topic.

They speak through the image-text model, trained heads, given concepts and a person's feedback.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from firstrun.datasets.lifelog.tags import Tags
from firstrun.io.files import stems
from firstrun.models.lifelog import settings as constants
from firstrun.models.lifelog.log import Embed, lead, with_rivals
from firstrun.models.lifelog.settings import EVERYDAY, PROMPT, TAG_ODDS, Method
from firstrun.models.lifelog.wording import Wording
from firstrun.vectors import unit

_PROMPT_START = PROMPT.removesuffix(" {}.")


def all_prompts(wordings: Sequence[Wording]) -> list[str]:
    """Return the sentences that the evidence will ask for, to embed them in batches."""
    prompts = [PROMPT.format(activity) for activity in EVERYDAY]
    for wording in wordings:
        prompts += wording.prompts
        prompts += wording.excluded
    return prompts


def _best(relevance: np.ndarray) -> np.ndarray:
    """Return the rows of the best few pictures: five of 500, and 50 of 50,000."""
    count = max(1, round(np.sqrt(len(relevance) / 20)))
    return np.argsort(-relevance, kind="stable")[:count]


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


@dataclass
class Evidence:
    """A row for each picture, in time order. `embed` is None if the backbone cannot read text."""

    embeddings: np.ndarray  # Of length 1, or 0 for a picture that could not be read.
    slots: np.ndarray
    embed: Embed | None = None
    heads: dict[str, np.ndarray] = field(default_factory=dict)  # Each trained concept's logits.
    tags: Tags | None = None

    def named(self, text: str) -> np.ndarray | None:
        """Return log-odds from the heads and given concepts that the text names; or None."""
        words = stems(text)

        def is_named(name: str) -> bool:
            return any(stems(spelling) and stems(spelling) <= words for spelling in name.split("|"))

        sources = []
        head_logits = [logits for name, logits in self.heads.items() if is_named(name)]
        if head_logits:
            sources.append(np.max(head_logits, axis=0))
        if self.tags:
            concepts = [code for code, name in enumerate(self.tags.names) if is_named(name)]
            if concepts:
                confidences = self.tags.strongest(concepts, len(self.slots))
                sources.append(TAG_ODDS * (2 * confidences - 1))
        return np.sum(sources, axis=0) if sources else None

    def sees(self, wording: Wording) -> bool:
        return self.embed is not None or self._named(wording) is not None

    def relevance(
        self, wording: Wording, method: Method, judged: Mapping[int, bool] = {}
    ) -> np.ndarray:
        """Return how well each picture answers the topic, in deviations over the collection."""
        named = self._named(wording)
        sources = [] if named is None else [standardised(named)]
        if self.embed:
            sources.append(standardised(self.embeddings @ self.embed(wording.prompts).mean(axis=0)))
        if not sources:
            return np.zeros(len(self.slots))
        scores = standardised(np.sum(sources, axis=0))

        if self.embed and wording.excluded:
            against = standardised(self.embeddings @ self.embed(wording.excluded).T).max(axis=1)
            scores -= method.exclusion * np.maximum(against - scores, 0)
        if self.embed and wording.denied and method.exclusion:
            scores -= constants.DENIAL * self._denied(wording)

        accepted = [row for row, is_relevant in judged.items() if is_relevant]
        rejected = [row for row, is_relevant in judged.items() if not is_relevant]
        if self.embed and method.feedback and not accepted:
            order = np.argsort(-scores, kind="stable")
            best = np.setdiff1d(order, rejected, assume_unique=True)[: constants.FEEDBACK_PICTURES]
            scores = standardised(scores + method.feedback * self._likeness_to(best.tolist()))
        for rows, weight in ((accepted, constants.JUDGED_YES), (rejected, -constants.JUDGED_NO)):
            if rows:
                scores = standardised(scores + weight * self._likeness_to(rows))
        return scores + method.context * (self._around(scores) - scores)

    def _denied(self, wording: Wording) -> np.ndarray:
        """Return how clearly each picture shows what the topic denies, in deviations from 0 up."""
        assert self.embed
        # Against the topic's own words, so that a beach does not count as people.
        prompt = wording.prompts[0]
        with_things = self.embed(
            [f"{prompt.rstrip('.')} with {thing}." for thing in wording.denied]
        )
        directions = with_things - self.embed([prompt])
        return standardised(self.embeddings @ directions.T).max(axis=1).clip(min=0)

    def log_odds(self, wording: Wording, method: Method, relevance: np.ndarray) -> np.ndarray:
        """Return the log-odds that each picture shows the topic.

        The topic competes with the everyday activities, which holds however long it lasts. A
        picture's relevance, relative to the collection's best pictures, then sharpens what is rare.
        """
        if self.embed is None:
            named = self._named(wording)
            return np.full(len(self.slots), -TAG_ODDS) if named is None else named
        if not method.competition:
            intercept, slope = constants.PLAIN_CALIBRATION
            return intercept + slope * relevance

        vectors, _ = with_rivals(self.embed, wording)
        cosines = self.embeddings @ vectors.T
        biases = constants.PROMPT_BIAS * cosines[self.readable].mean(axis=0)
        logits = constants.PICTURE_SCALE * (cosines - biases)
        relative_relevance = relevance / max(relevance[_best(relevance)].mean(), 1e-6)
        above_usual = relative_relevance - constants.USUAL_RELATIVE_RELEVANCE
        return lead(logits) + method.standing * above_usual

    def _named(self, wording: Wording) -> np.ndarray | None:
        text = " ".join([wording.subject, *wording.prompts])
        wanted = self.named(text.replace(_PROMPT_START, ""))
        unwanted = self.named(" ".join(wording.excluded))
        if wanted is None or unwanted is None:
            return wanted
        return wanted - np.maximum(unwanted, 0)

    @cached_property
    def readable(self) -> np.ndarray:
        return np.asarray(self.embeddings.any(axis=1))

    @cached_property
    def _centre(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean embedding, and each picture's distance from it."""
        centre = self.embeddings.mean(axis=0)
        products = self.embeddings @ centre
        squares = self.readable - 2 * products + centre @ centre
        return centre, np.sqrt(squares.clip(min=1e-12))

    def _likeness_to(self, rows: Sequence[int]) -> np.ndarray:
        centre, distances = self._centre
        query = unit(self.embeddings[rows] - centre).mean(axis=0)
        return standardised((self.embeddings @ query - centre @ query) / distances)

    def _around(self, scores: np.ndarray) -> np.ndarray:
        """Return the mean score of the readable pictures near each in time."""
        peak = np.sqrt(2 * np.pi) * constants.CONTEXT_MINUTES

        def near(values: np.ndarray) -> np.ndarray:
            by_minute = np.bincount(self.slots, values)
            smoothed = gaussian_filter1d(by_minute, constants.CONTEXT_MINUTES, mode="constant")
            return peak * smoothed[self.slots] - values

        total = near(scores * self.readable) + constants.OWN_CONTEXT * scores
        return total / (near(self.readable.astype(float)) + constants.OWN_CONTEXT)
