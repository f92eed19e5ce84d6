"""The baseline's settings and constants. benchmarks/lifelog_ablation.py measures what each part gains."""

from dataclasses import dataclass

from firstrun.config import Settings, setting


@dataclass(frozen=True)
class LifelogSettings(Settings):
    method: str = setting(
        "full", "the whole method, or the plain recipe", choices=("full", "plain")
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

    def unused_keys(self) -> set[str]:
        plain_list = hasattr(self, "diversity") and self.method == "plain"
        return {"bridge", "threshold"} if plain_list else set()


@dataclass(frozen=True)
class RetrievalSettings(LifelogSettings):
    diversity: float | None = setting(
        None,
        "what a new moment is worth, against precision; unset, 1",
        scope="decision",
        maximum=100,
    )


@dataclass(frozen=True)
class Method:
    """A weight of 0 turns a part off. Unless a comment says otherwise, values were chosen on the practice sets."""

    # Retrieval. Scores are in standard deviations over the collection.
    whole_topic: bool = (
        True  # Title, description and narrative; or the description alone, as it is written.
    )
    exclusion: float = 0.5  # The share of an excluded thing's lead that a picture loses.
    feedback: float = (
        0.8  # Of the likeness to the best pictures (Rocchio's pseudo-relevance feedback).
    )
    context: float = 0.3  # Of the pictures around each in time.
    crowding: float = 0.3  # The penalty near a picture that is already listed.
    new_episode: float = 0.6  # The bonus for an episode that the list lacks.
    in_episode: float = 0.0  # Of the probability of being in any episode.
    diversity: float = 1.0  # Scales `crowding` and `new_episode`.
    # Probabilities, and the evidence that they take.
    competition: bool = (
        True  # Whether the topic competes with EVERYDAY; or else the plain recipe's calibration.
    )
    standing: float = 8.0  # Log-odds for a picture's relevance, as a share of the best pictures'.
    pictures: bool = True
    concepts: bool = True
    place: bool = True
    movement: bool = True
    threshold: float | None = (
        None  # Above which a minute counts. None is 0.5, or less if no episode reaches that.
    )
    bridge: int = 4  # Minutes.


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

FEEDBACK_PICTURES = 5
CONTEXT_MINUTES, OWN_CONTEXT = (
    1.0,
    0.5,
)  # A Gaussian's deviation; and a picture's own weight among its neighbours.
CROWDED_MINUTES = 15
# For heads and given concepts alone: the share of pictures that show something other than what is going on, and the
# probability of a new activity with each picture.
GLANCES, SWITCH = 0.3, 0.1
MIN_MINUTES = 2  # A shorter episode is a glance.
TAG_ODDS = (
    3.0  # Set, not fitted: the log-odds of a concept that --concepts gives with a confidence of 1.
)
PLAIN_CALIBRATION = (
    -6.33,
    2.4,
)  # A logistic regression on the `wearable` topics: a constant, and relevance.
DENIAL = (
    1.0  # The share of its likeness to what a topic denies ("with no people") that a picture loses.
)
JUDGED_YES, JUDGED_NO = (
    0.8,
    0.4,
)  # Of the likeness to the pictures that a person judged; Rocchio's usual ratio.

# The competition. These come from a coarse grid on `daylong`, `activities` and the composed days, where each is flat.
PICTURE_SCALE = 100.0  # From a cosine to a logit: about SigLIP's own.
PROMPT_BIAS = 0.5  # The share of a prompt's mean cosine over the collection that is taken off.
SYNONYM = 0.5  # An everyday activity whose text is this like the topic's is no rival.
USUAL_STANDING = 0.6  # At which a picture neither gains nor loses.
PICTURE_MINUTES = 1.0  # The deviation of the Gaussian that smooths the pictures' probabilities.
PICTURE_GAP = 4  # Minutes without a picture that those on both sides still speak for.
LOG_BESIDE_PICTURES, USUAL_AFFINITY = (
    6.0,
    0.1,
)  # Log-odds for the log's affinity, and the one that is neutral.

# The log alone. Affinities are cosines between sentences, less their common part.
LOG_SCALE, LOG_MINUTES = (
    15.0,
    4.0,
)  # From an affinity to a logit; and the Gaussian that smooths what a detector saw.
MIN_BEST_AFFINITY = 0.25  # A log whose best minutes fit a topic less than this does not show it.
# A logistic regression on the minutes of `logged`, which benchmarks/lifelog_ablation.py prints: a constant, the
# affinity as a share of the best minutes', and the lead over EVERYDAY.
LOG_CALIBRATION = (-1.96, 4.11, 0.28)
# Set, not fitted: the deviations of relevance for a sure log without pictures, and those that are lost out of context.
LOG_RELEVANCE, OUT_OF_CONTEXT = 2.0, 2.0
UNLOGGED = 0.3  # Set, not fitted: the probability of a place or movement that the topic names, where the log is silent.

PROMPT = "a photo of {}."  # CLIP's template.
BACKGROUND = (
    "something else",
    "an indoor scene",
    "an outdoor scene",
    "people",
    "a blurred or dark view",
)
# What people do all day, in our words, after the major groups of time-use surveys (HETUS and ATUS): personal care,
# household, work and study, shopping and services, social life, leisure, sport, and travel. Last, useless pictures.
EVERYDAY = """sleeping in bed|washing in a bathroom|getting dressed|eating a meal at a table|having a snack or a drink
preparing food in a kitchen|cleaning the house|washing up at a sink|doing the laundry|gardening|doing repairs with tools
caring for a pet|looking after children|working at a desk|sitting in a meeting|attending a class or a lecture
doing paperwork|shopping for groceries|browsing in a shop|waiting in a queue|visiting a doctor|talking with friends
attending a party|eating out in a restaurant|attending a religious service|attending a concert or a show
visiting a museum|watching television|listening to music|reading a book|playing games|doing arts and crafts
using a computer|using a phone|resting on a sofa|playing sports|exercising in a gym|hiking in nature|relaxing in a park
walking outdoors|walking inside a building|cycling|driving a car|riding a bus or a train|travelling by air
waiting at a station or an airport|a ceiling|a wall or a door|a blurred or dark view""".replace(
    "\n", "|"
).split("|")
