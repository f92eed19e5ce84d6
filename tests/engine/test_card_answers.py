"""A card must give the model that a CPU gives: for each task and method, in each precision.

Each case trains and predicts on the card, with TF32 allowed as many scripts allow it, and is
compared with the same training on the CPU in float32. The cases run on a pretend card, or with the
marker `cuda` on a real one.
"""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch
from helpers import written
from PIL import Image
from pretend import allowing_tf32, pretend_card

import firstrun
from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.models.common.prediction import estimate

TUNED = {
    "finetune": True,
    "epochs": 2,
    "head_epochs": 4,
    "backbone_lr": 2e-3,
    "batch_size": 24,
    "image_size": 32,
}
FISHER = {"backbone": "fisher", "image_size": 32, "limit": 30}
METHODS = {
    "plant2011 lda": {"lda": True},
    "plant2014 heads": {},
    "plant2014 lda": {"lda": True},
    "plant2014 fisher": FISHER,
    "plant2014 tuned": TUNED | {"refit": True, "averaging": 0.25},
    "plant2025 heads": {"grids": "1,2"},
    "plant2025 tuned": TUNED,
    "robot2009 memory": {},
    "robot2009 tuned": TUNED,
    "robot2014 patches": {},
    "robot2014 tuned": TUNED | {"depth_size": 32},
    "adlt2018 heads": {},
    "lmrt2018 heads": {},
    "sem2015 matches": {},
}
# The largest difference of any probability, or of an offset in seconds. bf16 has 8 bits, and fp16
# has 11. Tuning amplifies rounding, so it gets the wider bound in both.
TOLERANCE = {"bf16": 0.03, "fp16": 0.005, "tuned": 0.03}


def rooms_with_png_depth(folder):
    """Draw three rooms and two objects.

    Unlike the demo's clouds, these need no Open3D, which many GPU machines lack.
    """
    rng = np.random.default_rng(0)
    size = (48, 36)
    colours = {"Chair": (1, 0, 0), "Phone": (0, 0, 1)}
    lines = ["photo,depth,room,objects,split"]
    for number in range(60):
        room = number % 3
        pixels = 0.25 + 0.5 * drawing.scene(size, room, 3, rng)
        metres = 2 + room + drawing.stripes(size, room, 1 + room, rng.random()) / 2
        objects = [name for name in colours if rng.random() < 0.4]
        for name in objects:
            inside = drawing.disc(size, rng.uniform(0.2, 0.8, 2), 0.16)
            pixels = np.where(inside, colours[name], pixels)
        drawing.save(folder / f"photo{number}.png", pixels, rng)
        millimetres = (1000 * metres[..., 0]).astype(np.uint16)
        Image.fromarray(millimetres).save(folder / f"depth{number}.png")
        split = "train" if number < 45 else "test"
        lines.append(f"photo{number}.png,depth{number}.png,Room{room},{' '.join(objects)},{split}")
    return Demo(folder, folder, written(folder, "labels.csv", "\n".join(lines)), {})


@pytest.fixture(scope="module")
def answers(demo, tmp_path_factory):
    """Trains a case, and returns the arrays that its run is made from."""
    rooms = rooms_with_png_depth(tmp_path_factory.mktemp("rooms"))

    @cache
    def train_and_predict(case, device, precision):
        task = case.split()[0]
        data = rooms if task == "robot2014" else demo(task)
        folder = tmp_path_factory.mktemp("model")
        hardware = {"device": device, "precision": precision}
        options = {"truth": data.truth} if task == "sem2015" else data.options.get("train", {})
        settings = {**METHODS[case], **hardware, **options}
        firstrun.train(task, data.train, folder, "smoke", logger="none", **settings)

        model = firstrun.load(folder, **hardware)
        datamodule = model.datamodule(data.test, **data.options.get("predict", {}))
        return estimate([model.pipeline()], datamodule.items)

    return train_and_predict


def using(card):
    """Enter the pretend card or the real one. The real one cannot tell what it ran in TF32."""
    if card == "pretend":
        return pretend_card()
    return nullcontext([])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("case", METHODS)
@pytest.mark.parametrize("card", ["pretend", pytest.param("real", marks=pytest.mark.cuda)])
def test_a_card_answers_as_the_cpu_does(card, case, precision, answers):
    with using(card) as operations_in_tf32, allowing_tf32():
        on_card = answers(case, "cuda", precision)
    on_cpu = answers(case, "cpu", "32")

    assert not operations_in_tf32
    tolerance = TOLERANCE["tuned" if "tuned" in case else precision]
    for rough, exact in zip(on_card, on_cpu, strict=True):
        np.testing.assert_allclose(rough, exact, atol=tolerance, rtol=0)
        assert np.nanstd(exact) > 2 * tolerance  # Or a constant answer would pass.


@pytest.mark.parametrize("task", ["plant2014", "robot2009", "lmrt2018"])
@pytest.mark.parametrize("card", ["pretend", pytest.param("real", marks=pytest.mark.cuda)])
def test_heads_are_exact_under_a_users_autocast_and_tf32(card, task, trained):
    folder, _ = trained(task)
    model = firstrun.load(folder)
    features = model.encode(torch.rand(8, 3, 48, 48)).detach()
    exact = model(features=features).detach()
    with using(card), allowing_tf32():
        with torch.autocast("cuda", torch.bfloat16):
            on_card = model.cuda()(features=features.cuda()).detach().cpu()
        assert torch.get_float32_matmul_precision() == "high"
    torch.testing.assert_close(on_card, exact, atol=1e-4, rtol=1e-5)
