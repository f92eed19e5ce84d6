"""The rooms' arithmetic on paper, where objects are, and what happens in the dark."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import firstrun
from firstrun.datasets import RoomDataset
from firstrun.datasets.room_labels import Labels
from firstrun.media.clouds import DepthDecoder
from firstrun.models.rooms import decision
from firstrun.models.rooms.model import PatchHead, Stack, log_mean_exp
from firstrun.models.rooms.patch_training import PatchHeads


def test_log_mean_exp():
    odds = torch.tensor([[1.0, 1, 1, 13]])  # Their mean is 4.
    assert log_mean_exp(odds.log()).exp().item() == pytest.approx(4)


def test_a_kept_patch_head_gives_what_it_gave_in_the_bank():
    rng = torch.Generator().manual_seed(0)
    tokens = torch.randn(5, 4, 3, generator=rng) * 7 + 3  # (frames, patches, width)
    bank = PatchHeads({"photo": tokens}, heads=2, prior=torch.zeros(6))
    torch.nn.init.normal_(bank.linears["photo"].weight)

    standardised = (tokens - tokens.mean(dim=(0, 1))) / tokens.std(dim=(0, 1))
    second_weights = bank.linears["photo"].weight[6:]  # Each head has a row for each of 6 objects.
    expected = (standardised @ second_weights.T).exp().mean(dim=1).log()

    alone = bank.head("photo", 1)(tokens)
    in_bank = bank({"photo": tokens})[:, 0, 1]
    torch.testing.assert_close(alone, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(in_bank, expected, atol=1e-4, rtol=1e-4)


def test_a_heat_map_tells_two_sure_patches_apart():
    head = PatchHead(width=1, objects=1)
    head.linear.weight.data += 1
    heat = head.maps(torch.tensor([[[20.0], [21], [0], [0]]]))
    # A sigmoid would give both 1. The first patch has exp(20 - 21).
    assert heat.flatten().tolist() == pytest.approx([0.368, 1, 0, 0], abs=1e-3)


def test_the_stack_blends_by_the_trust_in_the_photo():
    stack = Stack(rooms=1, objects=1)
    stack.prior += 1
    stack.set_weights(["photo", "depth"], ["prior", "photo"], torch.tensor([[1.0, 1], [1, 2]]))
    stack.set_weights(["depth"], ["prior", "depth"], torch.ones(2, 2))
    logits = {"photo": torch.tensor([[5.0, 5]]), "depth": torch.tensor([[-3.0, -3]])}

    blended = stack(stack.sources(logits), photo=torch.tensor([0.25]), depth=torch.ones(1))
    # With the photo, the room has 1 + 4 and the object 1 + 2 * 4. Without it, both have -3. The
    # blend is a quarter of the first, and three quarters of the second.
    assert blended.tolist() == [[-1, 0]]


def test_a_photo_like_a_name_speaks_for_that_label(trained):
    folder, _ = trained("robot2014")
    module = firstrun.load(folder)
    module.names.fill(vectors=torch.eye(2), mean=torch.tensor([0.1, 0.3]), spread=0.5)
    [logits] = module.name_logits(torch.tensor([[4.0, 3, 9]]))["names"]
    # Only the first two features count, so the cosines are 0.8 and 0.6.
    assert logits.tolist() == pytest.approx([(0.8 - 0.1) / 0.5, (0.6 - 0.3) / 0.5])


def test_the_decisions_on_paper():
    rooms = np.array([[0.3, 0.36, 0.34], [1 / 3, 1 / 3, 1 / 3]])
    objects = np.array([[0.17, 0.16], [1 / 6, 0.9]])
    first, second = decision.decide(rooms, objects, Labels(["a", "b", "c"], ["x", "y"]))
    assert first.room == "b"
    assert first.objects == {"x"}
    assert second.room is None
    assert second.objects == {"y"}


def test_an_object_lies_in_the_hottest_cell():
    # A wall at 2 m, on which each point's x is its column and its y its row.
    x, y = np.meshgrid(np.arange(8.0), np.arange(4.0))
    points = np.dstack([x, y, np.full((4, 8), 2.0)])

    top_right = np.array([[0, 0.9], [0.1, 0]])  # It has the columns 4 to 7, and the rows 0 and 1.
    assert decision.locate(top_right, (640, 480), points) == ([480, 120], [5.5, 0.5, 2])

    bottom_left = np.array([[0, 0], [0.1, 0]])
    assert decision.locate(bottom_left, (640, 480), points * np.nan) == ([160, 360], None)


def test_depth_takes_over_in_the_dark(demo, trained, tmp_path):
    data = demo("robot2014")
    usual_model, _ = trained("robot2014")
    models = {"both": usual_model, "photo": tmp_path / "photo", "depth": tmp_path / "depth"}

    scores = {}
    for inputs, model in models.items():
        firstrun.train("robot2014", data.train, model, "smoke", inputs=inputs)
        [run] = firstrun.predict(
            "robot2014", data.test, tmp_path / "runs", model, degrade="dark:0.002"
        )
        scores[inputs] = firstrun.score("robot2014", run, data.truth).score
    assert scores["both"] >= 0.9 * scores["depth"]
    assert scores["photo"] < 0.9 * scores["depth"]


def first_item(folder, flip_probability):
    transform = v2.Compose([v2.RandomHorizontalFlip(flip_probability), v2.ToImage()])
    return RoomDataset(folder, transform, depth_size=16, points=True)[0]


def test_a_flip_moves_photo_depth_and_points_together(demo):
    straight = first_item(demo("robot2014").train, flip_probability=0)
    flipped = first_item(demo("robot2014").train, flip_probability=1)
    assert torch.equal(flipped["image"], straight["image"].flip(2))
    assert torch.equal(flipped["depth"], straight["depth"].flip(2))
    assert not torch.equal(flipped["depth"], straight["depth"])

    mirror_x = torch.tensor([-1, 1, 1])[:, None, None]
    assert torch.equal(flipped["points"], straight["points"].flip(2) * mirror_x)


def test_a_transform_that_would_leave_the_depth_behind_is_refused(demo):
    photo_only = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
    with pytest.raises(firstrun.InputError, match="moves the photo without the depth"):
        RoomDataset(demo("robot2014").train, photo_only)


def test_65535_marks_a_hole(tmp_path):
    depth = np.full((16, 16), 2000, np.uint16)
    depth[:8] = 65535
    Image.fromarray(depth).save(tmp_path / "a.png")
    millimetres = DepthDecoder(16).decode(tmp_path / "a.png")
    assert np.unique(millimetres).tolist() == [0, 2000]


def test_identify_draws_a_heat_map_for_each_claimed_object(demo, trained, tmp_path, cli):
    data = demo("robot2014")
    width = 80  # Of the demo's photos.
    height = 60
    model, [run] = trained("robot2014")
    answers = firstrun.read_run("robot2014", run)
    number = next(number for number, answer in answers.items() if answer.objects)
    photo = data.test / f"testVisual/visual_{number}.png"
    depth = data.test / f"testDepth/depth_{number}.pcd"

    claimed = []
    for answer in firstrun.identify(model, [photo, depth]):
        if answer["kind"] == "object" and answer["probability"] > 1 / 6:
            claimed.append(answer)
    assert claimed
    for answer in claimed:
        x, y = answer["pixel"]
        assert 0 <= x < width
        assert 0 <= y < height

    status, _, _ = cli("identify", model, photo, depth, "--picture", tmp_path / "maps.png")
    assert status == 0
    # The photo and the heat maps are laid out in rows of three.
    columns = min(3, len(claimed) + 1)
    rows = len(claimed) // 3 + 1
    assert Image.open(tmp_path / "maps.png").size == (width * columns, height * rows)
