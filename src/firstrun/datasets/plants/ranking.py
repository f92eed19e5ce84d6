"""Each query's ranked species, as the runs of 2011 and 2014 hold them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.errors import FileError, InputError
from firstrun.io.terminal import warn

MAX_RANK = 2**31 - 1  # The largest int32. A higher rank is cut to it.


@dataclass(frozen=True)
class Ranking:
    """A run's lines as parallel arrays, since a full run has millions.

    Attributes:
        query: (lines,) positions in `query_names`.
        species: (lines,) positions in `species_names`.
        rank: (lines,), from 1.
        line: (lines,) line numbers in the file, for messages; zeros if there is no file.
    """

    query_names: list[str]
    species_names: list[str]
    query: np.ndarray
    species: np.ndarray
    rank: np.ndarray
    line: np.ndarray

    @classmethod
    def of(cls, lists: Mapping[str, Sequence[str]]) -> "Ranking":
        """Make a ranking from each query's species, best first."""
        answers = {}
        for query, listed in lists.items():
            if len(listed):
                answers[str(query)] = [str(name) for name in listed]
        if not answers or any(len(set(names)) < len(names) for names in answers.values()):
            raise InputError("a plant run must list some species for a query, and none twice")

        lengths = [len(names) for names in answers.values()]
        all_names = [name for names in answers.values() for name in names]
        species_names, species = np.unique(all_names, return_inverse=True)
        ranks = np.concatenate([np.arange(1, length + 1) for length in lengths])
        return cls(
            query_names=list(answers),
            species_names=species_names.tolist(),
            query=np.repeat(np.arange(len(answers)), lengths),
            species=species,
            rank=ranks,
            line=np.zeros_like(ranks),
        )

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[str, str, int, int]]) -> "Ranking":
        """Make a ranking from rows of a query, a species, a rank and a line number."""
        queries, species, ranks, lines = zip(*rows, strict=True)
        query_names, query_codes = np.unique(queries, return_inverse=True)
        species_names, species_codes = np.unique(species, return_inverse=True)
        return cls(
            query_names=query_names.tolist(),
            species_names=species_names.tolist(),
            query=query_codes,
            species=species_codes,
            rank=np.minimum(ranks, MAX_RANK),
            line=np.array(lines),
        )

    def lists(self) -> dict[str, list[str]]:
        """Return each query's species, best first."""
        order = np.lexsort((self.rank, self.query))  # By query, and then by rank.
        query_starts = np.flatnonzero(np.diff(self.query[order])) + 1
        codes_by_query = np.split(self.species[order], query_starts)
        lists = {}
        for query, codes in zip(self.query_names, codes_by_query, strict=True):
            lists[query] = [self.species_names[code] for code in codes]
        return lists

    def repeats(self, column: np.ndarray) -> np.ndarray:
        """Return the rows whose query has had the same value in `column` before."""
        # One int64 holds the query in its upper half, and the value in its lower half.
        pairs = (self.query.astype(np.int64) << 32) | column
        if np.diff(np.sort(pairs)).all():
            return np.empty(0, int)  # The usual case is spared the slower argsort.
        order = np.argsort(pairs, kind="stable")
        equals_previous = np.diff(pairs[order]) == 0
        return np.sort(order[1:][equals_previous])

    def repeat_faults(self) -> Iterator[tuple[np.ndarray, str]]:
        """Yield the rows that repeat a species, then those that repeat a rank, with the cause."""
        yield self.repeats(self.species), "has this class twice; keep one line"
        yield self.repeats(self.rank), "has this rank twice; ranks allow no tie"

    def gaps(self) -> np.ndarray:
        """Return a row of each query whose ranks skip a number.

        It is the query's first row whose rank is above the query's number of lines.
        """
        line_counts = np.bincount(self.query)
        rows = np.flatnonzero(self.rank > line_counts[self.query])
        _, firsts = np.unique(self.query[rows], return_index=True)
        return rows[firsts]


def check_order(path: Path, ranking: Ranking) -> None:
    """Refuse a query that has a species or a rank twice, and warn if ranks skip a number."""
    for rows, cause in ranking.repeat_faults():
        if len(rows):
            query = ranking.query_names[ranking.query[rows[0]]]
            raise FileError(path, f"query {query} {cause}", int(ranking.line[rows[0]]))
    gaps = ranking.gaps()
    if len(gaps):
        line = ranking.line[gaps[0]]
        warn(f"{path}, line {line}: ranks skip a number; they are scored as written")
