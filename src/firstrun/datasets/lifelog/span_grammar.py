"""From text to a Span.

    span    = clause, with a comma, "and" or "or" between clauses
    clause  = [not] (TIME | [from] TIME to TIME | between TIME and TIME | bound)
    bound   = (after | since | from | before | until) TIME | TIME onwards | TIME or earlier
    TIME    = a date or month, a weekday, a time of day, or a part of the day

Clauses of one kind add up, except that a lower and an upper bound enclose a range. Dates, weekdays and hours must all
hold. Small words such as "on", "the" and "every" may stand anywhere; `time_words` lists them, and all synonyms.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, product

from firstrun.datasets.lifelog import time_words
from firstrun.datasets.lifelog.spans import (
    FIRST_DAY,
    LAST_DAY,
    MINUTES,
    WHOLE_YEAR,
    Dates,
    Span,
    shifted,
    window,
)
from firstrun.datasets.lifelog.time_words import (
    TIMES,
    Token,
    days_of,
    part_of,
    readings_of,
    weekdays_of,
)

_LOWER, _UPPER = ("after", "since", "from", "onwards"), ("before", "until", "earlier")
_VAGUE = re.compile(
    r"\b(last|next|this|first|second|third|other|early|late|mid|(end|start|middle) of( the)?)[ -]$"
)
_SOUNDS_LIKE_TIME = re.compile(
    r"\b(yesterday|today|tomorrow|tonight|ago|fortnight|o'clock|christmas|easter|holidays?|\d+[-/:]\d+|20\d\d"
    r"|(working|office|business) hours|overnight|(day|night|lunch|dinner) ?time"
    r"|\d\d?(st|nd|rd|th)(?! (floor|time|row|birthday))"
    r"|(last|next|this|first|second|third|past|previous) (\w+ )?(day|week|month|year)s?"
    r"|(from|between|after|before|until|since) \d+(?! (people|persons|minutes|hours)))\b"
)
_DETERMINERS = {"a", "an", "the", "my", "his", "her", "our", "their", "some"}
_NO_NOUN = re.compile(
    r"i|we|he|she|they|when|while|where|with|without|but|for|by|as|near|inside|outside|\w*doors|was|were|did|had"
)


@dataclass(frozen=True)
class Reading:
    """A text's span, the text without it, and the time words that are still in that text."""

    span: Span
    rest: str
    unused: list[str]


@dataclass(frozen=True)
class _Clause:
    """One clause of a span, over the tokens from `start` up to `stop`. The word `joint` ties it to the one before."""

    kind: str
    ends: tuple[str, ...]
    bound: str
    negated: bool
    joint: str
    start: int
    stop: int

    @property
    def axis(self) -> str:
        return "hours" if self.kind in ("clock", "part") else self.kind


def parse_span(text: str) -> Span:
    """Parse a text that is nothing but a span. Raises ValueError unless the grammar accounts for every word."""
    tokens = time_words.tokens(time_words.spelled_out(text, only_span=True))
    clauses = list(_clauses(tokens, only_span=True))
    used = {n for clause in clauses for n in range(clause.start, clause.stop)}
    for n, token in enumerate(tokens):
        if n not in used and token.kind not in ("filler", "and") and token.text not in ".()":
            cause = (
                "is a moment, not a stretch of time"
                if token.kind == "clock"
                else "is not understood"
            )
            raise ValueError(f"{token.text!r} {cause}")
    return _span(clauses)


def find_span(sentence: str) -> Reading:
    """Return the span within a sentence. Raises ValueError for one that is impossible or ambiguous."""
    text = time_words.spelled_out(sentence, only_span=False)
    tokens = time_words.tokens(text)
    clauses = [
        clause
        for clause in _clauses(tokens, only_span=False)
        if _speaks_of_time(clause, tokens, text)
    ]
    used = {n for clause in clauses for n in range(clause.start, clause.stop)}
    for clause in reversed(clauses):
        text = text[: tokens[clause.start].start] + text[tokens[clause.stop - 1].stop :]
    rest = re.sub(r" (?=[.,?])|\(\)", "", " ".join(text.split())).strip(" ,")
    unused = [token.text for n, token in enumerate(tokens) if token.kind in TIMES and n not in used]
    unused += [match[0] for match in _SOUNDS_LIKE_TIME.finditer(rest)]
    return Reading(_span(clauses), rest, list(dict.fromkeys(unused)))


def _speaks_of_time(clause: _Clause, tokens: Sequence[Token], text: str) -> bool:
    """Return whether time words set a span. They do not in "last Monday" or "the morning paper"."""
    first = next(n for n in range(clause.start, clause.stop) if tokens[n].kind in TIMES)
    if _VAGUE.search(text[: tokens[first].start]):
        return False
    if clause.kind == "clock" or len(clause.ends) > 1 or re.search(r"\d|s$", clause.ends[0]):
        return True
    lead = " ".join(token.text for token in tokens[clause.start : first])
    if clause.kind == "date":  # April, May and June are also people.
        listed = clause.start > 0 and tokens[clause.start - 1].kind == "date"
        introduced = re.search(
            r"\b(in|during|from|since|before|after|until|every|each|except)$", lead
        )
        if text[tokens[first].stop :].startswith("'s") or not (listed or introduced):
            return False
    after_a_day = first > 0 and tokens[first - 1].kind in ("date", "weekday")
    following = tokens[first + 1] if first + 1 < len(tokens) else None
    if (
        after_a_day
        or following is None
        or following.kind != "word"
        or _NO_NOUN.fullmatch(following.text)
    ):
        return True
    if re.search(r"(every|each|on|at)$", lead) and following.text.endswith("ing"):
        return True
    if re.search(r"(in|during) the$", lead):
        return following.text.endswith("ing")
    return clause.kind != "part" and (first == 0 or tokens[first - 1].text not in _DETERMINERS)


def _clauses(tokens: Sequence[Token], only_span: bool) -> Iterator[_Clause]:
    previous: _Clause | None = None
    for n, token in enumerate(tokens):
        floor = previous.stop if previous else 0
        if token.kind in TIMES and n >= floor and (clause := _clause(tokens, n, floor, only_span)):
            adjacent = previous is not None and clause.start == floor
            if previous and adjacent and previous.negated and not clause.negated:
                if clause.kind == "part" and previous.axis != "hours" and not clause.joint:
                    raise ValueError(
                        "it can leave out days, or hours, but not some hours of some days"
                    )
                clause = replace(
                    clause, negated=clause.axis == previous.axis and bool(clause.joint)
                )
            previous = clause if adjacent else replace(clause, joint="")
            yield previous


def _clause(tokens: Sequence[Token], at: int, floor: int, only_span: bool) -> _Clause | None:
    """Return the clause around the time at `at`, reaching back no further than `floor`."""
    kinds = [token.kind for token in tokens] + ["end"]

    def back(n: int) -> int:
        while n > floor and kinds[n - 1] == "filler":
            n -= 1
        return n

    def onward(n: int) -> int:
        while kinds[n] == "filler":
            n += 1
        return n

    kind, ends, stop = kinds[at], [tokens[at].text], at + 1
    start, bound = back(at), ""
    if start > floor and kinds[start - 1] in (
        "after",
        "since",
        "from",
        "before",
        "until",
        "between",
    ):
        bound, start = kinds[start - 1], back(start - 1)
    links = ("to", "until", "and") if bound == "between" else ("to", "until")
    same = ("clock", "part") if kind in ("clock", "part") else (kind,)
    if kinds[stop] in links and kinds[onward(stop + 1)] in same:
        stop = onward(stop + 1) + 1
        ends.append(tokens[stop - 1].text)
        kind = "clock" if kinds[stop - 1] == "clock" else kind
        bound = bound if bound in ("after", "before") else ""
    elif kinds[stop] in ("onwards", "earlier") or (
        bound == "from" and [t.text for t in tokens[stop:]] == ["on"]
    ):
        bound = (
            bound
            if bound in ("after", "before")
            else "earlier"
            if kinds[stop] == "earlier"
            else "onwards"
        )
        stop += 1
    elif bound == "from" and kind in ("weekday", "part"):  # As in "pictures from Saturday".
        bound = ""
    if bound == "between" or (bound and kind == "weekday") or (bound == "before" and len(ends) > 1):
        return None
    if kind == "clock" and len(ends) == 1 and not bound:
        readings_of(ends[0])  # An impossible time is an error even where it is not used.
        return None
    negated = start > floor and _denies(tokens, start - 1, only_span)
    if negated:
        start = back(start - 1)
    joint = ""
    while start > floor and kinds[start - 1] in ("and", "or"):
        joint, start = joint or tokens[start - 1].text, back(start - 1)
    return _Clause(kind, tuple(ends), bound, negated, joint, start, stop)


def _denies(tokens: Sequence[Token], n: int, only_span: bool) -> bool:
    """Return whether a word leaves times out, as `but` does in "any day but Sunday"."""
    if tokens[n].text == "but":
        return n > 0 and (
            tokens[n - 1].kind in TIMES
            or bool(re.fullmatch("days?|times?|all", tokens[n - 1].text))
        )
    return tokens[n].kind == "not" or (only_span and tokens[n].text == "outside")


def _span(clauses: Sequence[_Clause]) -> Span:
    wanted = [clause for clause in clauses if not clause.negated]
    axes = [
        axis
        for axis, _ in groupby("hours" if clause.axis == "hours" else "days" for clause in wanted)
    ]
    if (
        len(axes) > 3
        or axes == ["hours", "days", "hours"]
        or (len(axes) == 3 and wanted[0].kind == wanted[-1].kind)
    ):
        raise ValueError("it gives different hours for different days; make a topic for each")
    for earlier, clause in pairwise(clauses):
        if clause.joint == "or" and clause.axis != earlier.axis:
            raise ValueError("`or` can only stand between two dates, two weekdays or two times")
    dates, weekdays, hours = (
        [c for c in clauses if c.axis == axis] for axis in ("date", "weekday", "hours")
    )
    try:
        return Span.of(_dates(dates), _weekdays(weekdays), _minutes(hours))
    except OverflowError:
        raise ValueError("it lies beyond the calendar") from None


def _enclosures(clauses: Sequence[_Clause]) -> Iterator[tuple[_Clause, _Clause | None]]:
    """Group the clauses: each alone, or a lower bound with the upper bound next to it, unless "or" parts them."""
    waiting = list(clauses)
    while waiting:
        clause = waiting.pop(0)
        other = (
            waiting[0]
            if waiting and waiting[0].negated == clause.negated and waiting[0].joint != "or"
            else None
        )
        if other and clause.bound in _LOWER and other.bound in _UPPER:
            yield clause, waiting.pop(0)
        elif other and clause.bound in _UPPER and other.bound in _LOWER:
            yield waiting.pop(0), clause
        else:
            yield clause, None


def _dates(clauses: Sequence[_Clause]) -> Iterator[Dates]:
    for clause, upper in _enclosures(clauses):
        if clause.negated:
            raise ValueError("it cannot leave out dates; list those that count")
        first, last = days_of(clause.ends[0])[0], days_of((upper or clause).ends[-1])[1]
        if clause.bound == "after":
            first = shifted(days_of(clause.ends[0])[1], 1)
        if (upper or clause).bound == "before":
            last = shifted(days_of((upper or clause).ends[0])[0], -1)
        wraps = first[1:] > last[1:]
        if upper or len(clause.ends) > 1:  # One end's year holds for both.
            first = (first[0] or (last[0] and last[0] - (wraps and not upper)), *first[1:])
            last = (last[0] or (first[0] and first[0] + (wraps and not upper)), *last[1:])
        earliest, latest = (FIRST_DAY, LAST_DAY) if first[0] else WHOLE_YEAR
        if (
            upper and first > last and upper.start < clause.start
        ):  # "Before 15 Aug and after 19 Aug".
            yield from ((earliest, last), (first, latest))
        elif not upper and len(clause.ends) == 1 and clause.bound:
            yield (first, latest) if clause.bound in _LOWER else (earliest, last)
        elif first > last and (first[0] or first[1] - last[1] < 6):
            raise ValueError(f"it ends, on {(upper or clause).ends[-1]}, before it starts")
        else:
            yield first, last


def _weekdays(clauses: Sequence[_Clause]) -> set[int]:
    named: dict[bool, set[int]] = {False: set(), True: set()}
    for clause in clauses:
        first, last = weekdays_of(clause.ends[0])[0], weekdays_of(clause.ends[-1])[-1]
        named[clause.negated] |= {(first + n) % 7 for n in range((last - first) % 7 + 1)}
    allowed = (named[False] or set(range(7))) - named[True]
    if not allowed:
        raise ValueError("it leaves no day of the week")
    return allowed


def _minutes(clauses: Sequence[_Clause]) -> set[int]:
    # In "in the evening, from 7:00 to 9:00" the part of the day only says which 7:00 is meant.
    wanted = [clause for clause in clauses if not clause.negated]
    parts = [
        clause
        for clause in wanted
        if clause.kind == "part" and len(clause.ends) == 1 and not clause.bound
    ]
    listed = any(c.joint in ("and", "or") and c.kind != b.kind for b, c in pairwise(wanted))
    part = parts[0].ends[0] if len(parts) == 1 and len(wanted) > 1 and not listed else ""
    named: dict[bool, set[int]] = {False: set(), True: set()}
    for clause, upper in _enclosures(
        [clause for clause in clauses if not part or clause is not parts[0]]
    ):
        minutes = _window(clause, upper, part)
        if part and clause.bound and not upper:
            start, stop = part_of(part)
            bound = min(minutes) if clause.bound in _LOWER else max(minutes) + 1
            if bound in window(start, stop):
                minutes = window(bound, stop) if clause.bound in _LOWER else window(start, bound)
        named[clause.negated] |= minutes
    allowed = (named[False] or set(range(MINUTES))) - named[True]
    if not allowed:
        raise ValueError("it leaves no time of day")
    return allowed


def _window(clause: _Clause, upper: _Clause | None, part: str) -> set[int]:
    def readings(text: str, side: int) -> list[int]:
        """Return the minutes that a bound may mean.

        `side` is 0 for the start of a part of the day, and 1 for its end.
        """
        return (
            [part_of(text)[side]]
            if text.removesuffix("s") in time_words.PARTS
            else readings_of(text, part)
        )

    closing = upper or clause
    texts = clause.ends[0], closing.ends[-1]
    starts = readings(texts[0], clause.bound == "after")
    stops = readings(texts[1], closing.bound not in ("before", "until"))
    if not upper and len(clause.ends) == 1 and clause.bound:
        start, stop = (starts[0], MINUTES) if clause.bound in _LOWER else (0, stops[0] or MINUTES)
    elif any(re.search("[a-gi-z]", text) for text in texts) and min(len(starts), len(stops)) == 1:
        # As in "11-3pm": the end that has no am or pm takes the nearer reading.
        start, stop = min(
            product(starts, stops), key=lambda ends: (ends[1] - ends[0] - 1) % MINUTES
        )
    else:
        start, stop = starts[0], stops[0]
        if len(starts) == len(stops) == 2 and stop < start and clause.start <= closing.start:
            raise ValueError(f"{texts[1]} may be am or pm")
    if start in (stop, MINUTES):
        raise ValueError(f"{texts[0]} is a moment, not a stretch of time")
    return window(start, stop)
