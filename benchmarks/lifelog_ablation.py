"""What each part of the lifelog method gains: python benchmarks/lifelog_ablation.py DATA [BACKBONE]

DATA holds the practice sets `wearable` and `lifelog2018`. With another backbone, only `wearable` is scored.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.lifelog.adlt_runs import read as read_adlt
from firstrun.datasets.lifelog.lmrt_runs import read_truth as read_lmrt
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.topics import read_topics
from firstrun.io.terminal import table
from firstrun.media.photos import PhotoDecoder
from firstrun.models.lifelog import adlt, lmrt
from firstrun.models.lifelog.evidence import rival_prompts
from firstrun.models.lifelog.pictures import embedded
from firstrun.models.lifelog.search import Search, wording_of
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method

TASKS = {"lmrt": (read_lmrt, lmrt.score_topic), "adlt": (read_adlt, adlt.score_topic)}
WITHOUT = {
    "title and narrative": {"whole_topic": False},
    "exclusions": {"exclusion": 0},
    "feedback": {"feedback": 0},
    "context in time": {"context": 0, "switch": 1},
    "the penalty near a listed picture": {"crowding": 0},
    "the bonus for a new episode": {"new_episode": 0},
    "everyday rivals": {"everyday_rivals": False},
}


def searched(folder: Path, task: str, settings: LifelogSettings) -> Search:
    collection = read_collection(folder)
    with embedded(collection, check_or_raise(collection.paths, PhotoDecoder, settings), settings, None) as pictures:
        evidence = pictures.evidence(None, None, rival_prompts(Method()))
    return Search(collection, evidence, read_topics(folder / f"test/{task}_topics.xml"))


def scored(search: Search, folder: Path, task: str, method: Method) -> float:
    read, score_topic = TASKS[task]
    truth = read(folder / f"test/{task}_gt.txt")
    return fmean(score_topic(search, topic, method, truth[topic.number]) for topic in search.topics)


def relevant(search: Search, folder: Path) -> list[list[bool]]:
    truth = read_lmrt(folder / "test/lmrt_gt.txt")
    return [[image.lower() in truth[topic.number] for image in search.collection.ids] for topic in search.topics]


def mean_precision(search: Search, folder: Path, method: Method) -> float:
    chances = [search.evidence.probabilities(wording_of(topic, method), method) for topic in search.topics]
    return fmean(map(average_precision_score, relevant(search, folder), chances))


def calibration(search: Search, folder: Path) -> list[float]:
    """The constants of `CALIBRATION`."""
    cues, method = [], Method()
    for wording in (wording_of(topic, method) for topic in search.topics):
        logits = search.evidence.logits(wording, method)
        cues.append(np.column_stack([search.evidence.relevance(wording, method), logits[:, 0] - logits[:, 1:].max(1)]))
    fitted = LogisticRegression().fit(np.vstack(cues), np.ravel(relevant(search, folder)))
    return np.round([*fitted.intercept_, *fitted.coef_[0]], 2).tolist()


if __name__ == "__main__":
    data, backbone = Path(sys.argv[1]), sys.argv[2:]
    settings = LifelogSettings(backbone=next(iter(backbone), "hf:google/siglip-base-patch16-224"))
    columns = [("wearable", "lmrt"), ("lifelog2018", "lmrt"), ("lifelog2018", "adlt")][: 1 if backbone else 3]
    cases = [(searched(data / name, task, settings), data / name, task) for name, task in columns]
    methods = {"plain": PLAIN, "default": Method()}
    methods |= {f"without {part}": replace(Method(), **values) for part, values in WITHOUT.items()}
    rows = [
        [name, mean_precision(*cases[0][:2], method), *(scored(*case, method) for case in cases)]
        for name, method in methods.items()
    ]
    print(table(["method", "wearable mAP", *map(" ".join, columns)], rows))
    print("calibration:", calibration(*cases[0][:2]))
