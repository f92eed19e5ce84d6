"""A lifelog's pictures for your own DataLoader or Trainer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Subset

from firstrun.datasets.lifelog import adlt_runs, lmrt_runs
from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.tags import Tags, read_tags
from firstrun.datasets.lifelog.topics import read_topics
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    PhotoDataset,
    Sample,
    Transform,
    photo_transform,
)
from firstrun.errors import InputError, abbreviated

_TRUTHS = {"adlt2018": adlt_runs.read, "lmrt2018": lmrt_runs.read_truth}


class LifelogDataset(PhotoDataset):
    """A collection's pictures, in time order. An item has `image`, `index`, and `minute`, counted from the first day.

    With `labels`, a CSV of `image id, concept`, it also has `label`: a confidence for each of `classes`.
    """

    def __init__(
        self,
        folder: PathLike | Collection,
        transform: Transform | None = None,
        labels: PathLike | Tags | None = None,
    ) -> None:
        self.collection = (
            folder if isinstance(folder, Collection) else read_collection(Path(folder))
        )
        super().__init__(self.collection.paths, transform or photo_transform())
        self.tags = (
            labels
            if labels is None or isinstance(labels, Tags)
            else read_tags(Path(labels), self.collection)
        )
        self.classes = self.tags.names if self.tags else []
        self._targets = dict(zip(*self.tags.targets(), strict=True)) if self.tags else {}

    def __getitem__(self, index: int) -> Sample:
        sample = super().__getitem__(index) | {"minute": int(self.collection.slots[index])}
        if self.tags:
            sample["label"] = self._targets.get(index, np.zeros(len(self.classes), np.float32))
        return sample


class LifelogDataModule(DataModule):
    """Trains on the pictures in `labels`, validates on `topics` with their `truth` for `task`, and predicts all.

    `classes` are the labels' concepts, or else the topics' names.
    """

    def __init__(
        self,
        data: PathLike,
        topics: PathLike | None = None,
        truth: PathLike | None = None,
        labels: PathLike | None = None,
        *,
        task: str = "lmrt2018",
        image_size: int = USUAL_SIZE,
        batch_size: int = 32,
        num_workers: int = 0,
        transform: Transform | None = None,
        eval_transform: Transform | None = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        if task not in _TRUTHS or (truth and not topics):
            raise InputError(f"task must be {' or '.join(_TRUTHS)}, and a truth needs its topics")
        self.task, self.collection = task, read_collection(Path(data))
        self.test_folder, self.options = Path(data), {"topics": topics and Path(topics)}
        self.topics = read_topics(Path(topics)) if topics else []
        self.truth: Mapping[int, Any] = _TRUTHS[task](Path(truth)) if truth else {}  # type: ignore[operator]
        if truth and (
            absent := [topic.number for topic in self.topics if topic.number not in self.truth]
        ):
            raise InputError(
                f"{truth} has no answer to topic {abbreviated(absent)}; is it the truth of task={task}?"
            )
        self.classes = [topic.name for topic in self.topics]
        self.test_set = LifelogDataset(
            self.collection, eval_transform or photo_transform(image_size)
        )
        self.val_set = self.test_set if truth else None
        if labels:
            tags = read_tags(Path(labels), self.collection)
            labelled = LifelogDataset(
                self.collection, transform or photo_transform(image_size, augment=True), tags
            )
            self.classes, self.train_set = (
                tags.names,
                Subset(labelled, np.unique(tags.picture).tolist()),
            )
