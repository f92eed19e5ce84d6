"""The days and hours that a topic speaks of, in local time.

Text is scanned for dates, months, weekdays, clock times and parts of the day. The words between two of a kind say
whether they form a range. Anything else that sounds like time is an error, never a silent "all days".
"""

import re
from calendar import monthrange
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

Day = tuple[int, int, int]  # Year, month, day. A year of 0 stands for any.
MINUTES = 1440
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PARTS = {"morning": (5, 12), "afternoon": (12, 18), "evening": (17, 24), "night": (21, 6)}
_FIRST: Day = (1, 1, 1)
_LAST: Day = (9999, 12, 31)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_NTH, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:,? \d{4}\b)?"
_TO = r"(?:-|to|until|till|through)"
_CLOCK = r"\d\d?(?:[:.]\d\d)? ?[ap]\.?m\b\.?|\d\d?[:h]\d\d(?::\d\d)?|noon\b|midday\b|midnight\b"
_ATOMS = {
    "date": rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{{4}}\b|{_NTH} (?:of )?{_MONTH}{_YEAR}"
    rf"|{_MONTH} (?:the )?{_NTH}\b(?!:){_YEAR}",
    "clock": _CLOCK,
    "month": rf"(?!(?:may|mar|march)\b(?<!in may)(?<!in march)(?! \d{{4}})){_MONTH}{_YEAR}",
    "weekday": rf"(?:week-?end(?: day)?|week ?day|working day|work ?day|{'|'.join(WEEKDAYS)})s?\b",
    "part": rf"(?:{'|'.join(_PARTS)})s?\b(?! ?(?:club|stand|market))",
}
_ATOM = re.compile("|".join(rf"\b(?P<{kind}>{pattern})" for kind, pattern in _ATOMS.items()))
_SHORT_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs)?\b\.?")
_FILLER = re.compile(r"\b(from|and|or|on|in|at|the|of|every|each|all|any|days?|times?|during|only|local|inclusive)\b")
_SOUNDS_LIKE_TIME = re.compile(
    r"\b(yesterday|today|tomorrow|tonight|ago|fortnight|o'clock|christmas|easter|\d+[-/:]\d+|20\d\d"
    r"|\d\d?(st|nd|rd|th)(?! (floor|time|row|birthday))"
    r"|(last|next|this|first|second|third|past|previous) (\w+ )?(day|week|month|year)s?"
    r"|(from|between|after|before|until|since) \d+(?! (people|persons|minutes|hours)))\b"
)


@dataclass(frozen=True)
class Span:
    """An empty part restricts nothing. Dates include both ends; hours, in minutes of the day, exclude their end."""

    dates: tuple[tuple[Day, Day], ...] = ()
    weekdays: frozenset[int] = frozenset()
    hours: tuple[tuple[int, int], ...] = ()

    def __or__(self, other: "Span") -> "Span":
        return Span(self.dates or other.dates, self.weekdays or other.weekdays, self.hours or other.hours)

    def has_day(self, day: date) -> bool:
        def within(first: Day, last: Day) -> bool:
            today = (day.year if first[0] else 0, day.month, day.day)
            return first <= today <= last if first <= last else not last < today < first

        dated = not self.dates or any(within(*ends) for ends in self.dates)
        return dated and (not self.weekdays or day.weekday() in self.weekdays)

    def minutes(self) -> list[bool]:
        windows = self.hours or ((0, MINUTES),)
        return [any(a <= m < b if a < b else not b <= m < a for a, b in windows) for m in range(MINUTES)]

    def __str__(self) -> str:
        def shown(day: Day) -> str:
            if day in (_FIRST, _LAST):
                return "the start" if day == _FIRST else "the end"
            return "{}-{:02}-{:02}".format(*day) if day[0] else f"{day[2]} {_MONTHS[day[1] - 1].title()}"

        parts = [
            " and ".join(" to ".join(dict.fromkeys(map(shown, ends))) for ends in self.dates),
            " ".join(WEEKDAYS[n][:3].title() for n in sorted(self.weekdays)),
            " and ".join("-".join(f"{m // 60:02}:{m % 60:02}" for m in ends) for ends in self.hours),
        ]
        return ", ".join(filter(None, parts if any(parts[:2]) else ["all days", parts[2]]))


def _spelled_out(text: str) -> str:
    """`15-19 Aug`, `Aug 15-19` and `4-8pm`, with both ends written in full."""
    text = " ".join(re.sub("[\u2010-\u2015]", "-", text.lower()).split())
    link, alone = rf"(?: ?{_TO} ?| and |, )(?:the )?", r"(?<![\w:./-])"
    text = re.sub(
        rf"\b({_MONTH}) ({_NTH})({link})({_NTH})\b(?![:.]\d| ?[ap]\.?m\b| (?:of )?{_MONTH})", r"\1 \2\3\1 \4", text
    )
    for _ in range(8):
        text = re.sub(
            rf"({_MONTH} )?{alone}({_NTH})({link}{_NTH} (?:of )?({_MONTH}))",
            lambda m: m[0] if m[1] else f"{m[2]} {m[4]}{m[3]}",
            text,
        )

    def with_half(match: re.Match[str]) -> str:
        first, last = (int(re.split("[:.]", part)[0]) for part in (match[1], match[3]))
        half = match[4] if first % 12 <= last % 12 else {"a": "p", "p": "a"}[match[4]]
        return match[0] if first > 12 else f"{match[1]}{half}m{match[2]}{match[3]}{match[4]}m"

    hour = r"\d\d?(?:[:.]\d\d)?"
    return re.sub(rf"{alone}({hour})( ?{_TO} ?| and )({hour}) ?([ap])\.?m\b", with_half, text)


def _days(text: str) -> tuple[Day, Day]:
    """The first and last day of a date or a month."""
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if name := re.search(_MONTH, text):
        year, month = next((n for n in numbers if n > 99), 0), _MONTHS.index(name[0][:3]) + 1
        if (day := next((n for n in numbers if n <= 99), None)) is None:
            return (year, month, 1), (year, month, monthrange(year or 2000, month)[1])
    elif numbers[0] > 99:
        year, month, day = numbers
    else:
        day, month, year = numbers
        if "." not in text and day != month and max(day, month) <= 12:
            raise ValueError(f"{text} can be read day first or month first")
        day, month = (month, day) if month > 12 else (day, month)
    try:
        date(year or 2000, month, day)
    except ValueError:
        raise ValueError(f"there is no such day as {text}") from None
    return (year, month, day), (year, month, day)


def _minute(text: str) -> int:
    if text.isalpha():
        return 0 if text == "midnight" else 720
    hour, minute = [*map(int, re.findall(r"\d+", text)), 0][:2]
    half = re.search("[ap]", text)
    if minute > 59 or hour * 60 + minute > MINUTES or (half and half[0] == "a" and hour > 12):
        raise ValueError(f"there is no such time as {text}")
    return (hour % 12 + 12 * (half[0] == "p") if half else hour) * 60 + minute


def _weekdays(text: str) -> list[int]:
    if "end" in text:
        return [5, 6]
    return [n for n, name in enumerate(WEEKDAYS) if text.startswith(name)] or [0, 1, 2, 3, 4]


def _phrases(text: str) -> Iterator[tuple[str, str, str, str | None]]:
    """Each phrase's kind, the words before it, and its one or two ends."""
    atoms, position, n = list(_ATOM.finditer(text)), 0, 0
    while n < len(atoms):
        first, last = atoms[n], atoms[min(n + 1, len(atoms) - 1)]
        before, between = text[position : first.start()], text[first.end() : last.start()]
        link = rf"(?:{_TO}|and)" if re.search(r"\bbetween( the)? $", before) else _TO
        kinds = [str(atom.lastgroup).replace("month", "date") for atom in (first, last)]
        paired = first is not last and kinds[0] == kinds[1] and re.fullmatch(rf" ?{link} ?(the )?", between)
        yield kinds[0], before, first[0], last[0] if paired else None
        position, n = (last if paired else first).end(), n + 1 + bool(paired)
    yield "", text[position:], "", None


def _open_ended(before: str, ends: tuple[Any, Any], limits: tuple[Any, Any], step: Callable[[Any, int], Any]) -> Any:
    """The range that `after`, `before`, `since` or `until` makes of a single date or time; None without them."""
    word = re.search(r"\b(after|since|from|before|until|till) (the )?$", before)
    if word is None:
        return None
    if word[1] in ("after", "since", "from"):
        return step(ends[1], 1) if word[1] == "after" else ends[0], limits[1]
    return limits[0], step(ends[0], -1) if word[1] == "before" else ends[1]


def _next_day(day: Day, step: int) -> Day:
    moved = date.fromordinal(date(day[0] or 2000, *day[1:]).toordinal() + step)
    return day[0] and moved.year, moved.month, moved.day


def _date_range(before: str, first: str, last: str | None) -> tuple[Day, Day]:
    start, end = _days(first)[0], _days(last or first)[1]
    if last is None:
        limits = (_FIRST, _LAST) if start[0] else ((0, 1, 1), (0, 12, 31))
        return _open_ended(before, (start, end), limits, _next_day) or (start, end)
    wraps = start[1:] > end[1:]
    start, end = (
        (start[0] or (end[0] and end[0] - wraps), *start[1:]),
        (end[0] or (start[0] and start[0] + wraps), *end[1:]),
    )
    if start > end and (start[0] or start[1] - end[1] < 6):
        raise ValueError(f"it ends, on {last}, before it starts")
    return start, end


def _hour_range(kind: str, before: str, first: str, last: str | None) -> tuple[int, int]:
    if kind == "part":
        return _PARTS[first.removesuffix("s")][0] * 60, _PARTS[(last or first).removesuffix("s")][1] * 60
    ends = _minute(first), _minute(last or first)
    window = ends if last else _open_ended(before, ends, (0, MINUTES), lambda minute, _: minute)
    if window is None or window[0] == window[1]:
        raise ValueError(f"{first} is a moment, not a stretch of time")
    return window[0], window[1] or MINUTES


def parse(text: str, only_span: bool) -> tuple[Span, str]:
    """The span, and the text without it. With `only_span`, every word must belong to the span. Raises ValueError."""
    text = _spelled_out(text)
    if only_span:
        text = _SHORT_WEEKDAY.sub(lambda short: next(name for name in WEEKDAYS if name[:3] == short[1]), text)
    dates, rest, negated = [], [], False
    hours: dict[str, list[tuple[int, int]]] = {"clock": [], "part": []}
    weekdays: dict[bool, set[int]] = {False: set(), True: set()}
    for kind, before, first, last in _phrases(text):
        denial = re.search(
            r"\b(but not|except|excluding|not|other than|apart from|outside)"
            r"( (on|in|at|for|of|the|from|during|between))* $",
            before,
        )
        negated = bool(kind) and bool(denial or (negated and before.strip() in (",", "and", "or")))
        if kind and (
            re.search(r"\b(last|next|this|first|second|third|other|early|late|mid|end of|start of)[ -]$", before)
            or (negated and kind != "weekday")
        ):
            raise ValueError(f"the words before {first} are not understood")
        if kind == "date":
            dates.append(_date_range(before, first, last))
        elif kind == "weekday":
            start, end = _weekdays(first)[0], _weekdays(last or first)[-1]
            weekdays[negated] |= {(start + n) % 7 for n in range((end - start) % 7 + 1)}
        elif kind:
            hours[kind].append(_hour_range(kind, before, first, last))
        lead = r"(\b(from|between|on|in|at|the|every|each|during|after|before|since|until|till) )*$"
        rest.append(re.sub(lead, "", before[: denial.start()] if denial else before) if kind else before)
    remainder = " ".join(" ".join(rest).split())
    stray = re.search(r"\w+", _FILLER.sub("", remainder)) if only_span else _SOUNDS_LIKE_TIME.search(remainder)
    if stray := stray or re.search(r"-$", remainder if only_span else ""):
        raise ValueError(f"{stray[0]!r} is not understood")
    allowed = (weekdays[False] or set(range(7))) - weekdays[True] if weekdays[True] else weekdays[False]
    if weekdays[True] and not allowed:
        raise ValueError("it leaves no day of the week")
    return Span(tuple(dates), frozenset(allowed), tuple(hours["clock"] or hours["part"])), remainder
