"""The baseline's settings and constants.

benchmarks/lifelog_ablation.py measures what each part of the method gains.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from firstrun.config import Settings, setting

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class LifelogSettings(Settings):
    """What a user may set for ADLT. `search.method_of` turns it into a `Method`."""

    method: str = setting(
        "full",
        "the whole method, or the plain recipe",
        choices=("full", "plain"),
    )
    threshold: float | None = setting(
        None,
        "probability above which a minute counts; unset, 0.5",
        scope="decision",
        minimum=0.001,
        maximum=0.999,
    )
    bridge: int | None = setting(
        None,
        "minutes without the activity that an episode survives; unset, 4",
        scope="decision",
        maximum=240,
    )


@dataclass(frozen=True)
class RetrievalSettings(LifelogSettings):
    """What a user may set for LMRT."""

    diversity: float | None = setting(
        None,
        "what a new moment is worth, against precision; unset, 1",
        scope="decision",
        maximum=100,
    )

    def unused_keys(self) -> set[str]:
        if self.method == "plain":  # It lists pictures by their scores, and finds no episodes.
            return {"bridge", "threshold"}
        return set()


@dataclass(frozen=True)
class Method:
    """The weights and switches of the method. A weight of 0 turns its part off.

    Unless a comment says otherwise, the values were chosen on the practice sets. The fields' names
    are stored: under `rule` in each run's JSON, and in the hyperparameters of some models.
    """

    # Retrieval. Scores are in standard deviations over the collection.

    # Whether the title and the narrative count too; or only the description, as it is written.
    whole_topic: bool = True
    exclusion: float = 0.5  # The share of an excluded thing's lead that a picture loses.
    # The weight of the likeness to the best pictures (Rocchio's pseudo-relevance feedback).
    feedback: float = 0.8
    context: float = 0.3  # The weight of the pictures around each in time.
    crowding: float = 0.3  # The penalty near a picture that is already listed.
    new_episode: float = 0.6  # The bonus for an episode that the list lacks.
    in_episode: float = 0.0  # See `listing_scores`. Only models of format 1 set it.
    diversity: float = 1.0  # Scales `crowding` and `new_episode`.

    # Probabilities, and the evidence that they take.

    # Whether the topic competes with EVERYDAY; or else takes the plain recipe's calibration.
    competition: bool = True
    # Log-odds for a picture's relative relevance, which is its share of the best pictures'.
    standing: float = 8.0
    pictures: bool = True
    concepts: bool = True
    place: bool = True
    movement: bool = True
    # A minute counts above this probability. None is 0.5, or less if no episode reaches that.
    threshold: float | None = None
    bridge: int = 4  # Minutes without the activity that an episode survives.

    def listing_scores(self, relevance: "np.ndarray", in_activity: "np.ndarray") -> "np.ndarray":
        """Return the scores to rank by, from each picture's relevance and minute's probability."""
        return relevance + self.in_episode * in_activity


PLAIN = Method(
    whole_topic=False,
    exclusion=0,
    feedback=0,
    context=0,
    crowding=0,
    new_episode=0,
    competition=False,
    place=False,
    movement=False,
    threshold=0.5,
)

# Relevance and the ranking.
FEEDBACK_PICTURES = 5  # So many of the best pictures stand in for a person's judgement.
CONTEXT_MINUTES = 1.0  # The deviation of the Gaussian that weighs a picture's neighbours.
OWN_CONTEXT = 0.5  # A picture's own weight among its neighbours.
CROWDED_MINUTES = 15  # Within so many minutes of a listed picture, `crowding` applies.
# The share of its likeness to what a topic denies ("with no people") that a picture loses.
DENIAL = 1.0
# The weights of the likeness to the pictures that a person judged, in Rocchio's usual ratio.
JUDGED_YES = 0.8
JUDGED_NO = 0.4

# Episodes. The first two are for heads and given concepts alone.
GLANCES = 0.3  # The share of pictures that show something other than what is going on.
SWITCH = 0.1  # The probability of a new activity with each picture.
MIN_MINUTES = 2  # A shorter episode is a glance.

# Set, not fitted: the log-odds of a concept that --concepts gives with a confidence of 1.
TAG_ODDS = 3.0
# A logistic regression on the `wearable` topics: a constant, and the weight of relevance.
PLAIN_CALIBRATION = (-6.33, 2.4)

# The competition. These come from a coarse grid on `daylong`, `activities` and the composed days,
# where each is flat.
PICTURE_SCALE = 100.0  # From a cosine to a logit: about SigLIP's own.
PROMPT_BIAS = 0.5  # The share of a prompt's mean cosine over the collection that is taken off.
SYNONYM = 0.5  # An everyday activity whose text is this like the topic's is no rival.
USUAL_RELATIVE_RELEVANCE = 0.6  # At which a picture neither gains nor loses.
PICTURE_MINUTES = 1.0  # The deviation of the Gaussian that smooths the pictures' probabilities.
PICTURE_GAP = 4  # Minutes without a picture that those on both sides still speak for.
LOG_BESIDE_PICTURES = 6.0  # Log-odds for the log's affinity, where there are pictures too.
USUAL_AFFINITY = 0.1  # The affinity that is neutral there.

# The log alone. Affinities are cosines between sentences, less their common part.
LOG_SCALE = 15.0  # From an affinity to a logit.
LOG_MINUTES = 4.0  # The deviation of the Gaussian that smooths what a detector saw.
MIN_BEST_AFFINITY = 0.25  # A log whose best minutes fit a topic less than this does not show it.
# A logistic regression on the minutes of `logged`, which benchmarks/lifelog_ablation.py prints: a
# constant, the affinity as a share of the best minutes', and the lead over EVERYDAY.
LOG_CALIBRATION = (-1.96, 4.11, 0.28)
# These three are set, not fitted.
LOG_RELEVANCE = 2.0  # The deviations of relevance for a sure log without pictures.
OUT_OF_CONTEXT = 2.0  # The deviations that a picture loses out of the topic's context.
UNLOGGED = 0.3  # The probability of the topic's place or movement, where the log is silent.

PROMPT = "a photo of {}."  # CLIP's template.
# What people do all day, in our words, after the major groups of time-use surveys (HETUS and ATUS).
EVERYDAY = (
    # Personal care.
    "sleeping in bed",
    "washing in a bathroom",
    "getting dressed",
    "eating a meal at a table",
    "having a snack or a drink",
    # Household.
    "preparing food in a kitchen",
    "cleaning the house",
    "washing up at a sink",
    "doing the laundry",
    "gardening",
    "doing repairs with tools",
    "caring for a pet",
    "looking after children",
    # Work and study.
    "working at a desk",
    "sitting in a meeting",
    "attending a class or a lecture",
    "doing paperwork",
    # Shopping and services.
    "shopping for groceries",
    "browsing in a shop",
    "waiting in a queue",
    "visiting a doctor",
    # Social life.
    "talking with friends",
    "attending a party",
    "eating out in a restaurant",
    "attending a religious service",
    # Leisure.
    "attending a concert or a show",
    "visiting a museum",
    "watching television",
    "listening to music",
    "reading a book",
    "playing games",
    "doing arts and crafts",
    "using a computer",
    "using a phone",
    "resting on a sofa",
    # Sport.
    "playing sports",
    "exercising in a gym",
    "hiking in nature",
    "relaxing in a park",
    # Travel.
    "walking outdoors",
    "walking inside a building",
    "cycling",
    "driving a car",
    "riding a bus or a train",
    "travelling by air",
    "waiting at a station or an airport",
    # Useless pictures.
    "a ceiling",
    "a wall or a door",
    "a blurred or dark view",
)
