"""Dye maps from a spectral image.

Each pixel's spectrum is fitted as a non-negative sum of the dyes' spectra, by block principal
pivoting: Kim and Park, SIAM J. Sci. Comput. 33, 3261 (2011), doi:10.1137/110821172. A spectrum adds
up to 1, so a dye's map is its light in all the channels.

Spectra that are not given come from the readings where each dye has channels of its own. Otherwise
they come from the pixels that are most nearly of one dye alone.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.core.limits import check_amounts
from codedlight.core.remarks import Remarks
from codedlight.core.series import spread_indices
from codedlight.io.arrays.views import Framewise
from codedlight.io.result import Result, Spectra
from codedlight.singlepixel.files.spectra import read_spectra
from codedlight.singlepixel.lifetimes.maps import RECORD

MOST_FRAMES, MOST_PIXELS = 16, 2**14
"""Spectra are found in, and tested on, so many pixels of each of so many frames."""
PUREST = 0.3
"""A dye's spectrum is that of the purest pixels that hold this share of its light."""
DIMMEST = 0.01
"""No channel's noise is taken as that of less than this share of the brightest's light."""
FEWEST_CHANNELS, FLANK, MOST_FOREIGN = 4, 0.2, 0.8
"""A band's shape shows in so many channels a dye. It begins at this share of its peak. A spectrum
that was found holds at most that much of another."""
NEGATIVE, FAINT = 0.03, 0.05
"""A part's spectrum is a dye's if less of it is negative, or if it has less of the light."""
MOST_CONDITION = 1e4
"""Spectra that are more alike than this cannot be told apart in single precision."""
UNEXPLAINED = 0.15
"""The maps are in doubt if they miss this fraction of the image's RMS."""


def amounts(spectra: Array, pixels: Array) -> Array:
    """The non-negative least-squares amounts (dyes, pixels) of spectra in (channels, pixels)."""
    gram, targets = spectra @ spectra.T, (spectra @ pixels).T
    found, present = np.zeros_like(targets), np.ones(targets.shape, bool)
    open_, rounding = np.arange(len(targets)), 1e-9 * abs(targets).max(1, keepdims=True)
    for step in range(20 * len(gram)):
        own = present[open_]
        systems = np.where(own[:, :, None] & own[:, None], gram, np.eye(len(gram)))
        found[open_] = np.linalg.solve(systems, (targets[open_] * own)[..., None])[..., 0]
        wrong = np.where(own, found[open_], found[open_] @ gram - targets[open_]) < -rounding[open_]
        # Changing all at once is quick but may go in circles. Changing the first always ends.
        present[open_] ^= wrong & ((wrong.cumsum(1) == 1) | (step < len(gram)))
        if not len(open_ := open_[wrong.any(1)]):
            break
    return np.asarray(found.T.clip(min=0))


def find_spectra(
    pixels: Array, count: int, wavelengths_nm: tuple[float, ...], parts: Array
) -> Array:
    """The spectra (count, channels) of the purest of these pixels (channels, pixels).

    The ``parts`` that were solved have spectra too, each with no light in the others' channels.
    """
    # In units of shot noise, a faint dye in channels of its own counts for as much as it should.
    means, remedy = pixels.mean(1, keepdims=True), "Give a smaller count."
    scaled = pixels / np.sqrt(means + DIMMEST * means.max())
    basis = np.linalg.eigh(scaled @ scaled.T).eigenvectors[:, ::-1][:, :count]
    rest, total, chosen = basis.T @ scaled, pixels.sum(0), []
    rest = rest / (total + total @ total / total.sum())
    for _ in range(count):
        chosen.append(np.square(rest).sum(0).argmax())
        axis = rest[:, chosen[-1]] / (np.linalg.norm(rest[:, chosen[-1]]) + 1e-300)
        rest = rest - np.outer(axis, axis @ rest)
    has_parts = len(parts) == count
    spectra = _checked(parts.clip(min=0) if has_parts else pixels[:, chosen].T, remedy)
    is_kept = parts.clip(max=0).sum(1) > -NEGATIVE if has_parts else np.zeros(count, bool)
    for _ in range(4):
        light = np.linalg.pinv(spectra.T) @ pixels
        for dye, own in enumerate(light.clip(min=0)):
            order = np.argsort(-own / (abs(light).sum(0) + 1e-300))
            purest = order[: 1 + np.searchsorted(own[order].cumsum(), PUREST * own.sum())]
            if not (is_kept[dye] or (has_parts and own.sum() < FAINT * total.sum())):
                spectra[dye] = pixels[:, purest] @ own[purest]
        spectra = _checked(spectra, remedy)
    order = np.argsort(wavelengths_nm) if wavelengths_nm else np.arange(len(pixels))
    weights = np.square(spectra[:, order])
    spectra = spectra[np.argsort(weights @ np.arange(len(order)) / weights.sum(1))]
    if len(wavelengths_nm) >= FEWEST_CHANNELS * count:
        spectra[:, order] = _purified(spectra[:, order])
    return _checked(spectra, remedy)


def _purified(spectra: Array) -> Array:
    """Spectra from blue to red, less as much of each other as an emission band's shape demands.

    A dye emits nothing where a bluer one begins to, and does not rise again with a redder one.
    """
    for dye, other in permutations(range(len(spectra)), 2):
        own, theirs = spectra[dye], spectra[other]
        rise = np.flatnonzero(theirs[: theirs.argmax() + 1] > FLANK * theirs.max())
        if other < dye:
            share = (own[rise] / theirs[rise]).min()
        else:
            start, peak = max(rise[0] - 1, own.argmax()), rise[-1]
            share = max(own[peak] - own[start], 0) / max(theirs[peak] - theirs[start], 1e-9)
        spectra[dye] = (own - min(share, MOST_FOREIGN) * theirs).clip(min=0)
        spectra[dye] /= spectra[dye].sum()
    return spectra


def _checked(spectra: Array, remedy: str) -> Array:
    """Spectra that add up to 1, unless some cannot be told from the others."""
    totals = spectra.sum(1, keepdims=True)
    if not (np.isfinite(spectra).all() and (totals > 0).all()):
        raise InputError(f"a dye has no light in these channels, or a value is NaN. {remedy}")
    if len(spectra) > spectra.shape[1] or np.linalg.cond(spectra / totals) > MOST_CONDITION:
        raise InputError(f"these channels cannot tell {len(spectra)} such dyes apart. {remedy}")
    return np.asarray(spectra / totals)


def _sample(result: Result) -> Array:
    """Pixels (channels, pixels) from all through the image, with any bins added up."""
    axes, lengths = result.layout.axes, result.layout.shape[:-2]
    others = {axis: n for axis, n in zip(axes, lengths, strict=True) if axis not in "ch"}
    step = math.ceil(math.sqrt(math.prod(result.layout.shape[-2:]) / MOST_PIXELS))
    kept, frames = [axis for axis in axes if axis in "ch"], []
    for index in spread_indices(list(others.values()), MOST_FRAMES):
        at = dict(zip(others, index, strict=True))
        frame = result.image[tuple(at.get(axis, slice(None)) for axis in axes)][..., ::step, ::step]
        frame = frame.sum(kept.index("h")) if "h" in kept else frame
        frames.append(frame.reshape(len(frame), -1))
    return np.concatenate(frames, 1, dtype=float)


def _given(result: Result, spectra: Spectra) -> tuple[list[str], Array]:
    channels = result.layout.length("c")
    if isinstance(spectra, str | os.PathLike):
        spectra = read_spectra(Path(spectra), result.layout.wavelengths_nm, channels)
    rows = list(spectra.values()) if isinstance(spectra, Mapping) else list(np.atleast_2d(spectra))
    if not rows or {np.shape(row) for row in rows} != {(channels,)}:
        raise InputError(
            f"the image has {channels} channels, but the spectra do not. Give them as (dyes, "
            "channels), or as a table with a column of wavelengths."
        )
    names = [str(name) for name in spectra] if isinstance(spectra, Mapping) else []
    return names, _checked(np.array(rows, float), "Check the spectra, and leave out any repeat.")


def unmix(result: Result, given: Spectra | None, count: int | None) -> Result:
    """``Result.unmix``."""
    layout = result.layout
    if "c" not in layout.axes or layout.labels:
        raise InputError("this result has no channels to unmix. Give a spectral image.")
    check_amounts(count=count)
    if given is not None and count is not None:
        raise InputError("given spectra tell how many dyes there are. Leave out count.")
    pixels, path = _sample(result), given if isinstance(given, str | os.PathLike) else None
    if given is not None:
        with blaming(path):
            names, spectra = _given(result, given)
    elif (count := count or (result.details.get("dyes") if layout.emission_nm else None)) is None:
        raise InputError("nothing tells how many dyes this image holds. Give count, or spectra.")
    elif not pixels.max() > 0:
        raise InputError("this image is black, and shows no spectra. Check its capture.")
    else:
        parts = np.array(result.details.get("part_spectra", []))
        names, spectra = [], find_spectra(pixels.clip(min=0), count, layout.emission_nm, parts)
    peaks = [
        f", {layout.emission_nm[at]:.0f} nm" if layout.emission_nm else ""
        for at in spectra.argmax(1)
    ]
    names = names or [f"dye {number}{peak}" for number, peak in enumerate(peaks, 1)]
    missed = np.linalg.norm(pixels - spectra.T @ amounts(spectra, pixels)) / (
        np.linalg.norm(pixels) or 1
    )
    remarks = _remarks(result, names, spectra, float(missed), given is not None)
    axis = layout.axes.index("c")
    shape = (*layout.shape[:axis], len(spectra), *layout.shape[axis + 1 :])

    @lru_cache(1)
    def maps(others: tuple[int, ...]) -> Array:
        frame = result.image[(*others[:axis], slice(None), *others[axis:])]
        return amounts(spectra, frame.reshape(len(frame), -1)).reshape(-1, *shape[-2:])

    image = Framewise(shape, lambda at: maps((*at[:axis], *at[axis + 1 :]))[at[axis]])
    return replace(
        result,
        image=np.asarray(image) if isinstance(result.image, np.ndarray) else image,
        layout=replace(layout, shape=shape, emission_nm=(), labels=tuple(names)),
        provenance=result.provenance | remarks.record(),
        interval=None,
        inputs=(*result.inputs, *([Path(path)] if path else [])),
    )


def _remarks(
    result: Result, names: list[str], spectra: Array, missed: float, given: bool
) -> Remarks:
    source = "the given spectra" if given else "spectra found in the image"
    note = f"Unmixed with {source}, which miss {missed:.1%} of the image: {'; '.join(names)}."
    doubt = (
        f"The spectra miss {missed:.0%} of the image, so a dye is missing or its spectrum is "
        "wrong. Add it, or measure each dye alone on this instrument."
    )
    doubts = (doubt,) * (missed > UNEXPLAINED)
    if not given and len(names) > (shown := result.details.get("profiles", math.inf)):
        doubts += (
            f"The readings show only {shown} spectra above their noise, so some of these "
            f"{len(names)} maps are parts of one dye. Give a smaller count.",
        )
    details: dict[str, object] = {"spectra": dict(zip(names, spectra.tolist(), strict=True))}
    if decays := result.details.get(RECORD):
        own = {
            key: [each[at % len(each)] for at in spectra.argmax(1)] for key, each in decays.items()
        }
        least = np.square(np.linalg.pinv(spectra.T)) @ np.square(decays["least_light"])
        details[RECORD] = own | {"least_light": np.sqrt(least).tolist()}
    verdicts = result.frame_verdicts
    is_doubted = (verdicts == "doubtful").any(result.layout.axes.index("c"), keepdims=True)
    first = verdicts.take([0], result.layout.axes.index("c"))
    each = np.where(is_doubted | bool(doubts), "doubtful", first)
    whole = result.remarks + Remarks((note,), details, doubts)
    return whole.for_frames(each.repeat(len(names), result.layout.axes.index("c")))
