"""The editions of this benchmark."""

from firstrun.datasets import plants
from firstrun.datasets.benchmark import Benchmark, Demos, Option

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
    demo=lambda: Demos(plants.demo.make),
    groups=lambda data: list(plants.records.observations(plants.records.read_all(data))),
    options=(
        Option("validation", ("train",), "a labelled folder that calibrates the model and picks the rule"),
        Option("like", ("train",), "a test folder whose observation sizes and views validation copies"),
        Option("rule", ("write-run",), "how an observation's photos are fused: product, mean or max", "RULE", str),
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

PLANT2025 = Benchmark(
    name="plant2025",
    title="PlantCLEF 2025 and 2026: list every species in a vegetation plot",
    run_files=(".csv",),
    headline="F1",
    unit="transect",
    official_format=True,
    records=lambda: plants.plots,
    runs=lambda: plants.plot_runs,
    scoring=lambda: plants.plot_scoring,
    demo=lambda: Demos(plants.plot_demo.make),
    options=(
        Option("table", ("train", "inspect", "features"), "the training table, if it is not in the data folder"),
        Option("species", ("predict", "check"), "species_ids.csv, if it is not in the data folder"),
    ),
    published={"f1": {"2026, third (private board)": 0.43902, "2025, first (private board)": 0.36479}},
)
