"""From the tiles' diagnostics to the verdict: lines for the user, and figures for the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from statistics import mode
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.findings import numbered
from codedlight.core.remarks import Remarks, blank_remarks
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

Blank: TypeAlias = Literal["unlit", "featureless", "saturated", "below dark", "unusable"]
Fault: TypeAlias = Literal["fit", "prediction", "halves", "unseen", "prior"]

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
FAINT = 0.015
"""Below this contrast a tile shows dust and fringes from other planes, which no image predicts.
Blank glass in real captures has 0.009 to 0.02, but faint specimens go down to 0.012."""
FAINT_SHARE = 0.3
"""What has less than this share of the largest contrast around it is faint beside that."""
BAD_PREDICTION = 0.7
"""A tile is in doubt above this prediction error, where the null's is 1. Right images of real
specimens have up to about 0.4, and wrong geometries from 0.75."""
BAD_FIT = 0.35
"""The same for the unexplained share of the fitted frames. Real captures leave up to 0.2."""
BAD_DISAGREEMENT_RAD, BAD_DISAGREEMENT_SHARE = 0.15, 0.5
"""The same if the halves' slow phases differ by more than both this angle and this share of it."""
BAD_UNSEEN = 4.0
"""The same if the phase that no LED shows is over that angle, and so many times what they show
well. Sections, smears and charts have up to 3, and cells that come out hollow or lost from 4."""
BAD_TILES = 0.25
"""The share of all structure that such tiles must hold to flag the whole result."""


@dataclass(frozen=True)
class TileDiagnostics:
    """What solving one colour of one tile showed. The values are plain, so JSON can store them."""

    pupil_terms: list[float]
    dark_level: float
    hot_pixels: int
    saturated_pixels: int
    blank: Blank | None = None
    unexplained: float | None = None
    """This and the next are those of ``GoodnessOfFit``."""
    misfit: float | None = None
    contrast: float = 0.0
    prediction_error: float | None = None
    """Both are those of ``Prediction``."""
    slow_phase_rad: float = 0.0
    disagreement_rad: float | None = None
    """The RMS of the slow phase, and of its error as two halves of the frames show it."""
    unseen_rad: float = 0.0
    seen_rad: float = 0.0
    """Both are those of ``unseen_and_seen_rad``, where no LED is near the aperture's edge."""
    novelty: float | None = None
    """A model's. Above 1, the specimen looks unlike its training data."""
    model_share: float | None = None
    spoiled: bool = False
    """Both are those of ``LearnedFit``."""
    contradicts_patterns: bool = False
    has_dirt: bool = False
    """That of ``Estimate``."""
    left_out_frames: Sequence[int] = ()
    shift_px: Sequence[float] = (0.0, 0.0)
    """(y, x), by which this colour was registered."""
    followed: bool = False
    """Whether its fit began from another time point's."""
    is_sliced: bool = False
    """Whether its depths were given, so that its defocus was not fitted."""
    heights_um: Sequence[float] = ()
    """With all in focus, its lowest and its highest."""

    @property
    def defocus_um(self) -> float:
        return self.pupil_terms[0]

    @property
    def aberration_rad(self) -> float:
        return float(np.linalg.norm(self.pupil_terms[1:]))

    def is_judged(self, faint: float) -> bool:
        """Whether its frames show enough to test the image. A faint tile can pass, but not fail."""
        tested = self.prediction_error is not None or self.unexplained is not None
        return tested and not self.blank and (self.contrast > faint or self.fault is None)

    @property
    def fault(self) -> Fault | None:
        """The first test that the tile fails."""
        allowed_rad = max(BAD_DISAGREEMENT_RAD, BAD_DISAGREEMENT_SHARE * self.slow_phase_rad)
        predicts_well = self.prediction_error is not None and self.prediction_error < BAD_FIT
        if (self.unexplained or 0) > BAD_FIT and not predicts_well:
            return "fit"
        if (self.prediction_error or 0) > BAD_PREDICTION:
            return "prediction"
        if (self.disagreement_rad or 0) > allowed_rad:
            return "halves"
        if self.spoiled:
            return "prior"
        least_rad = max(BAD_DISAGREEMENT_RAD, BAD_UNSEEN * self.seen_rad)
        return "unseen" if self.unseen_rad > least_rad else None


class Misplaced(NamedTuple):
    """The finding that the specimen does not lie where it was solved."""

    advice: str
    error: float
    """The prediction error of a fit that follows the advice."""
    limit: float
    """A tile with a larger one is taken to suffer from this cause."""


def _faint(tiles: Sequence[TileDiagnostics]) -> float:
    return max(FAINT, FAINT_SHARE * max(tile.contrast for tile in tiles))


def named_frames(numbers: list[int]) -> str:
    """Such as "frames 4, 5", from their indices."""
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


def _blank(
    tiles: list[list[TileDiagnostics]], shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Why (images, tiles, colours) are blank, and which (images, colours) are unusable or blank."""
    reasons = np.array([[colour.blank or "" for colour in tile] for tile in tiles])
    reasons = reasons.reshape(prod(shape) // reasons.shape[1], -1, reasons.shape[1])
    unusable = (reasons == "unusable").any(axis=1)
    return reasons, unusable, (reasons != "").all(axis=1) | unusable


def of_each_image(
    tiles: list[list[TileDiagnostics]],
    shape: tuple[int, ...],
    fitted: bool,
    misplaced: Misplaced | None,
) -> Array:
    """The verdict on each image and colour alone. The arguments are as in ``blank_images``."""
    blank = _blank(tiles, shape)[2]
    each = len(tiles) // len(blank)
    verdicts = [
        [
            summarise(list(own), fitted, misplaced).verdict
            for own in zip(*tiles[at : at + each], strict=True)
        ]
        for at in range(0, len(tiles), each)
    ]
    return np.where(blank, "doubtful", verdicts).reshape(shape)


def blank_images(
    tiles: list[list[TileDiagnostics]], shape: tuple[int, ...], axes: Sequence[str]
) -> Remarks:
    """The doubt about images in which no tile holds signal. A dark corner alone is no fault.

    A tile that has light but no usable frames is one, since the specimen there is lost.
    ``tiles`` has each tile's colours, image by image. ``shape`` and ``axes`` are those of the
    result's leading axes, colour included.
    """
    reasons, unusable, blank = _blank(tiles, shape)
    if not blank.any():
        return Remarks()
    commonest = mode(np.where(unusable, "unusable", reasons[:, 0])[blank].tolist())
    return blank_remarks(blank.reshape(shape), axes, "frames", CAUSES[commonest])


def sharing(tiles: list[list[TileDiagnostics]], blends: bool) -> Remarks:
    """What the time points of a series took from each other. ``tiles`` has each tile's colours."""
    followed = [colour.followed for tile in tiles for colour in tile]
    if not any(followed):
        return Remarks()
    note = (
        f"Followed the specimen through time: {sum(followed):,} of the series' {len(followed):,} "
        "tiles began from a neighbouring time point's."
    )
    note += " The rest were solved alone." * (not all(followed))
    note += " Time points on both sides inform each image where they agree with it." * blends
    return Remarks((note,), {"followed_tiles": sum(followed)})


def _doubt(tiles: list[TileDiagnostics]) -> str:
    """What most of the tiles that fail have in common."""
    fault = mode(tile.fault for tile in tiles if tile.fault)
    failed = [tile for tile in tiles if tile.fault == fault]
    if fault == "unseen":
        return (
            "Most of this specimen's phase varies more slowly than these LEDs can show, so wide "
            "cells may be too thin or missing. Put LEDs at the aperture's edge, as the note on "
            "slow phase says."
        )
    if fault == "prior":
        return (
            "The prior changed the image by more than the frames bear out. Compare with no prior, "
            "and check that it takes and returns images of about 0 to 1, with sigma in those units."
        )
    if fault == "halves":
        return (
            "Two halves of the frames disagree on the slow phase, by "
            f"{2 * (_quantile(failed, lambda tile: tile.disagreement_rad) or 0):.1f} rad. Look for "
            "dust and uneven light, and give a flat field."
        )
    if fault == "prediction":
        error = _quantile(failed, lambda tile: tile.prediction_error) or 0
        cause = (
            f"predicts only {1 - error:.0%} of the detail in parts of them that it was not given"
        )
    else:
        share = min(_quantile(failed, lambda tile: tile.unexplained) or 0, 1)
        cause = f"leaves {share:.0%} of their structure over"
    remedy = "Check the setup against the instrument."
    return f"The image does not explain its frames: it {cause}. {remedy}"


def tile_map(windows: Sequence[Window], tiles: Sequence[TileDiagnostics]) -> dict[str, Any]:
    """One colour's tests for each window, as plain lists. A series gives its worst image's."""

    def worst(values: Iterable[float | None]) -> float | None:
        return max((round(value, 3) for value in values if value is not None), default=None)

    faint, count = _faint(tiles), len(windows)
    judged = [[t for t in tiles[at::count] if t.is_judged(faint)] for at in range(count)]
    return {
        "windows": [[w.left, w.top, w.width, w.height] for w in windows],
        "prediction_error": [worst(t.prediction_error for t in own) for own in judged],
        "disagreement_rad": [worst(t.disagreement_rad for t in own) for own in judged],
        "fault": [next((t.fault for t in own if t.fault), None) for own in judged],
    }


def summarise(
    tiles: list[TileDiagnostics], fitted: bool, misplaced: Misplaced | None = None
) -> Remarks:
    """The remarks on every tile of one colour. ``fitted`` is False for the direct methods."""
    tiles = [tile for tile in tiles if not tile.blank] or tiles
    faint = _faint(tiles)
    checked = [tile for tile in tiles if tile.is_judged(faint)]
    defocus, aberration = [t.defocus_um for t in tiles], [t.aberration_rad for t in tiles]
    dark_level = float(np.median([tile.dark_level for tile in tiles]))
    hot, saturated = sum(t.hot_pixels for t in tiles), sum(t.saturated_pixels for t in tiles)
    left_out = sorted({frame for tile in tiles for frame in tile.left_out_frames})
    y, x = np.median([tile.shift_px for tile in tiles], axis=0).tolist()
    unexplained = _quantile(checked, lambda tile: tile.unexplained)
    error = _quantile(checked, lambda tile: tile.prediction_error)
    worse = _quantile(checked, lambda tile: tile.prediction_error, 1 - BAD_TILES)
    details = {
        "tiles": len(tiles),
        "unexplained": unexplained,
        "prediction_error": error,
        "disagreement_rad": _quantile(checked, lambda tile: tile.disagreement_rad),
        "defocus_um": float(np.median(defocus)),
        "aberration_rad": float(np.median(aberration)),
        "dark_level": dark_level,
        "hot_pixels": hot,
        "saturated_pixels": saturated,
        "left_out_frames": left_out,
        "pupil_terms": np.median([tile.pupil_terms for tile in tiles], axis=0).tolist(),
        "shift_px": [y, x],
    }
    notes, doubts = [], []
    if checked:
        heights = [height for tile in checked for height in tile.heights_um]
        focus = f"defocus {_span(defocus, '+z.0f', 'µm')}, other "
        focus *= not (heights or checked[0].is_sliced)
        notes.append(f"Pupil: {focus}aberration {_span(aberration, '.2f', 'rad')}.")
        if heights:
            notes.append(f"Height: {_span(heights, '+z.0f', 'µm')}.")
    if dark_level > 0:
        notes.append(f"Removed a dark level of {dark_level:.3g}, with stray light.")
    for count, kind in ((hot, "hot or dead"), (saturated, "saturated")):
        if count:
            notes.append(f"Ignored about {count:,} {kind} pixels.")
    if left_out:
        frames = named_frames(left_out)
        notes.append(f"Left out {frames} wherever dead or saturated.")
    if dirty := sum(tile.has_dirt for tile in tiles):
        notes.append(
            "Left out patches of dark-field light that the image cannot explain, such as dirt far "
            f"from the focus gives, in {dirty} of {len(tiles)} tiles. Fine detail may be missing "
            "or striped there."
        )
    if x or y:
        notes.append(f"Registered to the middle colour by ({x:+.2f}, {y:+.2f}) camera pixels.")
    if np.mean([tile.contradicts_patterns for tile in tiles]) > 0.5:
        doubts.append(
            "The frames are not bright and dark field as their patterns say. Check the order of "
            "the frames, that [patterns] is the file that was shown, [frames] exposures_ms, and "
            "any given calibration."
        )
    elif misplaced and (worse or 0) > misplaced.limit:
        doubts.append(
            f"{misplaced.advice} That predicts {1 - misplaced.error:.0%} of the detail in parts of "
            f"the frames that a fit is not given, and this image only {1 - (worse or 0):.0%}."
        )
    elif _quantile(checked, lambda tile: float(tile.fault is not None), 1 - BAD_TILES):
        doubts.append(_doubt(checked))
    elif error is not None:
        notes.append(
            f"The image predicts {1 - error:.0%} of the detail in parts of the frames that its "
            "fit had not seen, where chance gives none."
        )
        if bad := sum(tile.fault is not None for tile in checked):
            notes.append(
                f"{bad} of {len(checked)} tiles fail a test. The report's map shows which."
            )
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
    if shares := [tile.model_share for tile in tiles if tile.model_share is not None]:
        details["model_share"] = float(np.mean(shares))
    misfit = None if error is None and not doubts else _quantile(checked, lambda tile: tile.misfit)
    return Remarks(tuple(notes), details, tuple(doubts), misfit, unfamiliar)


def per_colour(setup: FpmSetup, name: str, remarks: list[Remarks]) -> Remarks:
    """Each colour's remarks as one, with their details as a list under ``name``."""
    total = Remarks(details={name: [own.details for own in remarks]})
    for wavelength_nm, own in zip(setup.optics.wavelength_nm, remarks, strict=True):
        label = f"{wavelength_nm:g} nm: " * (setup.channels > 1)
        notes, doubts = (tuple(label + line for line in lines) for lines in (own.notes, own.doubts))
        total += replace(own, notes=notes, details={}, doubts=doubts)
    return total
