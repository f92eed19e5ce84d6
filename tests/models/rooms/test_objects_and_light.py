"""The rooms' arithmetic on paper, where objects are, and what happens in the dark."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import firstrun
from firstrun.datasets import RoomDataset
from firstrun.datasets.rooms.frame import Labels
from firstrun.media.clouds import DepthDecoder
from firstrun.models.rooms import decision
from firstrun.models.rooms.layers import PatchHead, PatchHeads, Stack, log_mean_exp


def test_log_mean_exp():
    assert log_mean_exp(torch.tensor([[1.0, 1, 1, 13]]).log()).exp().item() == pytest.approx(4)


def test_a_kept_patch_head_gives_what_it_gave_in_the_bank():
    tokens = torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(0)) * 7 + 3
    bank = PatchHeads({"photo": tokens}, 2, torch.zeros(6))
    torch.nn.init.normal_(bank.linears["photo"].weight)
    standard = (tokens - tokens.mean((0, 1))) / tokens.std((0, 1))
    expected = (standard @ bank.linears["photo"].weight[6:].T).exp().mean(1).log()
    torch.testing.assert_close(bank.head("photo", 1)(tokens), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(bank({"photo": tokens})[:, 0, 1], expected, atol=1e-4, rtol=1e-4)


def test_a_heat_map_tells_two_sure_patches_apart():
    head = PatchHead(1, 1)
    head.linear.weight.data += 1
    assert head.maps(torch.tensor([[[20.0], [21], [0], [0]]])).flatten().tolist() == pytest.approx(
        [0.368, 1, 0, 0], abs=1e-3
    )


def test_the_stack_blends_by_the_trust_in_the_photo():
    stack = Stack(1, 1)
    stack.prior += 1
    stack.set_weights(["photo", "depth"], ["prior", "photo"], torch.tensor([[1.0, 1], [1, 2]]))
    stack.set_weights(["depth"], ["prior", "depth"], torch.ones(2, 2))
    sources = stack.sources(
        {"photo": torch.tensor([[5.0, 5]]), "depth": torch.tensor([[-3.0, -3]])}
    )
    # With the photo, 5 and 1 + 2 * 4; without, -3 and -3.
    assert stack(sources, torch.tensor([0.25]), torch.ones(1)).tolist() == [[-1, 0]]


def test_a_photo_like_a_name_speaks_for_that_label(trained):
    module = firstrun.load(trained("robot2014")[0])
    module.names.fill(vectors=torch.eye(2), mean=torch.tensor([0.1, 0.3]), spread=0.5)
    assert module.name_logits(torch.tensor([[4.0, 3, 9]]))["names"][0].tolist() == pytest.approx(
        [1.4, 0.6]
    )


def test_the_decisions_on_paper():
    labels, rooms = Labels(["a", "b", "c"], ["x", "y"]), np.array([[0.3, 0.36, 0.34], [1 / 3] * 3])
    first, second = decision.decide(rooms, np.array([[0.17, 0.16], [1 / 6, 0.9]]), labels)
    assert (first.room, first.objects, second.room, second.objects) == ("b", {"x"}, None, {"y"})


def test_an_object_lies_in_the_hottest_cell():
    points = np.dstack([*np.meshgrid(np.arange(8.0), np.arange(4.0)), np.full((4, 8), 2.0)])
    assert decision.locate(np.array([[0, 0.9], [0.1, 0]]), (640, 480), points) == (
        [480, 120],
        [5.5, 0.5, 2],
    )
    assert decision.locate(np.array([[0, 0], [0.1, 0]]), (640, 480), points * np.nan) == (
        [160, 360],
        None,
    )


def test_depth_takes_over_in_the_dark(demo, trained, tmp_path):
    data, scores = demo("robot2014"), {}
    for inputs in ("both", "photo", "depth"):
        model = trained("robot2014")[0] if inputs == "both" else tmp_path / inputs
        firstrun.train("robot2014", data.train, model, "smoke", inputs=inputs)
        [run] = firstrun.predict(
            "robot2014", data.test, tmp_path / "runs", model, degrade="dark:0.002"
        )
        scores[inputs] = firstrun.score("robot2014", run, data.truth).score
    assert scores["both"] >= 0.9 * scores["depth"] > scores["photo"]


def test_a_flip_moves_photo_depth_and_points_together(demo):
    straight, flipped = (
        RoomDataset(
            demo("robot2014").train,
            v2.Compose([v2.RandomHorizontalFlip(p), v2.ToImage()]),
            depth_size=16,
            points=True,
        )[0]
        for p in (0, 1)
    )
    assert torch.equal(flipped["image"], straight["image"].flip(2))
    assert torch.equal(flipped["depth"], straight["depth"].flip(2)) and not torch.equal(
        flipped["depth"], straight["depth"]
    )
    assert torch.equal(
        flipped["points"], straight["points"].flip(2) * torch.tensor([-1, 1, 1])[:, None, None]
    )


def test_a_transform_that_would_leave_the_depth_behind_is_refused(demo):
    with pytest.raises(firstrun.InputError, match="moves the photo without the depth"):
        RoomDataset(
            demo("robot2014").train,
            transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()]),
        )


def test_65535_marks_a_hole(tmp_path):
    depth = np.full((16, 16), 2000, np.uint16)
    depth[:8] = 65535
    Image.fromarray(depth).save(tmp_path / "a.png")
    assert np.unique(DepthDecoder(16).decode(tmp_path / "a.png")).tolist() == [0, 2000]


def test_identify_draws_a_heat_map_for_each_claimed_object(demo, trained, tmp_path, cli):
    data, (model, [run]) = demo("robot2014"), trained("robot2014")
    number = next(
        number for number, answer in firstrun.read_run("robot2014", run).items() if answer.objects
    )
    frame = [
        data.test / f"testVisual/visual_{number}.png",
        data.test / f"testDepth/depth_{number}.pcd",
    ]
    claimed = [
        own
        for own in firstrun.identify(model, frame)
        if own["kind"] == "object" and own["probability"] > 1 / 6
    ]
    assert claimed and all(
        0 <= own["pixel"][0] < 80 and 0 <= own["pixel"][1] < 60 for own in claimed
    )
    assert cli("identify", model, *frame, "--picture", tmp_path / "maps.png")[0] == 0
    assert Image.open(tmp_path / "maps.png").size == (
        80 * min(3, len(claimed) + 1),
        60 * (len(claimed) // 3 + 1),
    )
