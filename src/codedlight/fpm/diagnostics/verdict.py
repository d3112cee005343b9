"""From the tiles' diagnostics to the verdict: lines for the user, and figures for the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from statistics import mode
from typing import Literal, TypeAlias

import numpy as np

from codedlight.core.findings import numbered
from codedlight.core.remarks import Remarks, blank_remarks
from codedlight.fpm.setup import FpmSetup

Blank: TypeAlias = Literal["unlit", "featureless", "saturated", "below dark", "unusable"]

CAUSES: dict[Blank, str] = {
    "unlit": (
        "they hold no signal, only the same level whichever LED is on. Check that the LEDs light "
        "and that the shutter is open, and the exposure, which may be zero or saturate the camera."
    ),
    "featureless": (
        "they hold no signal, only an even level and noise. Check the LEDs and the shutter. If "
        "this is an empty field in bright light, give [frames] dark, which tells it from darkness."
    ),
    "saturated": (
        "they hold no signal, since the values reach [frames] saturation. Shorten the exposure, "
        "or give saturation in the saved values' own units."
    ),
    "unusable": (
        "those that this method needs hold no signal, in all or part of the field, since they are "
        "saturated or dead. Shorten the exposure, and check the LEDs and [frames] saturation."
    ),
    "below dark": (
        "even the brightest frame is below [frames] dark. Give dark in the saved values' own "
        "units, or leave it out to have it estimated."
    ),
}
"""For each reason that ``why_blank`` can give, the cause and the remedy."""
BAD_PREDICTION = 0.6
BAD_FIT = 0.35
"""The unexplained share above which a tile does not fit. Real captures leave up to about 0.2."""
BAD_TILES = 0.25
"""The share of all structure that such tiles must hold to flag the whole result."""
FAINT = 0.025
"""Below this contrast a tile shows dust and fringes from other planes, which no image explains."""


@dataclass(frozen=True)
class TileDiagnostics:
    """What solving one colour of one tile showed. The values are plain, so JSON can store them."""

    pupil_terms: list[float]
    dark_level: float
    hot_pixels: int
    saturated_pixels: int
    blank: Blank | None = None
    unexplained: float | None = None
    """This and the next two are those of ``GoodnessOfFit``."""
    misfit: float | None = None
    contrast: float = 0.0
    prediction_error: float | None = None
    disagreement_rad: float | None = None
    novelty: float | None = None
    """A model's. Above 1, the specimen looks unlike its training data."""
    contradicts_patterns: bool = False
    evened_frames: Sequence[int] = ()
    """Those whose vignetting was divided out."""
    left_out_frames: Sequence[int] = ()
    shift_px: Sequence[float] = (0.0, 0.0)
    """(y, x), by which this colour was registered."""

    @property
    def defocus_um(self) -> float:
        return self.pupil_terms[0]

    @property
    def aberration_rad(self) -> float:
        return float(np.linalg.norm(self.pupil_terms[1:]))


def _frames(numbers: list[int]) -> str:
    return f"frame{'s' * (len(numbers) > 1)} {numbered(numbers)}"


def _span(values: list[float], form: str, unit: str) -> str:
    low, high = (format(value, form) for value in (min(values), max(values)))
    return f"{low} {unit}" if low == high else f"{low} to {high} {unit} across the field"


def _quantile(
    tiles: list[TileDiagnostics],
    figure: Callable[[TileDiagnostics], float | None],
    quantile: float = 0.5,
) -> float | None:
    """A figure's quantile over the tiles that have it, each counting by its structure."""
    pairs = [(figure(tile), tile.contrast**2 + 1e-12) for tile in tiles if figure(tile) is not None]
    if not pairs:
        return None
    values, weights = np.array(pairs).T
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))


def blank_images(
    tiles: list[list[TileDiagnostics]], shape: tuple[int, ...], axes: Sequence[str]
) -> Remarks:
    """The doubt about images in which no tile holds signal. A dark corner alone is no fault.

    A tile that has light but no usable frames is one, since the specimen there is lost.
    ``tiles`` has each tile's colours, image by image. ``shape`` and ``axes`` are those of the
    result's leading axes, colour included.
    """
    reasons = np.array([[colour.blank or "" for colour in tile] for tile in tiles])
    reasons = reasons.reshape(prod(shape) // reasons.shape[1], -1, reasons.shape[1])
    unusable = (reasons == "unusable").any(axis=1)
    blank = (reasons != "").all(axis=1) | unusable
    if not blank.any():
        return Remarks()
    commonest = mode(np.where(unusable, "unusable", reasons[:, 0])[blank].tolist())
    return blank_remarks(blank.reshape(shape), axes, "frames", CAUSES[commonest])


def summarise(tiles: list[TileDiagnostics], fitted: bool) -> Remarks:
    """The remarks on every tile of one colour. ``fitted`` is False for the direct methods."""
    tiles = [tile for tile in tiles if not tile.blank] or tiles
    checked = [
        tile
        for tile in tiles
        if tile.unexplained is not None and (tile.contrast > FAINT or tile.unexplained < BAD_FIT)
    ]
    defocus, aberration = [t.defocus_um for t in tiles], [t.aberration_rad for t in tiles]
    dark_level = float(np.median([tile.dark_level for tile in tiles]))
    hot, saturated = sum(t.hot_pixels for t in tiles), sum(t.saturated_pixels for t in tiles)
    evened = sorted({frame for tile in tiles for frame in tile.evened_frames})
    left_out = sorted({frame for tile in tiles for frame in tile.left_out_frames})
    y, x = np.median([tile.shift_px for tile in tiles], axis=0).tolist()
    unexplained = _quantile(checked, lambda tile: tile.unexplained)
    details = {
        "tiles": len(tiles),
        "unexplained": unexplained,
        "prediction_error": _quantile(tiles, lambda tile: tile.prediction_error),
        "disagreement_rad": _quantile(tiles, lambda tile: tile.disagreement_rad),
        "defocus_um": float(np.median(defocus)),
        "aberration_rad": float(np.median(aberration)),
        "dark_level": dark_level,
        "hot_pixels": hot,
        "saturated_pixels": saturated,
        "evened_frames": evened,
        "left_out_frames": left_out,
        "pupil_terms": np.median([tile.pupil_terms for tile in tiles], axis=0).tolist(),
        "shift_px": [y, x],
    }
    notes, doubts = [], []
    if checked:
        notes.append(
            f"Pupil: defocus {_span(defocus, '+z.0f', 'µm')}, other aberration "
            f"{_span(aberration, '.2f', 'rad')}."
        )
    if dark_level > 0:
        notes.append(f"Removed a dark level of {dark_level:.3g}, with stray light.")
    for count, kind in ((hot, "hot or dead"), (saturated, "saturated")):
        if count:
            notes.append(f"Ignored about {count:,} {kind} pixels.")
    if evened:
        notes.append(f"Evened out the vignetting of {_frames(evened)}.")
    if left_out:
        frames = _frames(left_out)
        notes.append(f"Left out {frames} wherever dead, saturated or cut by the bright-field edge.")
    if x or y:
        notes.append(f"Registered to the middle colour by ({x:+.2f}, {y:+.2f}) camera pixels.")
    worst = _quantile(checked, lambda tile: tile.unexplained, 1 - BAD_TILES)
    if np.mean([tile.contradicts_patterns for tile in tiles]) > 0.5:
        doubts.append(
            "The frames are not bright and dark field as their patterns say. Check the order of "
            "the frames, and that [patterns] is the file that was shown."
        )
    elif worst is not None and worst > BAD_FIT:
        doubts.append(
            f"The image does not explain its frames: {min(worst, 1):.0%} of "
            "their structure is left over. Check the setup against the instrument."
        )
    elif unexplained is not None:
        notes.append(f"The image explains {1 - unexplained:.0%} of the frames' structure.")
    elif fitted:
        notes.append(
            "The frames have too little structure or overlap, so the fit cannot be checked."
        )
    else:
        notes.append("This method fits nothing, so the result cannot be checked.")
    novelty = _quantile(tiles, lambda tile: tile.novelty)
    unfamiliar = None if novelty is None else novelty > 1
    if unfamiliar:
        notes.append("The specimen looks unlike those that the model was trained on.")
    misfit = _quantile(checked, lambda tile: tile.misfit)
    return Remarks(tuple(notes), details, tuple(doubts), misfit, unfamiliar)


def per_colour(setup: FpmSetup, name: str, remarks: list[Remarks]) -> Remarks:
    """Each colour's remarks as one, with their details as a list under ``name``."""
    total = Remarks(details={name: [own.details for own in remarks]})
    for wavelength_nm, own in zip(setup.optics.wavelength_nm, remarks, strict=True):
        label = f"{wavelength_nm:g} nm: " * (setup.channels > 1)
        notes, doubts = (tuple(label + line for line in lines) for lines in (own.notes, own.doubts))
        total += replace(own, notes=notes, details={}, doubts=doubts)
    return total
