"""Write, read and check the runs of PlantCLEF 2014.

A line is `query;ClassId;rank;score`. A query is an ObservationId in an observation run, and N.jpg
in an image run. The rank decides the order; the score is only checked to be a number.

Reading forgives what can be understood, and warns of it. Checking lists all that breaks the format.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from firstrun.cache.workers import mapped, worker_count
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.ranking import MAX_RANK, Ranking, check_order
from firstrun.datasets.plants.records import observations, read_folder, training_beside
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import MB
from firstrun.io.tables import DelimitedFile, as_number, as_whole
from firstrun.io.terminal import warn

FORM = "query;ClassId;rank;score"
MAX_LINES = 500  # For one query.
MAX_BYTES = 1024 * MB
SWAPPED = f"the rank and score columns are swapped, as in later editions; 2014 wants {FORM}"

_MANY_LINES = 3_000_000  # Fewer take less time to format than processes take to start.
_QUERIES_PER_TASK = 256
# Patterns for the titles of the four columns, should a run have a header.
_COLUMN_TITLES = ("quer|obs|image", "class|species", "rank", "score|prob")
# The ending of a picture's file name.
_PHOTO_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|png|hei[cf]|hif|avif|webp|bmp|tiff?|gif|ppm)$", re.IGNORECASE
)
_FILE_NAME = re.compile(r".+_run[1-4](_image)?\.run")  # TEAM_runX.run or TEAM_runX_image.run.


def run_files(
    photos: Sequence[Photo],
    species: Sequence[str],
    by_photo: np.ndarray | None,
    fused: np.ndarray,
    top: int,
) -> dict[str, Iterator[str]]:
    """Return the text of the observation run and of the image run, by the file's ending.

    Args:
        by_photo: (photos, species) probabilities. With None, there is no image run.
        fused: (observations, species) probabilities.
        top: how many species each query lists.
    """
    files = {".run": text(list(observations(photos)), species, fused, top)}
    if by_photo is not None:
        files["_image.run"] = text([photo.name for photo in photos], species, by_photo, top)
    return files


def text(
    queries: Sequence[str],
    species: Sequence[str],
    probabilities: np.ndarray,
    top: int,
    separator: str = ";",
) -> Iterator[str]:
    """Yield a run's text in blocks of lines, from (queries, species) probabilities."""
    # Formatting 500 lines takes as long as all else that the leading process does for a photo,
    # so workers do it.
    starts = range(0, len(queries), _QUERIES_PER_TASK)
    blocks = (slice(start, start + _QUERIES_PER_TASK) for start in starts)
    tasks = ((queries[block], species, probabilities[block], top, separator) for block in blocks)
    line_count = len(queries) * min(top, len(species))
    return mapped(_format_lines, tasks, worker_count(0), line_count > _MANY_LINES)


def _format_lines(
    queries: Sequence[str],
    species: Sequence[str],
    probabilities: np.ndarray,
    top: int,
    separator: str,
) -> str:
    # One template holds all lines of a query, since one format call for them is twice as fast as
    # one for each line. In it, "\0" stands for the query.
    ranks = range(1, min(top, len(species)) + 1)
    template = "".join(f"\0{separator}%s{separator}{rank}{separator}%.6g\n" for rank in ranks)
    names = np.array(species, object)
    values = [None] * (2 * len(ranks))  # A species and its score, by turns.

    lines = []
    for query, row in zip(queries, probabilities, strict=True):
        order = np.argsort(-row, kind="stable")[:top]
        values[::2] = names[order].tolist()
        values[1::2] = row[order].tolist()
        lines.append((template % tuple(values)).replace("\0", query))
    return "".join(lines)


def _new_codebook() -> dict[str, int]:
    """Return a dict that gives each new text the next number, from 0, when it is looked up."""
    return defaultdict(count().__next__)


def _encode(codebook: dict[str, int], texts: list[str]) -> np.ndarray:
    """Return each text's number. No Python code runs for a text, as there may be millions."""
    return np.fromiter(map(codebook.__getitem__, texts), np.int32, len(texts))


def _strip_names(codebook: dict[str, int], codes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Merge the names that differ only in spaces at their ends. Return them, and the new codes."""
    stripped = _new_codebook()
    new_codes = _encode(stripped, [name.strip() for name in codebook])
    return list(stripped), new_codes[codes]


def _holds_ranks(column: Sequence[str], queries: Sequence[str]) -> bool:
    """Return whether a column has whole numbers, which for the first query count from 0 or 1."""
    if any(as_whole(cell) is None for cell in column):
        return False
    numbers = []
    for query, cell in zip(queries, column, strict=True):
        if query == queries[0]:
            numbers.append(as_whole(cell))
    return any(set(numbers) == set(range(start, start + len(numbers))) for start in (0, 1))


def _is_swapped(queries: Sequence[str], third: Sequence[str], fourth: Sequence[str]) -> bool:
    """Return whether the ranks stand in the fourth column. Scores may be whole numbers too."""
    return bool(third) and _holds_ranks(fourth, queries) and not _holds_ranks(third, queries)


def _is_data(row: list[str]) -> bool:
    return len(row) == 4 and as_number(row[2]) is not None and as_number(row[3]) is not None


def _parse_ranks(
    table: DelimitedFile, texts: list[str], codes: np.ndarray, query: np.ndarray, line: np.ndarray
) -> np.ndarray:
    """Return the rank, from 1, that each of the distinct `texts` stands for.

    Args:
        codes: (lines,) positions in `texts`.
        query: (lines,) codes of the queries.
        line: (lines,) line numbers.
    """
    numbers = [as_whole(rank) for rank in texts]
    if None in numbers:
        code = numbers.index(None)
        first_row = int(np.argmax(codes == code))
        table.whole(texts[code], "rank", int(line[first_row]), minimum=1)  # It raises the error.

    # The cap leaves room to add 1.
    ranks = np.array([min(number or 0, MAX_RANK - 1) for number in numbers], np.int32)
    if ranks.all():
        return ranks

    is_zero = ranks[codes] == 0
    if len(np.unique(query[is_zero])) < len(np.unique(query)):
        cause = "some queries' ranks start at 0 and some do not; start all at 1"
        raise FileError(table.path, cause, int(line[is_zero][0]))
    warn(f"{table.path}: ranks start at 0, so 1 is added to each; the organisers want them from 1")
    return ranks + 1


def read_ranking(path: Path) -> Ranking:
    """Read a run a block of lines at a time, holding each distinct text only once."""
    table = DelimitedFile(path, FORM, ";", _is_data, limit=MAX_BYTES, names=_COLUMN_TITLES)
    query_codebook = _new_codebook()
    species_codebook = _new_codebook()
    rank_codebook = _new_codebook()

    blocks: list[list[np.ndarray]] = []
    rank_column = 2
    for lines, columns in table.columns(4):
        if not blocks and _is_swapped(columns[0], columns[2], columns[3]):
            warn(f"{path}: {SWAPPED}")
            rank_column = 3
        if isinstance(lines, range):
            line_numbers = np.arange(lines.start, lines.stop, dtype=np.int32)
        else:
            line_numbers = np.array(lines)
        blocks.append(
            [
                _encode(query_codebook, columns[0]),
                _encode(species_codebook, columns[1]),
                _encode(rank_codebook, columns[rank_column]),
                line_numbers,
            ]
        )
    query, species, rank_codes, line = map(np.concatenate, zip(*blocks, strict=True))

    ranks = _parse_ranks(table, list(rank_codebook), rank_codes, query, line)
    query_names, query = _strip_names(query_codebook, query)
    species_names, species = _strip_names(species_codebook, species)
    ranking = Ranking(query_names, species_names, query, species, ranks[rank_codes], line)
    check_order(path, ranking)
    return ranking


def read(path: Path) -> dict[str, list[str]]:
    """Return each query's species, best first."""
    return read_ranking(path).lists()


def is_image_run(queries: Sequence[str]) -> bool:
    """Return whether most of the queries are names of pictures."""
    photo_count = sum(bool(_PHOTO_NAME.search(query)) for query in queries)
    return 2 * photo_count > len(queries)


def check(path: Path, data: Path | None = None) -> list[Fault]:
    """Return a run's faults. With `data`, its queries and classes are checked too."""
    checker = Checker(path, MAX_BYTES)
    if not _FILE_NAME.fullmatch(path.name):
        checker.fault(
            None, "the file name must be TEAM_runX.run or TEAM_runX_image.run, with X from 1 to 4"
        )

    query_codebook = _new_codebook()
    species_codebook = _new_codebook()
    rows = array("i")  # Four int32 for each line, which take far less memory than a tuple.
    is_swapped = None
    for line, (query, species, rank, score) in checker.rows(";", FORM, (4,)):
        # A line that ends in `1;1` could be either way round, so the first other one decides.
        if is_swapped is None and rank.isdigit() != score.isdigit():
            is_swapped = score.isdigit() and as_number(rank) is not None
            if is_swapped:
                checker.fault(line, SWAPPED)
        if is_swapped:
            rank, score = score, rank
        checker.number(score, "score", line)
        position = checker.whole(rank, "rank", line)
        if position is not None:
            position = min(position, MAX_RANK)
            rows.extend((query_codebook[query], species_codebook[species], position, line))

    if rows:
        columns = np.frombuffer(rows, np.int32).reshape(-1, 4).T
        ranking = Ranking(list(query_codebook), list(species_codebook), *columns)
        check_ranking(checker, ranking, data)
    return checker.faults


def check_ranking(checker: Checker, ranking: Ranking, data: Path | None, year: int = 2014) -> None:
    """Add to `checker` the faults of a run's order, and those against the data."""
    _check_ranks(checker, ranking)
    by_image = is_image_run(ranking.query_names)
    if year == 2014:
        _check_file_ending(checker, by_image)

    expected_queries: dict[str, None] = {}  # A set that keeps its order.
    known_species: set[str] = set()
    if data:
        photos, faults = read_folder(data, year=year)
        for fault in faults:
            message = f"the run may lack its answer: {fault.message}"
            checker.faults.append(replace(fault, message=message))
        for photo in photos:
            query = photo.name if by_image else photo.observation
            if query:
                expected_queries[query] = None
        known_species = _known_species(data, photos)

    query_lines = _first_lines(ranking.query_names, ranking.query, ranking.line)
    _check_names(checker, "query", query_lines, expected_queries)
    species_lines = _first_lines(ranking.species_names, ranking.species, ranking.line)
    _check_names(checker, "class", species_lines, known_species)
    checker.complete(set(ranking.query_names), expected_queries, "query")


def _check_ranks(checker: Checker, ranking: Ranking) -> None:
    faults = [
        *ranking.repeat_faults(),
        (ranking.gaps(), "has a gap in its ranks, which run from 1"),
        (np.flatnonzero(ranking.rank == MAX_LINES + 1), f"has more than {MAX_LINES} lines"),
    ]
    for rows, cause in faults:
        for row in rows:
            query = ranking.query_names[ranking.query[row]]
            checker.fault(int(ranking.line[row]), f"query {query} {cause}")


def _check_file_ending(checker: Checker, by_image: bool) -> None:
    is_named_image_run = checker.path.name.endswith("_image.run")
    if by_image and not is_named_image_run:
        checker.fault(None, "the queries are photos, so the file name must end in _image.run")
    if is_named_image_run and not by_image:
        checker.fault(
            None, "the queries are observations, so the file name must end in .run, without _image"
        )


def _known_species(data: Path, photos: list[Photo]) -> set[str]:
    """Return the species of the data and of train/ beside it; or none, if there is no train/."""
    training_photos = training_beside(data)
    if not training_photos:
        warn(f"no train/ beside {data}, so the class ids were not checked")
        return set()
    return {photo.species for photo in (*photos, *training_photos) if photo.species}


def _first_lines(names: Sequence[str], codes: np.ndarray, lines: np.ndarray) -> dict[str, int]:
    """Return the number of the line on which each name first stands."""
    _, first_rows = np.unique(codes, return_index=True)
    return dict(zip(names, lines[first_rows].tolist(), strict=True))


def _check_names(
    checker: Checker, kind: str, first_lines: dict[str, int], known: Collection[str]
) -> None:
    """Check the names of the queries or of the classes. An empty `known` allows any name."""
    for name, line in first_lines.items():
        if name != name.strip(' \t"'):
            checker.fault(line, f"the {kind} {quoted(name)} has spaces or quotes around it")
        elif known and name not in known:
            checker.fault(line, f"unknown {kind} {quoted(name)}")
