"""Stand-ins for the test: frames judged by a memory that lacks them, and by one that lacks their whole room."""

from dataclasses import dataclass

import numpy as np

from firstrun.models.robot2009.memory import likeness, remember

STRETCH = 0.04  # Of a sequence: long enough that some views are missing from the memory, as on a second drive.


@dataclass(frozen=True)
class Rehearsal:
    """`seen` and `unseen` are the likenesses of the same frames, with and without their own room in the memory."""

    rooms: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray

    def without(self, room: int) -> tuple[np.ndarray, np.ndarray]:
        """Likenesses and labels for a drive on which this room is the unknown one."""
        inside = self.rooms == room
        found = np.where(inside[:, None, None], self.unseen, self.seen)
        found[:, room] = np.nan
        return found, np.where(inside, found.shape[1], self.rooms)


def folds_of(sequence: np.ndarray, count: int) -> np.ndarray:
    """Whole sequences if there are several; otherwise short stretches, in turn."""
    if sequence.max() > 0:
        return sequence % count
    return np.arange(len(sequence)) // max(1, round(STRETCH * len(sequence))) % count


def rehearse(copies: np.ndarray, rooms: np.ndarray, count: int, held: np.ndarray) -> Rehearsal:
    """`copies` is (lightings, frames, regions, values). `held` is the fold that judges each frame, or -1.

    If some frames are never held out they alone are remembered, and the others are a validation drive as filmed.
    Otherwise frames are judged under the last lighting, by a memory of the other folds.
    """
    named = bool((held < 0).any())
    queries, judged = copies[0 if named else -1], held >= 0
    found = np.full((2, len(rooms), count, 2), np.nan, np.float32)

    def judge(kind: int, rows: np.ndarray, kept: np.ndarray) -> None:
        if rows.any() and kept.any():
            memory = remember(np.concatenate(copies[:, kept]), np.tile(rooms[kept], len(copies)))
            found[kind, rows] = likeness(memory, queries[rows], count)

    for fold in np.unique(held[judged]):
        judge(0, held == fold, held != fold)
    for room in range(count):
        judge(1, judged & (rooms == room), (rooms != room) & (~judged if named else judged))
    return Rehearsal(rooms[judged], *found[:, judged])
