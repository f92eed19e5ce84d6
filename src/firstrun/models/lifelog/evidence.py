"""What the pictures say about a topic: through the image-text model, trained heads, given concepts and feedback."""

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


def all_prompts(wordings: Sequence[Wording]) -> list[str]:
    """Return the sentences that the evidence will ask for, so that they can be embedded in batches."""
    return [
        *map(PROMPT.format, EVERYDAY),
        *(prompt for w in wordings for prompt in (*w.prompts, *w.excluded)),
    ]


def _best(relevance: np.ndarray) -> np.ndarray:
    """Return the rows of the best few pictures: five of 500, and 50 of 50,000."""
    return np.argsort(-relevance, kind="stable")[: max(1, round(np.sqrt(len(relevance) / 20)))]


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
        """Return log-odds from the heads and given concepts whose names the text holds; None if there are none."""
        words, sources = stems(text), []

        def spoken(name: str) -> bool:
            return any(stems(spelling) and stems(spelling) <= words for spelling in name.split("|"))

        if logits := [logits for name, logits in self.heads.items() if spoken(name)]:
            sources.append(np.max(logits, 0))
        if self.tags and (
            concepts := [n for n, name in enumerate(self.tags.names) if spoken(name)]
        ):
            sources.append(TAG_ODDS * (2 * self.tags.strongest(concepts, len(self.slots)) - 1))
        return np.sum(sources, 0) if sources else None

    def sees(self, wording: Wording) -> bool:
        return self.embed is not None or self._named(wording) is not None

    def relevance(
        self, wording: Wording, method: Method, judged: Mapping[int, bool] = {}
    ) -> np.ndarray:
        """Return how well each picture answers the topic, in standard deviations over the collection."""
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
        if self.embed and wording.denied and method.exclusion:
            scores -= constants.DENIAL * self._denied(wording)
        yes, no = (
            [row for row, verdict in judged.items() if verdict == wanted]
            for wanted in (True, False)
        )
        if self.embed and method.feedback and not yes:
            best = np.setdiff1d(np.argsort(-scores, kind="stable"), no, assume_unique=True).tolist()
            scores = standardised(
                scores + method.feedback * self._likeness_to(best[: constants.FEEDBACK_PICTURES])
            )
        for rows, weight in ((yes, constants.JUDGED_YES), (no, -constants.JUDGED_NO)):
            scores = standardised(scores + weight * self._likeness_to(rows)) if rows else scores
        return scores + method.context * (self._around(scores) - scores)

    def _denied(self, wording: Wording) -> np.ndarray:
        """Return how clearly each picture shows what the topic denies, in deviations from 0 up."""
        assert self.embed
        # Against the topic's own words, so that a beach does not count as people.
        both = self.embed(
            [f"{wording.prompts[0].rstrip('.')} with {thing}." for thing in wording.denied]
        )
        return (
            standardised(self.embeddings @ (both - self.embed(wording.prompts[:1])).T)
            .max(1)
            .clip(min=0)
        )

    def log_odds(self, wording: Wording, method: Method, relevance: np.ndarray) -> np.ndarray:
        """Return the log-odds that each picture shows the topic.

        The topic competes with the everyday activities, which holds however long it lasts. Its standing among the
        collection's best pictures then sharpens what is rare.
        """
        if self.embed is None:
            named = self._named(wording)
            return np.full(len(self.slots), -TAG_ODDS) if named is None else named
        if not method.competition:
            return constants.PLAIN_CALIBRATION[0] + constants.PLAIN_CALIBRATION[1] * relevance
        cosines = self.embeddings @ with_rivals(self.embed, wording)[0].T
        logits = constants.PICTURE_SCALE * (
            cosines - constants.PROMPT_BIAS * cosines[self.readable].mean(0)
        )
        standing = relevance / max(relevance[_best(relevance)].mean(), 1e-6)
        return lead(logits) + method.standing * (standing - constants.USUAL_STANDING)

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

    def _likeness_to(self, best: Sequence[int]) -> np.ndarray:
        centre, distances = self._centre
        query = unit(self.embeddings[best] - centre).mean(0)
        return standardised((self.embeddings @ query - centre @ query) / distances)

    def _around(self, scores: np.ndarray) -> np.ndarray:
        """Return the mean score of the readable pictures near each in time."""
        peak = np.sqrt(2 * np.pi) * constants.CONTEXT_MINUTES

        def near(values: np.ndarray) -> np.ndarray:
            by_minute = gaussian_filter1d(
                np.bincount(self.slots, values), constants.CONTEXT_MINUTES, mode="constant"
            )
            return peak * by_minute[self.slots] - values

        total = near(scores * self.readable) + constants.OWN_CONTEXT * scores
        return total / (near(self.readable.astype(float)) + constants.OWN_CONTEXT)
