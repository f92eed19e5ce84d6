"""The editions of this benchmark."""

from firstrun.datasets import plants
from firstrun.datasets.benchmark import Benchmark

PLANT2014 = Benchmark(
    name="plant2014",
    title="PlantCLEF 2014: rank the species of each observation",
    run_files=(".run", "_image.run"),
    headline="observation score",
    unit="author",
    official_format=True,
    most_runs=4,
    records=lambda: plants.records,
    runs=lambda: plants.runs,
    scoring=lambda: plants.scoring,
    demo=lambda: plants.demo,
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
