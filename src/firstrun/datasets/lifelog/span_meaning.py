"""From clauses to the dates, weekdays and minutes that they mean together.

Each function raises ValueError, with a cause for the user, if its clauses are impossible or
ambiguous.
"""

import re
from calendar import monthrange
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product

from firstrun.datasets.lifelog.span_clauses import Clause
from firstrun.datasets.lifelog.spans import (
    FIRST_DAY,
    LAST_DAY,
    MINUTES,
    WEEKDAYS,
    WHOLE_YEAR,
    Dates,
    Day,
    Span,
    shifted,
    window,
)
from firstrun.datasets.lifelog.time_words import PARTS, days_of, part_of, readings_of, weekdays_of

# Without years, a range may run over New Year, as "20 Dec to 5 Jan" does. One that goes back by
# fewer months than this is taken for a mistake.
_MIN_MONTHS_BACK = 6
_YEARS = range(1900, 2101)  # Those that an open range, such as "since 2019", is taken to hold.


def span_of(clauses: Sequence[Clause]) -> Span:
    """Return the span that the clauses mean."""
    _check_combination(clauses)
    dates = [clause for clause in clauses if clause.axis == "date"]
    weekdays = [clause for clause in clauses if clause.axis == "weekday"]
    hours = [clause for clause in clauses if clause.axis == "hours"]
    try:
        return Span.of(
            _within_years(dates), _weekdays(weekdays), _minutes(hours), _day_start(hours)
        )
    except OverflowError:
        raise ValueError("it lies beyond the calendar") from None


def _check_combination(clauses: Sequence[Clause]) -> None:
    """Refuse what no Span can hold, since its hours are the same on all of its days."""
    wanted = [clause for clause in clauses if not clause.negated]
    axes = ["hours" if clause.axis == "hours" else "days" for clause in wanted]
    turns = [axis for axis, _ in groupby(axes)]
    # Days may stand on both sides of the hours if they differ in kind: "Mondays, 4-8pm, in May".
    repeats_days = len(turns) == 3 and wanted[0].kind == wanted[-1].kind
    if len(turns) > 3 or turns == ["hours", "days", "hours"] or repeats_days:
        raise ValueError("it gives different hours for different days; make a topic for each")

    for earlier, clause in pairwise(clauses):
        if clause.joint == "or" and clause.axis != earlier.axis:
            raise ValueError("`or` can only stand between two dates, two weekdays or two times")


@dataclass(frozen=True)
class _Stretch:
    """One clause, or a lower bound and an upper bound that enclose a range."""

    opening: Clause
    closing: Clause  # The same object, if the clause stands alone.

    @property
    def is_enclosed(self) -> bool:
        return self.closing is not self.opening

    @property
    def is_open_ended(self) -> bool:
        """Whether it is one bound alone, such as "after 4pm"."""
        return bool(self.opening.bound) and not self.is_enclosed and not self.opening.is_range

    @property
    def is_reversed(self) -> bool:
        """Whether the text names its upper bound first."""
        return self.closing.start < self.opening.start


def _stretches(clauses: Sequence[Clause]) -> Iterator[_Stretch]:
    """Pair each lower bound with an upper bound next to it, unless "or" parts them."""
    waiting = list(clauses)
    while waiting:
        clause = waiting.pop(0)
        may_pair = waiting and waiting[0].negated == clause.negated and waiting[0].joint != "or"
        if may_pair and clause.is_lower_bound and waiting[0].is_upper_bound:
            yield _Stretch(opening=clause, closing=waiting.pop(0))
        elif may_pair and clause.is_upper_bound and waiting[0].is_lower_bound:
            yield _Stretch(opening=waiting.pop(0), closing=clause)
        else:
            yield _Stretch(opening=clause, closing=clause)


# Dates and weekdays.


def _within_years(clauses: Sequence[Clause]) -> list[Dates]:
    """Return the ranges that count. In "in 2019 in September", the year narrows the month."""
    ranges = list(_dates(clauses))
    yearless = [(first, last) for first, last in ranges if not first[0]]
    years = [
        (first, last)
        for first, last in ranges
        if first[0] and (first[1:], last[1:]) == ((1, 1), (12, 31))
    ]
    is_list = any(
        clause.joint in ("and", "or") and clause.ends[0].isdigit() != earlier.ends[0].isdigit()
        for earlier, clause in pairwise(clauses)
    )
    if not yearless or not years or is_list:
        return ranges

    narrowed = [dates for dates in ranges if dates not in yearless + years]
    for year, (first, last) in product(_YEARS, yearless):
        if not any(since[0] <= year <= until[0] for since, until in years):
            continue
        # A range over New Year has two pieces within one year.
        pieces = (
            [(first, last)] if first <= last else [(first, WHOLE_YEAR[1]), (WHOLE_YEAR[0], last)]
        )
        narrowed += [(_in_year(start, year), _in_year(end, year)) for start, end in pieces]
    return narrowed


def _in_year(day: Day, year: int) -> Day:
    _, month, day_of_month = day
    _, days_in_month = monthrange(year, month)
    return year, month, min(day_of_month, days_in_month)


def _dates(clauses: Sequence[Clause]) -> Iterator[Dates]:
    """Yield the ranges of dates that count."""
    for stretch in _stretches(clauses):
        if stretch.opening.negated:
            raise ValueError("it cannot leave out dates; list those that count")
        first, last = _first_and_last_day(stretch)
        has_year = first[0] != 0
        earliest, latest = (FIRST_DAY, LAST_DAY) if has_year else WHOLE_YEAR
        months_back = first[1] - last[1]

        if stretch.is_reversed and first > last:  # "Before 15 Aug and after 19 Aug".
            yield earliest, last
            yield first, latest
        elif stretch.is_open_ended and stretch.opening.is_lower_bound:
            yield first, latest
        elif stretch.is_open_ended:
            yield earliest, last
        elif first > last and (has_year or months_back < _MIN_MONTHS_BACK):
            raise ValueError(f"it ends, on {stretch.closing.ends[-1]}, before it starts")
        else:
            yield first, last


def _first_and_last_day(stretch: _Stretch) -> Dates:
    """Return the ends as they are written, except that one end's year holds for both."""
    opening = stretch.opening
    closing = stretch.closing
    first, end_of_opening = days_of(opening.ends[0])
    _, last = days_of(closing.ends[-1])
    if opening.bound == "after":
        first = shifted(end_of_opening, 1)
    if closing.bound == "before":
        start_of_closing, _ = days_of(closing.ends[0])
        last = shifted(start_of_closing, -1)
    if not stretch.is_enclosed and not opening.is_range:
        return first, last

    # "20 Dec to 5 Jan 2017" starts in the year before.
    crosses_new_year = first[1:] > last[1:] and not stretch.is_enclosed
    years_apart = 1 if crosses_new_year else 0
    if last[0] and not first[0]:
        first = (last[0] - years_apart, *first[1:])
    elif first[0] and not last[0]:
        last = (first[0] + years_apart, *last[1:])
    return first, last


def _weekdays(clauses: Sequence[Clause]) -> set[int]:
    """Return the weekdays that count, with Monday as 0."""
    week = len(WEEKDAYS)
    wanted: set[int] = set()
    left_out: set[int] = set()
    for clause in clauses:
        first = weekdays_of(clause.ends[0])[0]
        last = weekdays_of(clause.ends[-1])[-1]
        length = (last - first) % week + 1  # "Friday to Monday" runs over the week's end.
        named = {(first + step) % week for step in range(length)}
        if clause.negated:
            left_out |= named
        else:
            wanted |= named

    allowed = (wanted or set(range(week))) - left_out
    if not allowed:
        raise ValueError("it leaves no day of the week")
    return allowed


# Hours.


def _minutes(clauses: Sequence[Clause]) -> set[int]:
    """Return the minutes of the day that count."""
    hint = _hinting_part(clauses)
    part = hint.ends[0] if hint else ""
    wanted: set[int] = set()
    left_out: set[int] = set()
    for stretch in _stretches([clause for clause in clauses if clause is not hint]):
        clause = stretch.opening
        minutes = _window(stretch, part)
        if part and clause.bound and not stretch.is_enclosed:
            minutes = _closed_by_part(minutes, clause, part)
        if clause.negated:
            left_out |= minutes
        else:
            wanted |= minutes

    allowed = (wanted or set(range(MINUTES))) - left_out
    if not allowed:
        raise ValueError("it leaves no time of day")
    return allowed


def _day_start(clauses: Sequence[Clause]) -> int:
    """Return the minute at which a stretch that runs past midnight ends; or 0 if none does."""
    hint = _hinting_part(clauses)
    wanted = [clause for clause in clauses if not clause.negated and clause is not hint]
    stretches = [stretch for stretch in _stretches(wanted) if not stretch.is_reversed]
    windows = [_window(stretch, hint.ends[0] if hint else "") for stretch in stretches]
    if hint:
        windows.append(window(*part_of(hint.ends[0])))

    ends = [0]
    for minutes in windows:
        if {MINUTES - 1, 0} <= minutes and len(minutes) < MINUTES:
            ends.append(min(set(range(MINUTES)) - minutes))
    return max(ends)


def _hinting_part(clauses: Sequence[Clause]) -> Clause | None:
    """Return the part of the day that adds no hours of its own, if there is such a clause.

    In "in the evening, from 7:00 to 9:00" the part of the day only says which 7:00 is meant. In a
    list, such as "mornings and 18:00 to 20:00", it counts for itself.
    """
    wanted = [clause for clause in clauses if not clause.negated]
    for earlier, clause in pairwise(wanted):
        if clause.joint in ("and", "or") and clause.kind != earlier.kind:
            return None

    bare_parts = []
    for clause in wanted:
        if clause.kind == "part" and not clause.is_range and not clause.bound:
            bare_parts.append(clause)
    if len(bare_parts) == 1 and len(wanted) > 1:
        return bare_parts[0]
    return None


def _closed_by_part(minutes: set[int], clause: Clause, part: str) -> set[int]:
    """Close an open window at the part's end: "in the morning after 9am" stops at noon."""
    part_start, part_stop = part_of(part)
    edge = min(minutes) if clause.is_lower_bound else max(minutes) + 1
    if edge not in window(part_start, part_stop):
        return minutes
    if clause.is_lower_bound:
        return window(edge, part_stop)
    return window(part_start, edge)


def _window(stretch: _Stretch, part: str) -> set[int]:
    """Return the minutes of one stretch. `part` may say which half of the day its times are in."""
    start_text = stretch.opening.ends[0]
    stop_text = stretch.closing.ends[-1]
    starts = _readings(start_text, part, at_its_end=stretch.opening.bound == "after")
    stops = _readings(stop_text, part, at_its_end=stretch.closing.bound not in ("before", "until"))
    # Any letter shows am, pm or a word, except for the h of 16h30.
    has_words = re.search("[a-gi-z]", start_text + stop_text)

    start = starts[0]
    stop = stops[0]
    if stretch.is_open_ended and stretch.opening.is_lower_bound:
        stop = MINUTES
    elif stretch.is_open_ended:
        start = 0
        stop = stop or MINUTES  # "Before midnight" is the whole day.
    elif has_words and (len(starts) == 1 or len(stops) == 1):
        # As in "11-3pm": the end that has no am or pm takes the nearer reading.
        start, stop = min(product(starts, stops), key=_last_offset)
    elif len(starts) == len(stops) == 2 and stop < start and not stretch.is_reversed:
        raise ValueError(f"{stop_text} may be am or pm")

    if start in (stop, MINUTES):
        raise ValueError(f"{start_text} is a moment, not a stretch of time")
    return window(start, stop)


def _readings(text: str, part: str, at_its_end: bool) -> list[int]:
    """Return the minutes that a time may mean. A part of the day means its start, or its end."""
    if text.removesuffix("s") not in PARTS:
        return readings_of(text, part)
    start, stop = part_of(text)
    return [stop if at_its_end else start]


def _last_offset(ends: tuple[int, int]) -> int:
    """Return how long after a window's start its last minute is. Equal ends make a whole day."""
    start, stop = ends
    return (stop - start - 1) % MINUTES
