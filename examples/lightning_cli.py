r"""Our module and DataModule under LightningCLI.

It needs `pip install 'jsonargparse[signatures]'`.
After `firstrun demo`, with D=firstrun-demo/plant2014/data:
python examples/lightning_cli.py --data.train $D/train --data.test $D/test \
    --trainer.max_epochs 8 --model.lr 0.01
"""

from collections.abc import Sequence

import timm
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from firstrun.datasets import PlantDataModule
from firstrun.models import PlantClassifier


class TimmPlants(PlantClassifier):
    """Builds its network from a name, so that a YAML file can describe it."""

    def __init__(
        self, classes: Sequence[str], architecture: str = "test_resnet", lr: float = 1e-3
    ) -> None:
        super().__init__(timm.create_model(architecture, num_classes=len(classes)), classes, lr)


class PlantCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.link_arguments("data.classes", "model.classes", apply_on="instantiate")
        parser.set_defaults(
            {"data.image_size": 48, "data.batch_size": 16, "trainer.default_root_dir": "runs/cli"}
        )


cli = PlantCLI(TimmPlants, PlantDataModule, run=False, seed_everything_default=0)
cli.trainer.fit(cli.model, cli.datamodule)
run, _ = cli.model.write_run(
    cli.trainer.predict(cli.model, cli.datamodule), cli.datamodule, "runs/cli"
)
print(run)
