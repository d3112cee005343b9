"""Frames as the linear model wants them: the contrast y_f that the specimen adds to a level of 1.

    y_f = 2 (√M − 1) + (R_f − M) / M

R_f is a frame over its own illumination, and M their mean as under even light. To first order y_f
is R_f − 1. Beyond that, a dark specimen dims its own phase contrast, which the division undoes, and
the root makes the common part a change of amplitude.
"""

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter

from codedlight.core.arrays import Array

BRIGHT_PERCENTILE = 90
"""Of M: blank glass, or the clearest part of the specimen."""
LEAST_TRANSMISSION = 0.1
"""Darker places hold stray light more than phase contrast, so they are not amplified further."""
SMOOTHING = 0.25
"""In units of λ / NA. The divisor is blurred by this much, to keep its noise out."""


def resized(images: Array, shape: tuple[int, ...], soft: bool = False) -> Array:
    """(..., y, x) on another grid over the same field, through the cosine transform.

    With ``soft``, the upper half of the frequencies that are kept fades out.
    """
    if images.shape[-2:] == shape and not soft:
        return images
    terms = images
    for axis, new in ((-1, shape[1]), (-2, shape[0])):
        kept = min(new, terms.shape[axis])
        terms = fft.dct(terms, axis=axis, norm="forward").take(np.arange(kept), axis)
        if soft:
            fade = np.sin(np.pi / 2 * np.minimum(2 - 2 * np.arange(kept) / kept, 1)) ** 2
            terms *= fade.astype(terms.dtype).reshape(-1, *(1,) * (-1 - axis))
    for axis, new in ((-2, shape[0]), (-1, shape[1])):
        terms = fft.idct(terms, n=new, axis=axis, norm="forward")
    return terms


def even_weights(sides: Array) -> Array:
    """(frames,): the mixture of the frames that is lit most nearly evenly from all sides."""
    responses = np.column_stack([np.ones(len(sides)), sides])
    weights = np.linalg.pinv(responses, 0.05)[0].clip(min=0)
    return np.asarray(weights / weights.sum(), np.float32)


def blank_level(frames: Array, sides: Array) -> float:
    """M where the specimen is clearest. A coarse image of the frames (frames, y, x) will do."""
    mean = np.tensordot(even_weights(sides), frames, 1)
    return max(float(np.percentile(mean, BRIGHT_PERCENTILE)), float(mean.mean()))


def contrast_of(relative: Array, sides: Array, cycles: Array) -> Array:
    """y_f in place of R_f (frames, y, x). ``cycles`` (yx) is NA / λ in cycles a pixel."""
    mean = np.tensordot(even_weights(sides), relative, 1)
    relative -= mean
    smooth = gaussian_filter(mean, SMOOTHING / cycles, truncate=2.5)
    relative /= np.maximum(smooth, LEAST_TRANSMISSION)
    relative += 2 * (np.sqrt(np.maximum(mean, 0)) - 1)
    return relative
