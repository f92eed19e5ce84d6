"""The memory of regions, and the logits that follow from its likenesses, worked out on paper."""

import numpy as np
import pytest
import torch

from firstrun.models.places.decision import decide
from firstrun.models.places.memory import NO_MATCH, Memory
from firstrun.models.places.model import open_set_logits
from firstrun.models.places.train import leave_one_room_out


def test_each_region_finds_its_match_in_any_frame_of_a_room_that_is_not_hidden():
    # A frame has two regions. Each shows one of four things, which are nothing alike.
    things = torch.eye(4)
    remembered = things[torch.tensor([[0, 1], [2, 2], [3, 0]])]
    memory = Memory(room_count=2)
    memory.fill(centre=torch.zeros(4), regions=remembered, rooms=[0, 0, 1], levels=0)

    same_frame_twice = things[[2, 0]].flatten().expand(2, 8)
    hidden = torch.tensor([[False, False, False], [False, True, True]])
    all_visible, two_hidden = memory(same_frame_twice, hidden).tolist()
    assert all_visible == [1, 0.5]  # Room 0 has both things, in different frames; room 1 has one.
    assert two_hidden == [0.5, NO_MATCH]  # Room 0 is left with one thing, and room 1 with no frame.


def test_a_known_room_survives_a_fall_of_every_likeness():
    # In training, each frame has 0.8 with its own room and 0.4 with the others. So its margin is
    # 0.8 - 0.5 * 0.4 = 0.6, and without its own room 0.4 - 0.5 * 0.4 = 0.2.
    levels = leave_one_room_out(0.4 + 0.4 * torch.eye(3), torch.arange(3))
    assert levels.tolist() == pytest.approx((0.2, 0.6 - 0.2))

    one_stands_out = [0.5, 0.2, 0.2]
    none_stands_out = [0.5, 0.48, 0.47]
    likeness = torch.tensor([one_stands_out, none_stands_out])
    logits = open_set_logits(likeness, levels, boundary=0.24, unknown_share=0.2)
    unreadable = np.full(4, 0.25)
    probabilities = np.vstack([logits.softmax(dim=1), unreadable])
    assert decide(probabilities, "ABC") == ["A", "UK", None]


def test_the_logits_on_paper():
    likeness = torch.tensor([[0.8, 0.4, 0.2]])
    levels = torch.tensor([0.25, 0.5])
    [logits] = open_set_logits(likeness, levels, boundary=0.24, unknown_share=0.5)

    # A room's logit is 20 * (its likeness - 0.8) / 0.5.
    rooms = [0, -16, -24]
    # The margin is 0.8 - 0.5 * 0.3 = 0.65, so the familiarity is (0.65 - 0.25) / 0.5 = 0.8. A share
    # of 0.5 has four times the odds of the usual 0.2.
    unknown = 20 * (0.24 - 0.8) + np.log(4)
    assert logits.tolist() == pytest.approx([*rooms, unknown], abs=1e-4)
