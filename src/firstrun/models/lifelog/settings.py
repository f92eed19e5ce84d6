"""The baseline's settings and constants. benchmarks/lifelog_ablation.py measures what each part gains."""

from dataclasses import dataclass

from firstrun.config import Settings, setting


@dataclass(frozen=True)
class LifelogSettings(Settings):
    method: str = setting("full", "the whole method, or the plain recipe", choices=("full", "plain"))
    sharpness: float = setting(120.0, "has no effect", scope="decision", least=1, most=1000)
    threshold: float | None = setting(
        None,
        "probability above which a minute counts; if unset, each topic's best",
        scope="decision",
        least=0.001,
        most=0.999,
    )
    switch: float | None = setting(None, "has no effect", scope="decision", least=1e-6, most=1)
    bridge: int | None = setting(
        None, "minutes without the activity that an episode survives; fitted, or 4", scope="decision", most=240
    )

    def unused_keys(self) -> set[str]:
        plain_list = hasattr(self, "diversity") and self.method == "plain"
        return {"sharpness", "switch"} | ({"bridge", "threshold"} if plain_list else set())


@dataclass(frozen=True)
class RetrievalSettings(LifelogSettings):
    diversity: float | None = setting(
        None, "what a new moment is worth, against precision; fitted, or 1", scope="decision", most=100
    )


@dataclass(frozen=True)
class Method:
    """A weight of 0 turns a part off. Unless a comment says otherwise, values were chosen on the practice sets."""

    # Retrieval. Scores are in standard deviations over the collection.
    whole_topic: bool = True  # Title, description and narrative; or the description alone, as it is written.
    exclusion: float = 0.5  # The share of an excluded thing's lead that a picture loses.
    feedback: float = 0.8  # Of the likeness to the best pictures (Rocchio's pseudo-relevance feedback).
    context: float = 0.3  # Of the pictures around each in time.
    crowding: float = 0.3  # The penalty near a picture that is already listed.
    new_episode: float = 0.6  # The bonus for an episode that the list lacks.
    in_episode: float = 0.0  # Of the probability of being in any episode.
    diversity: float = 1.0  # Scales `crowding` and `new_episode`.
    # Activities.
    against_best: bool = True  # Whether all gain what the best lack of USUAL_BEST, for a topic that fills the days.
    may_be_absent: bool = True  # Whether the best pictures must beat BACKGROUND, for a topic that never happens.
    threshold: float | None = None  # Above which a minute counts. None takes the one with the best expected score.
    bridge: int = 4  # Minutes.


PLAIN = Method(
    whole_topic=False,
    exclusion=0,
    feedback=0,
    context=0,
    crowding=0,
    new_episode=0,
    against_best=False,
    may_be_absent=False,
    threshold=0.5,
)

FEEDBACK_PICTURES = 5
CONTEXT_MINUTES, OWN_CONTEXT = 1.0, 0.5  # A Gaussian's deviation; and a picture's own weight among its neighbours.
CROWDED_MINUTES = 15
# For heads and given concepts alone: the share of pictures that show something other than what is going on, and the
# probability of a new activity with each picture.
GLANCES, SWITCH = 0.3, 0.1
LEAST_MINUTES = 2  # A shorter episode is a glance.
TAG_ODDS = 3.0  # Set, not fitted: the log-odds of a concept that --concepts gives with a confidence of 1.
# The deviations by which a topic's best pictures stand out, at the least. Less means that the topic is so common that
# it has widened the deviation itself.
USUAL_BEST = 2.4
# Logistic regressions on the `wearable` topics, which `benchmarks/lifelog_ablation.py` prints. Each starts with its
# constant. Does a picture show the topic: by its relevance alone; or by that, and the best's shortfall.
PLAIN_CALIBRATION, CALIBRATION = (-6.33, 2.4), (-6.5, 2.64, 6.64)
# Does the topic happen at all: by the best pictures' lead in cosine over BACKGROUND.
PRESENCE = (-0.39, 74.37)

PROMPT = "a photo of {}."  # CLIP's template.
BACKGROUND = ("something else", "an indoor scene", "an outdoor scene", "people", "a blurred or dark view")
