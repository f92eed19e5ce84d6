"""Two runs side by side: the items on which each wins."""

from firstrun.datasets.scores import Scores
from firstrun.io.terminal import cell
from firstrun.report.parts import Section, Table

_SHOWN = 15


def comparable(ours: Scores, theirs: Scores) -> bool:
    """Whether both were scored on the same items."""
    return [next(iter(item.values())) for item in ours.items] == [next(iter(item.values())) for item in theirs.items]


def _wins(winner: str, ours: Scores, theirs: Scores) -> tuple[Table, str]:
    won = [
        (next(iter(own.values())), own["score"], other["score"], other["lost"] - own["lost"])
        for own, other in zip(ours.items, theirs.items, strict=True)
        if other["lost"] - own["lost"] > 1e-12
    ]
    won.sort(key=lambda row: -row[-1])
    kind = next(iter(ours.items[0])) if ours.items else "item"
    header = (f"{kind}, won by {winner}", "its score", "the other's", "points gained")
    return (header, won[:_SHOWN]), f"{winner} wins {len(won)} item(s), worth {cell(float(sum(w[-1] for w in won)))}"


def where_each_wins(name: str, ours: Scores, other_name: str, theirs: Scores) -> Section:
    (won, our_total), (lost, their_total) = _wins(name, ours, theirs), _wins(other_name, theirs, ours)
    text = f"{cell(ours.score)} against {cell(theirs.score)}. {our_total}; {their_total}."
    return Section(
        f"Where each run wins: against {other_name}", text, tables=[table for table in (won, lost) if table[1]]
    )
