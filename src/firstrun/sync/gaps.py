"""Pauses and dropped samples: from the steps of links to each recording's gaps, and to links in unbroken time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from firstrun.sync.matching import Gap, Link

_SAME_PLACE = 2.5  # Seconds. A gap is located only to within a window or two.


def _runs_through(link: Link, gap: Gap) -> bool:
    """Return whether the link holds on both sides of this place, with no step there."""
    spans = dict(zip((link.first, link.second), link.spans, strict=False))
    start, stop = spans.get(gap.file, (0, 0))
    sees_it = any(own.file == gap.file and abs(own.at - gap.at) <= _SAME_PLACE for own in link.gaps)
    return start + _SAME_PLACE < gap.at < stop - _SAME_PLACE and not sees_it


def refuted(links: Sequence[Link]) -> set[Link]:
    """Return the links with a gap where a surer one has none: they strung repeats together. Give the surest first."""
    false: set[Link] = set()
    for n, link in enumerate(links):
        if any(_runs_through(surer, gap) and surer not in false for gap in link.gaps for surer in links[:n]):
            false.add(link)
    return false


def gaps_of(links: Iterable[Link]) -> dict[int, list[Gap]]:
    """Return each file's gaps, in order.

    Give the surest links first: where two see a gap in one place, the first counts.
    """
    gaps: dict[int, list[Gap]] = defaultdict(list)
    for link in links:
        known = {file: list(gaps[file]) for file in (link.first, link.second)}
        for gap in link.gaps:
            if all(abs(gap.at - other.at) > _SAME_PLACE for other in known[gap.file]):
                gaps[gap.file].append(gap)
    return {file: sorted(own) for file, own in gaps.items() if own}


def gapless(link: Link, gaps: Mapping[int, Sequence[Gap]]) -> Link:
    """Return the link as if both files had been filled with silence at their gaps, so that its lag is that of their
    starts.
    """

    def lost_before(file: int, time: float) -> float:
        return sum(gap.seconds for gap in gaps.get(file, ()) if gap.at < time)

    in_first = lost_before(link.first, link.middle)
    in_second = lost_before(link.second, (link.middle - link.lag) * (1 + link.drift))
    return replace(link, lag=link.lag + in_first - in_second / (1 + link.drift), middle=link.middle + in_first)


def described(gaps: Sequence[Gap]) -> list[str]:
    return [f"{gap.seconds:.3f} s at {gap.at:.1f} s" for gap in gaps]
