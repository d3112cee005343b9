"""What a solver has to say about its image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from codedlight.core.arrays import Array

Verdict: TypeAlias = Literal["fits", "doubtful", "unchecked"]

HEADLINES: dict[Verdict, str] = {
    "fits": "The image fits its data",
    "doubtful": "Do not trust this image",
    "unchecked": "This image cannot be checked",
}
BLANKS_NAMED, BLANKS_STORED = 12, 1000
"""So many blank images of a series are named in words, and so many are listed in its result."""
FRAME_VERDICTS = "frame_verdicts"
"""The detail that ``with_frame_verdicts`` writes."""


@dataclass(frozen=True)
class Remarks:
    """``notes`` are lines for the user, and ``details`` plain JSON values to store with them."""

    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    """Reasons why the image does not fit its data. Any one flags the result."""
    misfit: float | None = None
    """The residual's size over the noise's, or None where the data cannot test the image."""
    unfamiliar: bool | None = None
    """Whether the specimen looks unlike the model's training data. None without a model."""

    @property
    def verdict(self) -> Verdict:
        return "doubtful" if self.doubts else "unchecked" if self.misfit is None else "fits"

    def frame_verdicts(self, shape: tuple[int, ...]) -> Array:
        """A verdict for each image of a series of this shape. By default, that of the whole."""
        runs = self.details.get(FRAME_VERDICTS, [[self.verdict, int(np.prod(shape))]])
        verdicts, lengths = zip(*runs, strict=True)
        return np.repeat(np.array(verdicts, "U9"), lengths).reshape(shape)

    def for_frames(self, verdicts: Array) -> "Remarks":
        """The same remarks on a series of another shape, whose images have these verdicts."""
        details = {key: value for key, value in self.details.items() if key != FRAME_VERDICTS}
        return replace(
            self, details=details | ({FRAME_VERDICTS: _runs(verdicts)} if verdicts.size > 1 else {})
        )

    def record(self) -> dict[str, Any]:
        """Plain values for a result's provenance."""
        return vars(self) | {"verdict": self.verdict}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Remarks":
        """The remarks in a result's provenance."""
        notes, doubts = tuple(record["notes"]), tuple(record["doubts"])
        return cls(notes, record["details"], doubts, record["misfit"], record["unfamiliar"])

    @property
    def reasons(self) -> list[str]:
        """The sentences behind the verdict: the doubts first, then the figures."""
        lines = list(self.doubts)
        if self.misfit is not None:
            lines.append(f"The residual is {self.misfit:.2f} times the noise.")
        elif self.verdict == "unchecked":
            lines += [note for note in self.notes if "cannot be checked" in note]
            lines.append("A wrong setup could go unnoticed.")
        if self.unfamiliar:
            lines.append(
                "The specimen looks unlike the model's training data. "
                "Compare the image with no model."
            )
        elif self.unfamiliar is not None:
            lines.append("The specimen looks like the model's training data.")
        return lines

    def __add__(self, other: "Remarks") -> "Remarks":
        """Both sets of remarks, with the worse of their figures."""
        misfits = [each.misfit for each in (self, other) if each.misfit is not None]
        strange = [each.unfamiliar for each in (self, other) if each.unfamiliar is not None]
        return Remarks(
            self.notes + other.notes,
            self.details | other.details,
            self.doubts + other.doubts,
            max(misfits, default=None),
            max(strange, default=None),
        )


def place(axes: Sequence[str], index: Iterable[int]) -> str:
    """Where an image lies in its series, counted from 1 as people do: "t = 3, z = 1"."""
    return ", ".join(f"{axis} = {at + 1}" for axis, at in zip(axes, index, strict=True))


def _places(axes: Sequence[str], indices: Array) -> str:
    places = "; ".join(place(axes, index) for index in indices[:BLANKS_NAMED])
    more = f" and {len(indices) - BLANKS_NAMED:,} more" * (len(indices) > BLANKS_NAMED)
    return f"{places}{more}, counted from 1"


def _runs(verdicts: Array) -> list[list[Any]]:
    flat = verdicts.ravel()
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    runs = zip(flat[starts].tolist(), np.diff(starts, append=len(flat)).tolist(), strict=True)
    return list(map(list, runs))


def with_frame_verdicts(whole: Remarks, verdicts: Array, axes: Sequence[str]) -> Remarks:
    """``whole`` with the verdict on each image of its series, stored as runs of (verdict, length).

    If only some images are in doubt or unchecked, a line names them.
    """
    flat, doubted = verdicts.ravel(), np.argwhere(verdicts == "doubtful")
    if len(flat) < 2:
        return whole
    whole = whole.for_frames(verdicts)
    unchecked = np.argwhere(verdicts == "unchecked")
    if len(unchecked) and (verdicts == "fits").any():
        line = f"{len(unchecked):,} of {len(flat):,} images ({_places(axes, unchecked)})"
        whole += Remarks((f"Could not be checked: {line}.",))
    if not len(doubted) or (len(doubted) == len(flat) and whole.doubts):
        return whole
    line = f"In doubt: {len(doubted):,} of {len(flat):,} images ({_places(axes, doubted)})."
    if len(doubted) < len(flat):
        line += " The rest stand." if (verdicts == "fits").any() else " The rest are unchecked."
    return whole + (Remarks((line,)) if whole.doubts else Remarks(doubts=(line,)))


def which_frames(chosen: Array) -> str:
    """The frames of a mask, as words for a sentence."""
    if len(chosen) == 1:
        return "this frame"
    return f"{chosen.sum():,} of {len(chosen):,} frames (the first is frame {chosen.argmax() + 1})"


def blank_remarks(blank: Array, axes: Sequence[str], data: str, cause: str) -> Remarks:
    """The doubt about the images that ``blank`` marks. It has one value for each image.

    ``data`` is what the detector's values are called, and ``cause`` says what to do about them.
    """
    indices = np.argwhere(blank)
    if not len(indices):
        return Remarks()
    which = f" in {len(indices):,} of {blank.size:,} images ({_places(axes, indices)})"
    return Remarks(
        details={"blank_count": len(indices), "blank_indices": indices[:BLANKS_STORED].tolist()},
        doubts=(f"The {data} are blank{which * (blank.size > 1)}: {cause}",),
    )
