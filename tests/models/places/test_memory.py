import numpy as np
import pytest
import torch

from firstrun.models.places import decision as places
from firstrun.models.places.memory import NO_MATCH, Memory, leave_one_room_out


def memory_of(rooms, levels, regions=None, labels=None):
    memory = Memory(rooms)
    memory.fill(
        centre=torch.zeros(4), regions=regions if labels else 0, rooms=labels or 0, levels=levels
    )
    return memory


def test_each_region_finds_its_match_in_any_frame_of_a_room_that_is_not_hidden():
    memory = memory_of(2, 0, torch.eye(4)[torch.tensor([[0, 1], [2, 2], [3, 0]])], [0, 0, 1])
    frames, hidden = (
        torch.eye(4)[[2, 0]].flatten().expand(2, 8),
        torch.tensor([[0, 0, 0], [0, 1, 1]]).bool(),
    )
    assert memory(frames, hidden).tolist() == [[1, 0.5], [0.5, NO_MATCH]]


def test_a_known_room_survives_a_fall_of_every_likeness():
    levels = leave_one_room_out(0.4 + 0.4 * torch.eye(3), torch.arange(3))
    assert levels.tolist() == pytest.approx((0.2, 0.4))
    logits = memory_of(3, levels).logits(
        torch.tensor([[0.5, 0.2, 0.2], [0.5, 0.48, 0.47]]), 0.24, 0.2
    )
    assert places.decide(np.vstack([logits.softmax(1), np.full(4, 0.25)]), "ABC") == [
        "A",
        "UK",
        None,
    ]


def test_the_logits_on_paper():
    """The margin is 0.8 - 0.5 * 0.3 = 0.65, so the familiarity is (0.65 - 0.25) / 0.5 = 0.8."""
    logits = memory_of(3, [0.25, 0.5]).logits(torch.tensor([[0.8, 0.4, 0.2]]), 0.24, 0.5)
    assert logits[0].tolist() == pytest.approx(
        [0, -16, -24, 20 * (0.24 - 0.8) + np.log(4)], abs=1e-4
    )
