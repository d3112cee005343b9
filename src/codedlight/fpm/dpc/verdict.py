"""Whether a phase-contrast image fits: how well each frame is predicted from all the others.

    unexplained = (E − N) / E₀

E is the squared error of that prediction, N the part of it that is the camera's noise, and E₀ the
null: the error to expect of frames that differ as much, but have nothing to do with their patterns.
The right setup leaves about 0, a mirrored order 0.75, and unrelated frames 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.findings import numbered
from codedlight.core.remarks import Remarks
from codedlight.fpm.diagnostics.verdict import Blank
from codedlight.fpm.dpc.frames import LitFrames
from codedlight.fpm.dpc.solver import Solution
from codedlight.fpm.dpc.sources import gap, slowest_period_um
from codedlight.fpm.dpc.spectra import residual_makers, squared
from codedlight.fpm.physics.pupil import stated_terms
from codedlight.fpm.setup import FpmSetup

BAD_FIT = 0.4
"""About half of what the least wrong order of four frames leaves."""
COARSE_SHARE = 0.8
"""The coarse grid is judged over this much of its band, since its edges are mirrored exactly."""
ABOVE_NOISE = 1.5
"""A ring has structure if its power is this many times the noise's, beyond chance."""
SIGMAS = 5.0
SECOND_ORDER = 0.005
"""Absorption alone makes frames differ by up to this share of its power, which the null allows."""
THINNER = -1.0
"""A phase with less skew is that of objects thinner than their background."""
MUCH_UNMEASURED = 0.1
"""With a larger share of the contrast at frequencies that are lost, so is much of the phase."""
MANY_SATURATED = 0.1
"""With a larger share of saturated pixels, the frames' contrast is visibly clipped."""


@dataclass(frozen=True)
class Prediction:
    """How one image's frames predict each other."""

    unexplained: float | None = None
    """None if the frames differ only by noise, or are too few."""
    misfit: float | None = None
    """The error's size over the noise's. None if there is nothing to predict."""
    unmeasured: float = 0.0
    """The share of the null at frequencies too slow for the source, where only thickness shows."""

    @property
    def sentence(self) -> str:
        if self.unexplained is not None:
            share = max(1 - self.unexplained, 0)
            return f"The other frames predict {share:.0%} of each one's phase contrast."
        if self.misfit is not None:
            return "The frames differ only by noise: they show absorption, and no phase."
        return "The frames are too few or too plain to test, so the image cannot be checked."


@dataclass(frozen=True)
class Findings:
    """What solving one colour of one image showed."""

    blank: Blank | None
    lit: tuple[int, ...]
    hot_pixels: int
    saturated_pixels: int
    saturated_share: float
    prediction: Prediction = Prediction()
    shading_degree: int = 0
    blank_share: float = 0.0
    skew: float = 0.0


def prediction(solution: Solution) -> Prediction:
    """The test over the whole field."""
    count = len(solution.fine.contrast)
    if count < 3:
        return Prediction()
    white = solution.fine.sampled[0].white_noise
    thinning = solution.coarse.contrast.size / solution.fine.contrast.size
    crossover = COARSE_SHARE / 2 / solution.coarse.cycles.max()
    slowest = gap(solution.fine.transfer.setup)
    totals, everywhere, has_specimen = np.zeros(4), np.zeros(2), False
    for inversion, noise in ((solution.coarse, white * thinning), (solution.fine, white)):
        sample, transfer, areas = inversion.sampled
        makers = residual_makers(transfer, sample.radii)
        errors = squared(np.einsum("fgk,gk->fk", makers, sample.values[0])).sum(axis=0)
        spare = squared(makers).sum(axis=(0, 1))
        # Of these degrees of freedom, the frames' common part holds no differences between them.
        null = (spare - squared(makers.sum(axis=1)).sum(axis=0) / count) * sample.differences
        null += SECOND_ORDER * (sample.energy - (count - 1) * sample.differences)
        needed = noise * (ABOVE_NOISE + SIGMAS / np.sqrt(np.bincount(sample.rings)))
        own = areas * ((sample.radii < crossover) == (inversion is solution.coarse))
        structured = (sample.mean(sample.differences) > needed)[sample.rings]
        totals += np.stack([errors, null, noise * spare, null * (sample.radii < slowest)]) @ (
            own * structured
        )
        everywhere += np.stack([errors, noise * spare]) @ own
        has_specimen |= bool((sample.mean(sample.energy) / count > needed).any())
    error, null, noise, slow = totals
    misfit = float(np.sqrt(everywhere[0] / everywhere[1]))
    if not null:
        return Prediction(None, misfit if has_specimen else None)
    return Prediction(max(float((error - noise) / null), 0.0), misfit, float(slow / null))


def findings(frames: LitFrames, solution: Solution | None) -> Findings:
    """The figures of one image, which has no ``solution`` if its frames are blank."""
    share = frames.saturated_pixels / max(frames.intensities.size, 1)
    counts = frames.hot_pixels, frames.saturated_pixels
    found = Findings(frames.blank, tuple(frames.lit.tolist()), *counts, share)
    if solution is None:
        return found
    return replace(
        found,
        prediction=prediction(solution),
        shading_degree=solution.shading_degree,
        blank_share=solution.blank_share,
        skew=solution.skew,
    )


def summarise(setup: FpmSetup, images: list[Findings]) -> Remarks:
    """The remarks on every image of one colour. The one that fits worst decides."""
    images = [image for image in images if not image.blank] or images
    worst = max(
        (image.prediction for image in images), key=lambda p: (p.unexplained or 0, p.misfit or 0)
    )
    hot, saturated = max(i.hot_pixels for i in images), sum(i.saturated_pixels for i in images)
    left_out = sorted({f for i in images for f in range(setup.frame_count) if f not in i.lit})
    terms, blank_share = stated_terms(setup.optics), float(np.mean([i.blank_share for i in images]))
    details = {
        "method": "dpc",
        "unexplained": worst.unexplained,
        "defocus_um": float(terms[0]),
        "aberration_rad": float(np.linalg.norm(terms[1:])),
        "pupil_terms": terms.tolist(),
        "hot_pixels": hot,
        "saturated_pixels": saturated,
        "left_out_frames": left_out,
        "shading_degree": max(image.shading_degree for image in images),
        "blank_share": blank_share,
    }
    if images[0].blank:
        return Remarks(details=details)
    notes = ["Solved by differential phase contrast."]
    doubts: list[str] = []
    for count, kind in ((hot, "hot or dead"), (saturated, "saturated")):
        notes += [f"About {count:,} pixels are {kind}."] * bool(count)
    if left_out:
        notes.append(f"Left out frame {numbered(left_out)} wherever dead, saturated or repeated.")
    if details["shading_degree"]:
        notes.append("Evened out each frame's illumination.")
    if blank_share:
        notes.append(f"Levelled the phase on the {blank_share:.0%} of the field that is blank.")
    if (period_um := slowest_period_um(setup)) is not None:
        lost = max(image.prediction.unmeasured for image in images) > MUCH_UNMEASURED
        (doubts if lost else notes).append(
            f"The source stops short of the aperture's edge, so phase with periods over "
            f"{period_um:.3g} µm is not measured: wide objects come out hollow."
            + " This specimen has such objects. Light it up to the edge."
            * lost
        )
    if np.median([image.skew for image in images]) < THINNER:
        notes.append(
            "The specimen is thinner than its background. Cells are not, so for cells the patterns "
            "are stated half a turn off: add 180 to each of [patterns] angles_deg, or to [leds] "
            "rotation_deg."
        )
    if max(image.saturated_share for image in images) > MANY_SATURATED:
        doubts.append(
            "Much of the frames is saturated, which clips their contrast. Shorten the exposure."
        )
    if (worst.unexplained or 0) > BAD_FIT:
        doubts.append(
            f"The frames do not predict each other: {min(worst.unexplained or 0, 1):.0%} of their "
            "phase contrast is left over. Check the patterns' order and directions, and that the "
            "specimen kept still."
        )
    else:
        notes.append(worst.sentence)
    return Remarks(tuple(notes), details, tuple(doubts), worst.misfit)
