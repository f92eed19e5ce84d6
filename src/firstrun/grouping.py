"""Values, collected by key."""

from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Return each key's values, in their order."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def positions(keys: Iterable[K]) -> dict[K, list[int]]:
    """Return the positions at which each key stands."""
    return grouped((key, position) for position, key in enumerate(keys))
