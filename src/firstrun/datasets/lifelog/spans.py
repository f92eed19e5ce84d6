"""The days and hours that a topic speaks of, in local time."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta

Day = tuple[int, int, int]  # Year, month, day. A year of 0 stands for any.
Dates = tuple[Day, Day]
MINUTES = 1440
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
FIRST_DAY: Day = (1, 1, 1)
LAST_DAY: Day = (9999, 12, 31)
WHOLE_YEAR: Dates = ((0, 1, 1), (0, 12, 31))
LEAP_YEAR = 2000  # Stands in for a missing year, so that 29 February exists.


@dataclass(frozen=True)
class Span:
    """An empty part restricts nothing. Dates include both ends; hours, in minutes of the day, exclude their end."""

    dates: tuple[Dates, ...] = ()
    weekdays: frozenset[int] = frozenset()
    hours: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(
        cls, dates: Iterable[Dates], weekdays: Collection[int], minutes: Collection[int]
    ) -> "Span":
        """Return the one form of these days and minutes, so that equal spans compare and print equal."""
        return cls(
            _merged(dates), frozenset(weekdays if len(weekdays) < 7 else ()), _windows(minutes)
        )

    def __or__(self, other: "Span") -> "Span":
        """Combine two spans: each part from this one if it has it, and otherwise from the other."""
        return Span(
            self.dates or other.dates, self.weekdays or other.weekdays, self.hours or other.hours
        )

    def has_day(self, day: date) -> bool:
        def within(first: Day, last: Day) -> bool:
            today = (day.year if first[0] else 0, day.month, day.day)
            return first <= today <= last if first <= last else not last < today < first

        dated = not self.dates or any(within(*ends) for ends in self.dates)
        return dated and (not self.weekdays or day.weekday() in self.weekdays)

    def minutes(self) -> list[bool]:
        """Return whether each minute of the day is inside."""
        inside = {minute for ends in self.hours or [(0, MINUTES)] for minute in window(*ends)}
        return [minute in inside for minute in range(MINUTES)]

    def __str__(self) -> str:
        dates = " and ".join(" to ".join(dict.fromkeys(map(_shown, ends))) for ends in self.dates)
        weekdays = " ".join(WEEKDAYS[n][:3].title() for n in sorted(self.weekdays))
        hours = " and ".join(
            "-".join(f"{m // 60:02}:{m % 60:02}" for m in ends) for ends in self.hours
        )
        days = [dates, weekdays] if dates or weekdays else ["all days"]
        return ", ".join(filter(None, [*days, hours]))


def window(start: int, stop: int) -> set[int]:
    """Return the minutes from `start` up to `stop`, across midnight if need be."""
    return set(range(start, stop)) if start < stop else {*range(start, MINUTES), *range(stop)}


def shifted(day: Day, days: int) -> Day:
    """Return a day so many days later. Raises OverflowError beyond the calendar."""
    moved = date(day[0] or LEAP_YEAR, *day[1:]) + timedelta(days)
    return day[0] and moved.year, moved.month, moved.day


def _shown(day: Day) -> str:
    if day in (FIRST_DAY, LAST_DAY):
        return "the start" if day == FIRST_DAY else "the end"
    return "{}-{:02}-{:02}".format(*day) if day[0] else f"{day[2]} {MONTHS[day[1] - 1].title()}"


def _windows(minutes: Collection[int]) -> tuple[tuple[int, int], ...]:
    starts = sorted(minute for minute in minutes if (minute - 1) % MINUTES not in minutes)
    stops = sorted(minute + 1 for minute in minutes if (minute + 1) % MINUTES not in minutes)
    if stops and stops[0] <= starts[0]:  # The last window runs past midnight.
        stops = [*stops[1:], stops[0]]
    return tuple(zip(starts, stops, strict=True))


def _merged(ranges: Iterable[Dates]) -> tuple[Dates, ...]:
    new_year, years_end = WHOLE_YEAR
    straight: list[Dates] = []
    for first, last in ranges:
        straight += [(first, last)] if first <= last else [(first, years_end), (new_year, last)]
    merged: list[Dates] = []
    for first, last in sorted(straight):
        if merged and (first <= merged[-1][1] or first == shifted(merged[-1][1], 1)):
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    if WHOLE_YEAR in merged or (FIRST_DAY, LAST_DAY) in merged:
        return ()
    december = next((ends for ends in merged if ends[1] == years_end), None)
    if december and merged[0][0] == new_year:
        merged[merged.index(december)] = december[0], merged[0][1]
        del merged[0]
    return tuple(merged)
