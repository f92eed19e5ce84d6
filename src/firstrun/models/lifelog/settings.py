"""The baseline's settings and constants. benchmarks/lifelog_ablation.py measures what each part gains."""

from dataclasses import dataclass

from firstrun.config import Settings, setting


@dataclass(frozen=True)
class LifelogSettings(Settings):
    method: str = setting("full", "the whole method, or the plain recipe", choices=("full", "plain"))
    sharpness: float = setting(
        120.0, "turns a cosine between picture and prompt into a logit", scope="decision", least=1, most=1000
    )
    threshold: float | None = setting(
        None, "probability above which a minute counts; fitted, or 0.5", scope="decision", least=0.001, most=0.999
    )
    switch: float | None = setting(
        None, "probability of a new activity with each picture; fitted, or 0.1", scope="decision", least=1e-6, most=1
    )
    bridge: int | None = setting(
        None, "minutes without the activity that an episode survives; fitted, or 4", scope="decision", most=240
    )

    def unused_keys(self) -> set[str]:
        return {"switch", "bridge", "threshold"} if hasattr(self, "diversity") and self.method == "plain" else set()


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
    everyday_rivals: bool = True  # EVERYDAY, with both its prompts; or BACKGROUND.
    sharpness: float = 120.0  # Near SigLIP's own logit scale.
    switch: float = 0.1  # The probability of a new activity with each picture; 1 judges each alone.
    threshold: float = 0.5  # Of the topic against its likeliest rival.
    bridge: int = 4  # Minutes.


PLAIN = Method(
    whole_topic=False,
    exclusion=0,
    feedback=0,
    context=0,
    crowding=0,
    new_episode=0,
    everyday_rivals=False,
    switch=1,
)

FEEDBACK_PICTURES = 5
CONTEXT_MINUTES, OWN_CONTEXT = 1.0, 0.5  # A Gaussian's deviation; and a picture's own weight among its neighbours.
CROWDED_MINUTES = 15
GLANCES = 0.3  # The share of pictures that show something other than what is going on.
LEAST_MINUTES = 2  # A shorter episode is a glance.
SAME_ACTIVITY = 0.87  # The cosine above which two of SigLIP's sentences name one activity.
MOST_RIVAL_TOPICS = 16  # Keeps the work in proportion to the number of topics.
TAG_ODDS = 3.0  # Set, not fitted: the log-odds of a concept that --concepts gives with a confidence of 1.
# A logistic regression on the `wearable` topics: a constant, the relevance, and the logit against everyday rivals.
CALIBRATION = (-6.48, 2.63, 0.09)

PROMPT = "a photo of {}."  # CLIP's template.
BACKGROUND = ("something else", "an indoor scene", "an outdoor scene", "people", "a blurred or dark view")
# What else a day holds: each activity, and what the camera sees of it.
EVERYDAY = {
    "eating a meal": "a plate of food on a table",
    "cooking in a kitchen": "a kitchen",
    "working at a desk in an office": "an office",
    "using a phone": "a phone in a hand",
    "watching tv in a living room": "a living room",
    "resting in a bedroom": "a bedroom",
    "washing in a bathroom": "a bathroom",
    "shopping in a shop": "shelves of goods in a store",
    "talking with people": "a group of people",
    "sitting in a cafe or restaurant": "a cafe or restaurant",
    "driving a car": "the road ahead of a car",
    "riding a bus or train": "the inside of a bus or train",
    "riding a bicycle": "bicycle handlebars",
    "walking in a street": "a city street",
    "walking along a corridor": "a corridor",
    "being in a park or the countryside": "trees and fields",
    "houses and buildings": "a suburb or an industrial site",
    "reading or writing": "a page of text",
    "being at the beach": "the sea and the sky",
    "waiting in a station or hall": "a large hall",
    "walking on the stairs": "a door or a wall",
    "doing something else": "something else",
}
