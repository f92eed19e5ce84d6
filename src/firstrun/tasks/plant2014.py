from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.tasks import Option, Task

RULES = ("product", "mean", "max", "attention")


@dataclass(frozen=True)
class Plant2014Settings(ImageSettings):
    rule: str = setting(
        "auto", "how photos are fused; auto asks validation", scope="decision", choices=("auto", *RULES)
    )
    vote_weights: bool = setting(False, "weigh each training photo by its quality vote")
    least_vote: float = setting(0.0, "leave out training photos voted below this", most=5)
    top: int = setting(500, "species listed for each query", scope="decision", least=1, most=500)


TASK = Task(
    name="plant2014",
    title="PlantCLEF 2014: rank the species of each observation",
    settings=Plant2014Settings,
    run_files=(".run", "_image.run"),
    headline="observation score",
    unit="author",
    official_format=True,
    most_runs=4,
    options=(
        Option("validation", ("train",), "a labelled folder that calibrates the model and picks the rule"),
        Option(
            "like", ("train",), "a test folder whose observation sizes and views validation copies; 2014's by default"
        ),
    ),
    published={
        "observation_score": {
            "IBM Australia 4": 0.471,
            "IBM Australia 2": 0.454,
            "Pl@ntNet, best run (read off the official chart)": 0.289,
            "IBM Australia 1": 0.271,
            "QUT (pretrained features)": 0.249,
        },
        "image_score": {
            "IBM Australia 4": 0.456,
            "IBM Australia 2": 0.438,
            "Pl@ntNet, best run (read off the official chart)": 0.280,
            "IBM Australia 1": 0.263,
        },
    },
)
