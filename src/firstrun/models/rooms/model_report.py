"""What `report robot2014 MODEL` adds about the objects, and about what depth changed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

from firstrun.datasets.room_labels import Labels
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.datasets.scores import Scores
from firstrun.models.rooms import decision
from firstrun.models.rooms.report import CARD_SIDE, heat_map
from firstrun.report.held_out import HeldOut
from firstrun.report.parts import INK, Card, Section, photo_at, picture, short, thumbnail

# Beside held_out.npz, and in the order of its rows: the frames' numbers as `items`; the
# probabilities by each set of inputs, under names such as "photo"; and any `object_maps`.
EVIDENCE = "held_out_evidence.npz"
_CURVES_IN_A_ROW = 4
_MOST_OBJECTS = 40  # With more, only the curves and cards of those with the lowest AP are shown.
_MISTAKES_SHOWN = 2  # Of each kind, for each object.
_CHANGES_SHOWN = 6  # Frames that depth helped; and as many that it harmed.


def average_precisions(is_present: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each object's average precision from (frames, O); NaN for one that no frame shows."""
    precisions = np.full(is_present.shape[1], np.nan)
    for column in np.flatnonzero(is_present.any(axis=0)):
        precisions[column] = average_precision_score(
            is_present[:, column], probabilities[:, column]
        )
    return precisions


def sections(held_out: HeldOut, model: Path) -> Iterator[Section]:
    """Yield the sections on objects and on depth, as far as the model has those."""
    if "objects" not in held_out.columns:
        return
    evidence = _read_evidence(model, held_out)
    room_count = len(held_out.names)
    is_present = held_out.columns["objects"] > 0  # (frames, O)
    probabilities = held_out.columns["probabilities"][:, room_count:]
    names = held_out.columns["classes"][room_count:].tolist()

    precisions = average_precisions(is_present, probabilities)
    hardest_first = np.argsort(precisions)[:_MOST_OBJECTS]  # NaN sorts last.
    shown = [column for column in hardest_first if is_present[:, column].any()]
    if shown:
        yield _curves(names, is_present, probabilities, precisions, shown)
        yield _mistakes(held_out, names, is_present, probabilities, evidence, hardest_first)
    if "photo" in evidence and "photo+depth" in evidence:
        yield _what_depth_changed(held_out, Labels(held_out.names.tolist(), names), evidence)


def _read_evidence(model: Path, held_out: HeldOut) -> dict[str, np.ndarray]:
    """Return the arrays of EVIDENCE; or none, if the model is from before there was such a file."""
    with suppress(OSError, ValueError, KeyError, BadZipFile), np.load(model / EVIDENCE) as file:
        if np.array_equal(file["items"].astype(str), held_out.columns["items"]):
            return dict(file)
    return {}


def _curves(
    names: list[str],
    is_present: np.ndarray,
    probabilities: np.ndarray,
    precisions: np.ndarray,
    shown: list[int],
) -> Section:
    text = (
        f"The mean average precision (AP) is {np.nanmean(precisions):.3f}. The hardest "
        "is first. The dot marks a run, which claims an object above a probability of 1/6."
    )
    section = Section("Precision and recall of each object", text)
    row_count = (len(shown) - 1) // _CURVES_IN_A_ROW + 1
    grid = section.figure(9, 2 * row_count, row_count, _CURVES_IN_A_ROW, squeeze=False)
    with grid as all_axes:
        for axes in all_axes.flat[len(shown) :]:
            axes.set_axis_off()
        for axes, column in zip(all_axes.flat, shown, strict=False):
            truth = is_present[:, column]
            precision, recall, _ = precision_recall_curve(truth, probabilities[:, column])
            axes.step(recall, precision, where="post", color=INK)
            is_claimed = probabilities[:, column] > WORTH_CLAIMING
            if is_claimed.any():
                axes.plot(is_claimed[truth].mean(), truth[is_claimed].mean(), "o", color=INK)
            title = f"{short(names[column])}: AP {precisions[column]:.2f}, n = {truth.sum()}"
            axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.03), ylim=(0, 1.05))
            axes.set_title(title, fontsize=9)
    return section


def _mistakes(
    held_out: HeldOut,
    names: list[str],
    is_present: np.ndarray,
    probabilities: np.ndarray,
    evidence: Mapping[str, np.ndarray],
    columns: np.ndarray,
) -> Section:
    """Return cards for each object's least probable misses, and its most probable false claims."""
    cards = []
    for column in columns:
        rising = np.argsort(probabilities[:, column])
        is_claimed = probabilities[rising, column] > WORTH_CLAIMING
        truth = is_present[rising, column]
        worst = {
            "missed": rising[truth & ~is_claimed],
            "falsely claimed": rising[is_claimed & ~truth][::-1],
        }
        for kind, rows in worst.items():
            for row in rows[:_MISTAKES_SHOWN]:
                photo = photo_at(held_out.folder / held_out.files[row])
                if photo and "object_maps" in evidence:
                    photo = heat_map(photo, evidence["object_maps"][row, column])
                lines = [held_out.files[row], f"{probabilities[row, column]:.0%}"]
                image = picture(photo, CARD_SIDE) if photo else None
                cards.append(Card(f"{names[column]}, {kind}", lines, [image], right=False))

    text = "A mistake may also be the label's." if cards else "There are none."
    if cards and "object_maps" in evidence:
        text = f"The lit patches are where the model looked for the object. {text}"
    return Section("Missed and falsely claimed objects", text, cards=cards)


def _what_depth_changed(
    held_out: HeldOut, labels: Labels, evidence: Mapping[str, np.ndarray]
) -> Section:
    """Compare the answers from the photo alone with those from photo and depth."""

    def scored(inputs: str) -> Scores:
        truth = held_out.columns["objects"]
        return decision.score_probabilities(evidence[inputs], held_out.labels, truth, labels)

    alone = scored("photo")
    both = scored("photo+depth")
    rows = [("rooms", alone.metrics["rooms"], both.metrics["rooms"])]
    for name in labels.objects:
        before, after = (scores.metrics["per_object"][name]["score"] for scores in (alone, both))
        rows.append((name, before, after))
    rows.append(("total", alone.score, both.score))
    header = ("points for", "photo alone", "with depth", "gain")
    table = (header, [(name, before, after, after - before) for name, before, after in rows])

    gains = np.array(list(both.units.values())) - list(alone.units.values())
    helped = [row for row in np.argsort(-gains)[:_CHANGES_SHOWN] if gains[row] > 0]
    harmed = [row for row in np.argsort(gains)[:_CHANGES_SHOWN] if gains[row] < 0]
    cards = []
    for row in helped + harmed:
        lines = [f"{gains[row]:+g} points"]
        for title, item in (("photo alone", alone.items[row]), ("with depth", both.items[row])):
            lines.append(f"{title}: {item['room'] or 'no room'} {item['found']} {item['false']}")
        image = thumbnail(held_out.folder / held_out.files[row])
        cards.append(Card(held_out.files[row], lines, [image], right=bool(gains[row] > 0)))

    text = (
        f"Depth gained points on {np.sum(gains > 0)} of the {len(gains)} frames, "
        f"and lost points on {np.sum(gains < 0)}."
    )
    return Section("What depth changed", text, tables=[table], cards=cards)
