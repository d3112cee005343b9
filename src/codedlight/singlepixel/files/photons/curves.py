"""Which of a Becker & Hickl file's decay curves belongs to which picture."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.singlepixel.files.photons.frames import names_a_series
from codedlight.singlepixel.setup import SinglePixelSetup


def arranged(counts: Array, setup: SinglePixelSetup, notes: list[str]) -> Array:
    """(detectors, blocks, rows, columns, bins) as (detectors, frames, readings, bins).

    Curves are pictures in the order saved. But if the blocks, or an image's rows, number just the
    pictures, then each holds a curve for every detector.
    """
    count, (inputs, blocks, rows, columns, bins) = setup.reading_count, counts.shape
    curves: Array = counts.reshape(inputs, blocks, rows * columns, bins)
    lit = np.flatnonzero(curves.any(axis=(0, 1, 3)))[-1] + 1
    needed = -(-lit // count) * count
    if needed < rows * columns and needed - lit <= 1:
        notes.append(
            f"The {rows * columns - needed} empty curves that end each block were left out."
        )
        curves = curves[:, :, :needed]
    each = curves.shape[2]
    if each % count and not blocks % count:
        curves = np.moveaxis(curves, 2, 1).reshape(-1, blocks, bins)
    elif count not in (columns, each) and rows == count:
        curves = np.moveaxis(counts, 3, 1).reshape(-1, blocks * rows, bins)
    else:
        curves = curves.reshape(inputs, -1, bins)
    total, names = curves.shape[1], setup.axes.names
    is_series = names_a_series(setup)
    spare = total % count
    if total < count or (spare and not is_series) or (spare and blocks > 1 and count % each):
        raise InputError(
            f"this holds {blocks} × {each} decay curves, but a frame is {count} readings. "
            + (setup.cycling_remedy(each) or "Correct [readings] mode or [patterns] count.")
            + ' If the last frame of a series is unfinished, add "t" to [axes] names.'
            * (total > count and not is_series)
        )
    if spare:
        notes.append(f"{spare} curves after the last whole frame were left out.")
    frames = curves[:, : total - spare].reshape(len(curves), -1, count, bins)
    if "c" in names and len(frames) == 1:
        # With no routing, SPCM saves each detector's curves as one more block.
        channels = len(setup.axes.wavelengths_nm or [0]) if is_series else frames.shape[1]
        if not frames.shape[1] % channels:
            return frames.reshape(-1, channels, count, bins).swapaxes(0, 1)
    return frames
