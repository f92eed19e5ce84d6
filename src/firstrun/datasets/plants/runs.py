"""PlantCLEF runs: `query;ClassId;rank;score`, where a query is an ObservationId or N.jpg. The rank decides."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from firstrun.cache.workers import mapped, worker_count
from firstrun.datasets.plants.records import Photo, observations, read_folder, training_beside
from firstrun.errors import Fault, FileError, InputError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import MB
from firstrun.io.tables import DelimitedFile, as_number, as_whole
from firstrun.io.terminal import warn

FORM = "query;ClassId;rank;score"
_MANY_LINES = 3_000_000  # Fewer take less time than processes take to start.
MAX_LINES, MAX_BYTES = 500, 1024 * MB
SWAPPED = "the rank and score columns are swapped, as in later editions; 2014 wants query;ClassId;rank;score"
_PHOTO_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|hei[cf]|hif|avif|webp|bmp|tiff?|gif|ppm)$", re.IGNORECASE
)
_FILE_NAME = re.compile(r".+_run[1-4](_image)?\.run")


@dataclass(frozen=True)
class Ranking:
    """A run's lines as parallel arrays, since a full run has millions. `query` and `species` index the names."""

    query_names: list[str]
    species_names: list[str]
    query: np.ndarray
    species: np.ndarray
    rank: np.ndarray
    line: np.ndarray

    @classmethod
    def of(cls, lists: Mapping[str, Sequence[str]]) -> "Ranking":
        """Make a ranking from each query's species, best first."""
        lists = {str(query): list(map(str, names)) for query, names in lists.items() if len(names)}
        if not lists or any(len({*names}) < len(names) for names in lists.values()):
            raise InputError("a plant run must list some species for a query, and none twice")
        lengths = list(map(len, lists.values()))
        names, species = np.unique(
            [name for names in lists.values() for name in names], return_inverse=True
        )
        ranks = np.concatenate([np.arange(1, length + 1) for length in lengths])
        return cls(
            list(lists),
            names.tolist(),
            np.repeat(np.arange(len(lists)), lengths),
            species,
            ranks,
            0 * ranks,
        )

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[str, str, int, int]]) -> "Ranking":
        """Return the ranking for rows of a query, a species, a rank and a line number."""
        queries, species, ranks, lines = zip(*rows, strict=True)
        (query_names, query), (names, codes) = (
            np.unique(own, return_inverse=True) for own in (queries, species)
        )
        return cls(
            query_names.tolist(),
            names.tolist(),
            query,
            codes,
            np.minimum(ranks, 2**31 - 1),
            np.array(lines),
        )

    def lists(self) -> dict[str, list[str]]:
        """Return each query's species, best first."""
        order = np.lexsort((self.rank, self.query))
        parts = np.split(self.species[order], np.flatnonzero(np.diff(self.query[order])) + 1)
        return {
            q: [self.species_names[n] for n in part]
            for q, part in zip(self.query_names, parts, strict=True)
        }

    def repeats(self, column: np.ndarray) -> np.ndarray:
        """Return the rows whose query has had the same value in `column` before."""
        pairs = self.query.astype(np.int64) << 32 | column
        if np.diff(np.sort(pairs)).all():
            return np.empty(0, int)
        order = np.argsort(pairs, kind="stable")
        return np.sort(order[1:][np.diff(pairs[order]) == 0])

    def gaps(self) -> np.ndarray:
        """Return, for each query whose ranks skip a number, the row of its highest rank."""
        rows = np.flatnonzero(self.rank > np.bincount(self.query)[self.query])
        return rows[np.unique(self.query[rows], return_index=True)[1]]


def run_files(
    photos: Sequence[Photo],
    species: Sequence[str],
    by_photo: np.ndarray | None,
    fused: np.ndarray,
    top: int,
) -> dict[str, Iterator[str]]:
    """Return the text of the observation run; and of the image run, if each photo has an answer of its own."""
    files = {".run": text(list(observations(photos)), species, fused, top)}
    if by_photo is not None:
        files["_image.run"] = text([photo.name for photo in photos], species, by_photo, top)
    return files


def text(
    queries: Sequence[str],
    species: Sequence[str],
    probabilities: np.ndarray,
    top: int,
    mark: str = ";",
) -> Iterator[str]:
    """Yield a run's lines, with `mark` between the fields."""
    # Formatting 500 lines takes as long as all else that the leading process does for a photo, so workers do it.
    starts = range(0, len(queries), 256)
    tasks = ((queries[n : n + 256], species, probabilities[n : n + 256], top, mark) for n in starts)
    return mapped(
        _joined_lines, tasks, worker_count(0), len(queries) * min(top, len(species)) > _MANY_LINES
    )


def _joined_lines(
    queries: Sequence[str], species: Sequence[str], probabilities: np.ndarray, top: int, mark: str
) -> str:
    lines = []
    ranks = range(1, min(top, len(species)) + 1)
    # One format call a query is twice as fast as one a line.
    form = "".join(f"\0{mark}%s{mark}{rank}{mark}%.6g\n" for rank in ranks)
    names, values = np.array(species, object), [None] * (2 * len(ranks))
    for query, row in zip(queries, probabilities, strict=True):
        order = np.argsort(-row, kind="stable")[:top]
        values[::2], values[1::2] = names[order].tolist(), row[order].tolist()
        lines.append((form % tuple(values)).replace("\0", query))
    return "".join(lines)


def _coded(names: dict[str, int], column: list[str]) -> np.ndarray:
    return np.fromiter(map(names.__getitem__, column), np.int32, len(column))


def _stripped(names: dict[str, int], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
    merged: dict[str, int] = defaultdict(count().__next__)
    recoded = _coded(merged, [name.strip() for name in names])
    return list(merged), recoded[codes]


def _swapped(queries: Sequence[str], third: Sequence[str], fourth: Sequence[str]) -> bool:
    """Return whether the first query's ranks stand in the fourth column.

    Scores may be whole numbers too, but they fall.
    """

    def ranks(column: Sequence[str]) -> bool:
        own = [
            as_whole(text)
            for query, text in zip(queries, column, strict=True)
            if query == queries[0]
        ]
        return None not in map(as_whole, column) and any(
            {*own} == {*range(n, n + len(own))} for n in (0, 1)
        )

    return bool(third) and ranks(fourth) and not ranks(third)


def read_ranking(path: Path) -> Ranking:
    def is_data(row: list[str]) -> bool:
        return len(row) == 4 and as_number(row[2]) is not None and as_number(row[3]) is not None

    table = DelimitedFile(
        path,
        FORM,
        ";",
        is_data,
        limit=MAX_BYTES,
        names=("quer|obs|image", "class|species", "rank", "score|prob"),
    )
    names: list[dict[str, int]] = [defaultdict(count().__next__) for _ in range(3)]
    blocks: list[list[np.ndarray]] = []
    column = 2
    for lines, fields in table.columns(4):
        if not blocks and _swapped(fields[0], fields[2], fields[3]):
            warn(f"{path}: {SWAPPED}")
            column = 3
        numbers = (
            np.arange(lines.start, lines.stop, dtype=np.int32)
            if isinstance(lines, range)
            else np.array(lines)
        )
        blocks.append([*map(_coded, names, (fields[0], fields[1], fields[column])), numbers])
    query, species, rank, line = map(np.concatenate, zip(*blocks, strict=True))
    wholes = [as_whole(rank) for rank in names[2]]
    if None in wholes:
        row = int(np.argmax(rank == wholes.index(None)))
        table.whole(list(names[2])[rank[row]], "rank", int(line[row]), least=1)
    ranks = np.array([min(whole or 0, 2**31 - 2) for whole in wholes], np.int32)
    if not ranks.all():
        from_zero = ranks[rank] == 0
        if len(np.unique(query[from_zero])) < len(np.unique(query)):
            raise FileError(
                path,
                "some queries' ranks start at 0 and some do not; start all at 1",
                int(line[from_zero][0]),
            )
        warn(f"{path}: ranks start at 0, so 1 is added to each; the organisers want them from 1")
        ranks += 1
    (query_names, query), (species_names, species) = (
        _stripped(names[0], query),
        _stripped(names[1], species),
    )
    return refuse_repeats(
        path, Ranking(query_names, species_names, query, species, ranks[rank], line)
    )


def refuse_repeats(path: Path, ranking: Ranking) -> Ranking:
    """Return the ranking, unless a query has a species or a rank twice."""
    for rows, cause in _order_faults(ranking):
        if len(rows):
            query = ranking.query_names[ranking.query[rows[0]]]
            raise FileError(path, f"query {query} {cause}", int(ranking.line[rows[0]]))
    if len(rows := ranking.gaps()):
        warn(
            f"{path}, line {ranking.line[rows[0]]}: ranks skip a number; they are scored as written"
        )
    return ranking


def _order_faults(ranking: Ranking) -> Iterator[tuple[np.ndarray, str]]:
    yield ranking.repeats(ranking.species), "has this class twice; keep one line"
    yield ranking.repeats(ranking.rank), "has this rank twice; ranks allow no tie"


def read(path: Path) -> dict[str, list[str]]:
    return read_ranking(path).lists()


def is_image_run(queries: Sequence[str]) -> bool:
    return 2 * sum(bool(_PHOTO_NAME.search(query)) for query in queries) > len(queries)


def _training_species(data: Path, photos: list[Photo]) -> set[str]:
    if not (training := training_beside(data)):
        warn(f"no train/ beside {data}, so the class ids were not checked")
        return set()
    return {photo.species for photo in (*photos, *training) if photo.species}


def check(path: Path, data: Path | None = None) -> list[Fault]:
    from array import array

    checker = Checker(path, MAX_BYTES)
    if not _FILE_NAME.fullmatch(path.name):
        checker.fault(
            None, "the file name must be TEAM_runX.run or TEAM_runX_image.run, with X from 1 to 4"
        )
    queries: dict[str, int] = defaultdict(count().__next__)
    species: dict[str, int] = defaultdict(count().__next__)
    rows, swapped = array("i"), None
    for line, (query, name, rank, score) in checker.rows(";", FORM, (4,)):
        # A first line of `1;1` could be either way round.
        if swapped is None and rank.isdigit() != score.isdigit():
            swapped = score.isdigit() and as_number(rank) is not None
            if swapped:
                checker.fault(line, SWAPPED)
        rank, score = (score, rank) if swapped else (rank, score)
        checker.number(score, "score", line)
        if (position := checker.whole(rank, "rank", line)) is not None:
            rows.extend((queries[query], species[name], min(position, 2**31 - 1), line))
    if rows:
        ranking = Ranking(
            list(queries), list(species), *np.frombuffer(rows, np.int32).reshape(-1, 4).T
        )
        check_ranking(checker, ranking, data)
    return checker.faults


def check_ranking(checker: Checker, ranking: Ranking, data: Path | None, year: int = 2014) -> None:
    """Add the faults of a run's order, and those against the data."""
    too_long = np.flatnonzero(ranking.rank == MAX_LINES + 1), f"has more than {MAX_LINES} lines"
    for rows, cause in (
        *_order_faults(ranking),
        (ranking.gaps(), "has a gap in its ranks, which run from 1"),
        too_long,
    ):
        for row in rows:
            checker.fault(
                int(ranking.line[row]), f"query {ranking.query_names[ranking.query[row]]} {cause}"
            )
    by_image = is_image_run(ranking.query_names)
    if year == 2014 and by_image != checker.path.name.endswith("_image.run"):
        kind, ending = (
            ("photos", "_image.run") if by_image else ("observations", ".run, without _image")
        )
        checker.fault(None, f"the queries are {kind}, so the file name must end in {ending}")
    photos, faults = read_folder(data, year=year) if data else ([], [])
    checker.faults += [
        replace(fault, message=f"the run may lack its answer: {fault.message}") for fault in faults
    ]
    wanted = dict.fromkeys(
        filter(None, (photo.name if by_image else photo.observation for photo in photos))
    )
    classes = _training_species(data, photos) if data else set()
    for what, names, codes, known in (
        ("query", ranking.query_names, ranking.query, wanted),
        ("class", ranking.species_names, ranking.species, classes),
    ):
        for name, row in zip(names, np.unique(codes, return_index=True)[1], strict=True):
            if name != name.strip(' \t"'):
                checker.fault(
                    int(ranking.line[row]),
                    f"the {what} {quoted(name)} has spaces or quotes around it",
                )
            elif known and name not in known:
                checker.fault(int(ranking.line[row]), f"unknown {what} {quoted(name)}")
    checker.complete(set(ranking.query_names), wanted, "query")
