"""What a lifelog command is given, read and checked before the long work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstrun.cache import digest_of, file_digest
from firstrun.cache.sources import Sources, check_or_raise
from firstrun.config import Settings
from firstrun.datasets.lifelog import adlt_runs, lmrt_runs
from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.tags import Tags, read_tags
from firstrun.datasets.lifelog.topics import Topic, read_topics
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.terminal import note, warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.lifelog.log import Log
from firstrun.models.lifelog.search import method_of, wording_of
from firstrun.models.lifelog.settings import LifelogSettings, Method, RetrievalSettings

CONCEPTS = "concepts.csv"


@dataclass(frozen=True)
class Lifelog:
    """A command's checked inputs. `given` are the concepts of --concepts. Only training has `labels` and a `truth`."""

    collection: Collection
    sources: Sources
    topics: Sequence[Topic]
    given: Tags | None
    labels: Tags | None = None
    truth: Mapping[int, Any] = field(default_factory=dict)
    judged: Mapping[int, Mapping[int, bool]] = field(default_factory=dict)  # By --feedback.


def read_concepts(collection: Collection, named: Path | None) -> Tags | None:
    """Read the concepts of --concepts, or else those of a concepts.csv beside the collection's metadata."""
    own = collection.metadata.with_name(CONCEPTS) if collection.metadata.is_file() else None
    path = named or (own if own and own.is_file() else None)
    return read_tags(path, collection) if path else None


def checked_pictures(collection: Collection, given: Tags | None, settings: Settings) -> Sources:
    """Check the pictures' files. A collection that has none at all is answered from its log."""
    if (collection.has_log or given) and not collection.has_pictures:
        note("The collection has no picture files, so it is answered from its log.")
        return Sources(collection.paths, [None] * len(collection.paths))
    return check_or_raise(collection.paths, PhotoDecoder, settings)


def log_topics(collection: Collection, topics: Sequence[Topic], method: Method) -> None:
    """Tell the user how each topic is understood."""
    observed = Log(collection).observed
    for topic in topics:
        note(
            f"Topic {topic.number}, {topic.name}\n  when: {topic.span}\n  what: {wording_of(topic, method)}"
        )
        if not (collection.allowed(topic).ravel() & observed).any():
            warn(
                f"topic {topic.number}: the collection has no picture in this span, or at these places"
            )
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
    """Return the checked data, and the fingerprints by which a folder may know it: with the metadata, or without."""
    if bool(topics) != bool(truth) or not (topics or labels):
        raise InputError(
            "train on --topics FILE with --truth FILE, on --labels FILE, or both; `predict` needs neither"
        )
    asked = read_topics(topics) if topics else []
    read_truth = lmrt_runs.read_truth if isinstance(settings, RetrievalSettings) else adlt_runs.read
    answers: Mapping[int, Any] = read_truth(truth) if truth else {}
    if truth and (absent := [topic.number for topic in asked if topic.number not in answers]):
        raise FileError(
            truth,
            f"has no answer to topic {abbreviated(absent)}; name the truth that goes with {topics}",
        )
    collection = read_collection(data, settings.limit)
    given, labelled = (
        read_concepts(collection, concepts),
        read_tags(labels, collection) if labels else None,
    )
    log_topics(collection, asked, method_of(settings))
    sources = checked_pictures(collection, given, settings)
    files = digest_of(
        sources.fingerprint,
        [path and file_digest(path) for path in (topics, truth, labels, concepts)],
    )
    fingerprints = [digest_of(files, collection.fingerprint), files]
    return Lifelog(collection, sources, asked, given, labelled, answers), fingerprints
