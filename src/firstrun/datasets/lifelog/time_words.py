"""The words of a span: cutting a text into tokens, and what one date, weekday or time of day means."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date

from firstrun.datasets.lifelog.spans import LEAP_YEAR, MINUTES, MONTHS, WEEKDAYS, Dates

PARTS = {
    "morning": (5, 12),
    "afternoon": (12, 18),
    "evening": (17, 24),
    "night": (21, 6),
}  # Hours, by common use.
TIMES = ("date", "weekday", "clock", "part")  # The kinds of token that name a time.

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_NTH, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:,? \d{4}\b(?![-/.]\d))?"
_LINK = r"(?: ?(?:-|to|until|till|through) ?| and )"
_PART, _WEEKDAY = f"(?:{'|'.join(PARTS)})", f"(?:{'|'.join(WEEKDAYS)})"
_SHORT_DAY = r"\b(?:mon|tues?|weds?|thu|thurs?|fri|sat|sun)\b\.?"
_HALF = rf"(?: ?[ap]\.?m\b\.?|(?: o'clock)? (?:in the {_PART}s?|at night)\b)"
_ALONE = r"(?<![\w:./-])"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{{4}}\b|{_NTH} (?:of )?{_MONTH}{_YEAR}"
    rf"|{_MONTH} (?:the )?{_NTH}\b(?!:){_YEAR}"
)
# A year alone needs a word of time before it, and no noun after it: "in 2000 pieces" is none.
_BEFORE_YEAR = (
    "in",
    "during",
    "since",
    "from",
    "before",
    "after",
    "until",
    "between",
    "and",
    "or",
    "to",
    "year",
)
_AFTER_WORD = "|".join(rf"(?<=\b{word} )" for word in _BEFORE_YEAR)
_BARE_YEAR = (
    rf"(?:^|(?<=\d\d\d\d-)|{_AFTER_WORD})(?:19[5-9]|20[0-4])\d\b"
    r"(?![/.:]\d|-\d\d?\b| (?!(?:and|or|to|until|in|on|at|with|without|while|when|but|during|onwards|\w+ing)\b)\w)"
)
_KINDS = {
    # "May" and "march" are also verbs.
    "date": rf"{_DATE}|{_BARE_YEAR}|(?!(?:may|mar|march)\b(?<!in may)(?<!in march)(?! \d{{4}})){_MONTH}{_YEAR}",
    "clock": rf"\d\d?(?:[:.]\d\d)?{_HALF}|\d\d?[:h]\d\d(?::\d\d)?|(?:noon|midday|midnight)\b",
    "weekday": rf"(?:week-?end(?: day)?|week ?day|working day|work ?day|{_WEEKDAY})s?\b",
    "part": rf"{_PART}s?\b",
    "onwards": r"(?:onwards?|(?:and|or) later)\b",
    "earlier": r"(?:and|or) earlier\b",
    "until": r"(?:up (?:to|until|till)(?: and including)?|until|till|no later than)\b",
    "not": r"(?:(?:but )?not|but never|never|except(?: for)?|excluding|other than|apart from|outside of)\b|non\b-?",
    "from": r"(?:starting(?: from)?|from)\b",
    "since": r"since\b",
    "after": r"(?:after|later than)\b",
    "before": r"(?:before|earlier than)\b",
    "between": r"between\b",
    "to": r"(?:to|through|thru)\b|-",
    "and": r"(?:and|nor|but only)\b|[,;&/]",
    "or": r"or\b",
    "filler": r"(?:on|in|at|the|of|every|each|all|any|days?|times?|during|only|local|inclusive)\b",
    "word": r"[\w']+",
    "mark": r"\S",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))


@dataclass(frozen=True)
class Token:
    """A word or phrase of one of the _KINDS. `start` and `stop` are positions in the text."""

    kind: str
    text: str
    start: int
    stop: int


def spelled_out(text: str, only_span: bool) -> str:
    """Return the text in lower case, with short forms in full: `Mon-Fri`, `15-19 Aug`, `Aug 15-19` and `4-8pm`."""
    text = " ".join(re.sub("[\u2010-\u2015]", "-", text.lower()).split())

    def full_days(match: re.Match[str]) -> str:
        return re.sub(
            _SHORT_DAY,
            lambda short: next(day for day in WEEKDAYS if day[:3] == short[0][:3]),
            match[0],
        )

    # "Sat" and "sun" are also plain words, so in a sentence they need company.
    any_day = rf"(?:{_SHORT_DAY}|\b{_WEEKDAY}\b)"
    accompanied = rf"{any_day}(?:(?:{_LINK}| or |, |/){any_day})+|\b(?:on|every|each|except) {_SHORT_DAY}(?! \w)"
    text = re.sub(_SHORT_DAY if only_span else accompanied, full_days, text)
    # In "Monday 15 Aug" the weekday adds nothing.
    text = re.sub(rf"(?<!every )(?<!each )\b{_WEEKDAY} (?:the )?(?={_DATE})", "", text)
    link = rf"(?:{_LINK}|, )(?:the )?"
    not_a_day = rf"[:.]\d|{_HALF}|{_LINK}\d\d?{_HALF}| (?:of )?{_MONTH}"
    for _ in range(8):  # Each pass completes one more day of a list.
        text = re.sub(
            rf"\b({_MONTH}) ({_NTH})({link})({_NTH})\b(?!{not_a_day})", r"\1 \2\3\1 \4", text
        )
        text = re.sub(
            rf"({_MONTH} )?{_ALONE}({_NTH})({link}{_NTH} (?:of )?({_MONTH}))",
            lambda match: match[0] if match[1] else f"{match[2]} {match[4]}{match[3]}",
            text,
        )

    def with_minutes(match: re.Match[str]) -> str:
        return match[0] if match[1] else f"{match[2]}:{match[3] or '00'}"

    return re.sub(
        rf"({_MONTH} )?{_ALONE}(\d\d?)(?:\.(\d\d))?(?={_LINK}\d\d?(?:[:.]\d\d)?{_HALF})",
        with_minutes,
        text,
    )


def tokens(text: str) -> list[Token]:
    """Split a text that is `spelled_out` into tokens."""
    return [Token(str(match.lastgroup), match[0], *match.span()) for match in _TOKEN.finditer(text)]


def days_of(text: str) -> Dates:
    """Return the first and last day of a date, a month or a year."""
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if name := re.search(_MONTH, text):
        year = next((n for n in numbers if n > 99), 0)
        month = MONTHS.index(name[0][:3]) + 1
        day = next((n for n in numbers if n <= 99), None)
        if day is None:
            return (year, month, 1), (year, month, monthrange(year or LEAP_YEAR, month)[1])
    elif len(numbers) == 1:
        return (numbers[0], 1, 1), (numbers[0], 12, 31)
    elif numbers[0] > 99:
        year, month, day = numbers
    else:
        day, month, year = numbers
        if "." not in text and day != month and max(day, month) <= 12:
            raise ValueError(f"{text} can be read day first or month first")
        if month > 12:
            day, month = month, day
    try:
        date(year or LEAP_YEAR, month, day)
    except ValueError:
        raise ValueError(f"there is no such day as {text}") from None
    return (year, month, day), (year, month, day)


def weekdays_of(text: str) -> list[int]:
    """Return the weekdays that a word names, with Monday as 0."""
    if "end" in text:
        return [5, 6]
    return [n for n, name in enumerate(WEEKDAYS) if text.startswith(name)] or [0, 1, 2, 3, 4]


def part_of(text: str) -> tuple[int, int]:
    """Return the first minute of a part of the day, and the minute after its last."""
    start, stop = PARTS[text.removesuffix("s")]
    return 60 * start, 60 * stop


def readings_of(text: str, part: str = "") -> list[int]:
    """Return the minutes that a time of day may mean: two for `7:00`, unless am, pm or a part of the day settles it."""
    if text.isalpha():
        return [0 if text == "midnight" else 720]
    hour, minute = [*map(int, re.findall(r"\d+", text)), 0][:2]
    half = re.search(r"([ap])\.?m\b", text)
    if minute > 59 or hour * 60 + minute > MINUTES or (half and half[1] == "a" and hour > 12):
        raise ValueError(f"there is no such time as {text}")
    early = hour % 12 * 60 + minute
    if half:
        return [early + 720 * (half[1] == "p")]
    written = hour * 60 + minute
    if not 1 <= hour <= 12:
        return [written]
    if named := re.search(_PART, f"{text} {part}"):
        start, stop = part_of(named[0])
        middle = start + (stop - start) % MINUTES // 2
        return [
            min(
                early,
                early + 720,
                key=lambda reading: abs((reading - middle + 720) % MINUTES - 720),
            )
        ]
    return [written] if text.startswith("0") else [written, (written + 720) % MINUTES]
