"""What a lifelog command is given, read and checked before the long work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstrun.cache import digest_of, file_digest
from firstrun.cache.sources import Sources, check_or_raise
from firstrun.datasets.lifelog import adlt_runs, lmrt_runs
from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.tags import Tags, read_tags
from firstrun.datasets.lifelog.topics import Topic, read_topics
from firstrun.errors import FileError, InputError, some
from firstrun.io.terminal import note, warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.lifelog.search import method_of, wording_of
from firstrun.models.lifelog.settings import LifelogSettings, Method, RetrievalSettings


@dataclass(frozen=True)
class Lifelog:
    """`given` are the concepts of --concepts. Only training has `labels` and a `truth`."""

    collection: Collection
    sources: Sources
    topics: Sequence[Topic]
    given: Tags | None
    labels: Tags | None = None
    truth: Mapping[int, Any] = field(default_factory=dict)


def announce(collection: Collection, topics: Sequence[Topic], method: Method) -> None:
    """Tells how each topic is understood."""
    for topic in topics:
        note(f"Topic {topic.number}, {topic.name}\n  when: {topic.span}\n  what: {wording_of(topic, method)}")
        if not collection.allowed(topic).ravel()[collection.slots].any():
            warn(f"topic {topic.number}: the collection has no picture in this span, or at these places")
        if not method.whole_topic and (topic.prompts or topic.exclude):
            warn(f"topic {topic.number}: `prompts` and `exclude` do nothing with method=plain")


def read_training(
    data: Path,
    settings: LifelogSettings,
    topics: Path | None = None,
    truth: Path | None = None,
    labels: Path | None = None,
    concepts: Path | None = None,
) -> tuple[Lifelog, list[str]]:
    """With the fingerprints by which a model folder may know the data: with the metadata, or of the files alone."""
    if bool(topics) != bool(truth) or not (topics or labels):
        raise InputError(
            "train on --topics FILE with --truth FILE, on --labels FILE, or on both; `predict` needs neither"
        )
    asked = read_topics(topics) if topics else []
    read_truth = lmrt_runs.read_truth if isinstance(settings, RetrievalSettings) else adlt_runs.read
    answers: Mapping[int, Any] = read_truth(truth) if truth else {}
    if truth and (absent := [topic.number for topic in asked if topic.number not in answers]):
        raise FileError(truth, f"has no answer to topic {some(absent)}; name the truth that goes with {topics}")
    collection = read_collection(data, settings.limit)
    given, labelled = (read_tags(path, collection.ids) if path else None for path in (concepts, labels))
    announce(collection, asked, method_of(settings))
    sources = check_or_raise(collection.paths, PhotoDecoder, settings)
    files = digest_of(sources.fingerprint, [path and file_digest(path) for path in (topics, truth, labels, concepts)])
    return Lifelog(collection, sources, asked, given, labelled, answers), [
        digest_of(files, collection.fingerprint),
        files,
    ]
