"""What there is to say of a mosaic: the remarks on its fields, and on the seams between them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist

from codedlight.core.arrays import Array
from codedlight.core.findings import LISTED, numbered
from codedlight.core.layout import Layout
from codedlight.core.remarks import Remarks, with_frame_verdicts
from codedlight.fpm.diagnostics.verdict import CAUSES
from codedlight.fpm.result import RECORD, record_of
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.slides.placing import Outcome, Seam
from codedlight.fpm.slides.store import Solved
from codedlight.fpm.solvers.stitching import legendre_surface

DOUBTS: dict[Outcome, str] = {
    "disagrees": (
        "show different things where they should overlap. Check that [axes] positions_um is in "
        "the fields' order, in micrometres and along the image's axes, and check the magnification."
    ),
    "ambiguous": (
        "overlap where the specimen repeats, and their stated positions do not tell which repeat "
        "is meant. Give better positions, or scan with more overlap."
    ),
}
"""The outcomes that put a mosaic in doubt, and what is said of their fields."""
FIGURES = re.compile(r"[-+]?\d[\d.,]*( to [-+]?\d[\d.,]*)?| across the field")
"""The numbers and ranges in a line."""
LEAST_TOLD = 0.03
"""Vignetting that takes a smaller share of the light is not worth a line."""


class Joined(NamedTuple):
    """How the fields were joined at one time point."""

    corners: Array
    """(fields, yx), in the mosaic's pixels."""
    seams: list[Seam]
    levels: Array
    """Those of ``matched_levels``, averaged over the planes."""

    def pairs(self, *outcomes: Outcome) -> list[tuple[int, int]]:
        return [seam.fields for seam in self.seams if seam.outcome in outcomes]

    @property
    def unchecked(self) -> bool:
        """Whether no seam bears the positions out."""
        return len(self.corners) > 1 and not self.pairs("matched")

    @property
    def loose(self) -> list[int]:
        """The fields that no chain of seams ties to the largest group."""
        ties = np.array(self.pairs("matched", "slight", "repeats"), int).reshape(-1, 2).T
        graph = coo_array((np.ones(ties.shape[1]), tuple(ties)), (len(self.corners),) * 2)
        groups = connected_components(graph, directed=False)[1]
        return np.flatnonzero(groups != np.bincount(groups).argmax()).tolist()


def _fields(numbers: Sequence[int]) -> str:
    return f"field{'s' * (len(numbers) > 1)} {numbered(numbers)}"


def moved(moves_um: Array, least_um: float, evidence: str) -> tuple[str, ...]:
    """A line on these moves (fields, 2), if any two differ by more than ``least_um``."""
    most_um = pdist(moves_um).max(initial=0)
    line = (
        f"Moved the fields by up to {most_um:.1f} µm against each other, to match their {evidence}."
    )
    return (line,) * bool(most_um > least_um)


def _gathered(lines: Sequence[Sequence[str]], typical: int) -> tuple[str, ...]:
    """Each field's lines, with one example for those that differ only in their numbers."""
    kinds: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for number, own in enumerate(lines):
        for line in own:
            kinds[FIGURES.sub("", line)][number].append(line)
    gathered = []
    for kind in kinds.values():
        example, label = typical if typical in kind else min(kind), ""
        if len(kind) < len(lines) or any(own != kind[example] for own in kind.values()):
            others = [number for number in kind if number != example]
            alike = "the others" if len(kind) == len(lines) > 2 else _fields(others)
            label = f"Field {example + 1}{f' (and, with other figures, {alike})' * bool(others)}: "
        gathered += [label + line for line in kind[example]]
    return tuple(gathered)


def _on_glass(remarks: Remarks) -> bool:
    """Whether a field is doubted only for showing nothing, which on a slide is no fault."""
    return bool(remarks.doubts) and all(CAUSES["featureless"] in line for line in remarks.doubts)


def _seam_doubts(joined: Sequence[Joined]) -> tuple[str, ...]:
    doubts = []
    for outcome, cause in DOUBTS.items():
        pairs = sorted({pair for each in joined for pair in each.pairs(outcome)})
        named = "; ".join(f"{i + 1} and {j + 1}" for i, j in pairs[:LISTED])
        more = f"; and {len(pairs) - LISTED} more pairs" * (len(pairs) > LISTED)
        doubts += [f"Fields {named}{more} {cause}"] * bool(pairs)
    return tuple(doubts)


def _seam_notes(joined: Joined, focus_um: Array) -> tuple[str, ...]:
    counts, count = Counter(seam.outcome for seam in joined.seams), len(joined.corners)
    words: dict[Outcome, str] = {
        "matched": "matched",
        "slight": "matched on little detail",
        "repeats": "matched at the nearest of several repeats",
        "blank": "with too little to tell",
        "ambiguous": "ambiguous",
        "disagrees": "in disagreement",
    }
    told = ", ".join(f"{counts[key]} {text}" for key, text in words.items() if counts[key])
    notes = [f"Stitched {count} field{'s' * (count > 1)}." + f" Overlaps: {told}." * bool(told)]
    if joined.unchecked:
        notes.append("No overlap proves the fields' positions, so those cannot be checked.")
        if not joined.seams:
            notes.append("No two fields overlap. If they should, check that positions_um is in µm.")
    elif loose := joined.loose:
        notes.append(f"Only the stage's positions tie {_fields(loose)} to the rest.")
    if np.ptp(focus_um):
        notes.append(
            f"Focused each field, from {focus_um.min():+z.1f} to {focus_um.max():+z.1f} µm."
        )
    if joined.seams:
        gains, offsets = np.exp(2 * joined.levels[:, 0, 0]), joined.levels[:, 1, 0]
        notes.append(
            f"Matched the fields' light by factors of {gains.min():.2f} to {gains.max():.2f}, and "
            f"their phase by offsets of up to {abs(offsets).max():.2f} rad and tilts."
        )
        shading = np.ptp(legendre_surface(joined.levels[0, 0], (32, 32), np.s_[:, :]))
        if (lost := 1 - np.exp(-2 * shading)) > LEAST_TOLD:
            notes.append(f"Evened out vignetting of {lost:.0%}, which all the fields share.")
    return tuple(notes)


def _details(
    field: Layout, solved: Sequence[Solved], joined: Sequence[Joined], focus_um: Array
) -> dict[str, Any]:
    """The fields at the first time point, and the seams at the one that fared worst."""
    centres = np.array([each.corners + np.divide(field.shape[-2:], 2) for each in joined])
    centres, worst = (
        centres[..., ::-1].round(3),
        max(joined, key=lambda own: len(own.pairs(*DOUBTS))),
    )
    fields = [
        {
            "centre_px": centres[0, number].tolist(),
            "defocus_um": float(focus_um[number]),
            "gain": round(float(np.exp(2 * joined[0].levels[number, 0, 0])), 4),
            "verdict": own.remarks.verdict,
            "notes": own.remarks.notes,
            "doubts": own.remarks.doubts,
        }
        for number, own in enumerate(solved)
    ]
    seams = [
        {"fields": list(pair), "outcome": outcome, "correlation": round(correlation, 3)}
        for pair, outcome, correlation in worst.seams
    ]
    later = {"centres_px": centres.tolist()} if len(joined) > 1 else {}
    return {"field_shape": list(field.shape[-2:]), "fields": fields, "seams": seams} | later


def summarise(
    setup: FpmSetup, field: Layout, solved: Sequence[Solved], joined: Sequence[Joined]
) -> Remarks:
    """The remarks on the whole. Its figures of the fit are those of one typical field."""
    leading, glass = field.shape[:-2], [_on_glass(own.remarks) for own in solved]
    if not all(glass):
        solved = [
            own._replace(remarks=Remarks(("It shows only bare glass.",))) if bare else own
            for own, bare in zip(solved, glass, strict=True)
        ]
    each = [own.remarks for own in solved]
    ties = Counter(number for pair in joined[0].pairs("matched") for number in pair)
    typical = max(
        range(len(each)),
        key=lambda n: (
            bool(each[n].doubts),
            each[n].misfit is not None,
            bool(each[n].details),
            ties[n],
        ),
    )
    verdicts = np.array([own.frame_verdicts(leading) for own in each])
    doubted, checked = (verdicts == "doubtful").any(axis=0), (verdicts == "fits").any(axis=0)
    by_time = [field.length(axis) if axis == "t" else 1 for axis in field.axes]
    doubted = doubted | np.reshape([bool(own.pairs(*DOUBTS)) for own in joined], by_time)
    checked = checked & np.reshape([not own.unchecked for own in joined], by_time)
    focus_um = setup.optics.defocus_um[len(setup.optics.defocus_um) // 2] + np.array(
        [own.focus_change_um for own in solved]
    )
    mosaic = _details(field, solved, joined, focus_um) | {"typical_field": typical}
    mosaic["focus_change_um"] = solved[typical].focus_change_um
    whole = replace(
        sum(each, Remarks()),
        notes=_gathered([own.notes for own in each], typical) + _seam_notes(joined[0], focus_um),
        details=each[typical].details | {RECORD: record_of(setup), "mosaic": mosaic},
        doubts=_seam_doubts(joined) + _gathered([own.doubts for own in each], typical),
    )
    whole = whole if checked.any() or whole.doubts else replace(whole, misfit=None)
    verdicts = np.select([doubted, checked], ["doubtful", "fits"], "unchecked")
    return with_frame_verdicts(whole, verdicts, field.axes)
