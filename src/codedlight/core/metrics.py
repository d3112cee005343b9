"""Scores of images against their truth. Arrays are (..., y, x), and each frame gets a score.

    PSNR = 10 log₁₀(peak² / mean squared error)

SSIM is that of Wang et al., IEEE Trans. Image Process. 13, 600 (2004), doi:10.1109/TIP.2003.819861.
"""

import numpy as np
from numpy.typing import ArrayLike

from codedlight.core.arrays import Array

NORMAL_90 = 1.645
"""A normal error is within so many deviations nine times in ten."""
SSIM_WINDOW = 7
"""scikit-image's default, which published single-pixel figures use."""


def _frames(image: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
    image, truth = np.asarray(image, np.float64), np.asarray(truth, np.float64)
    if image.shape != truth.shape:
        raise ValueError(f"the image is shaped {image.shape}, but its truth {truth.shape}")
    return image, truth


def psnr_db(image: ArrayLike, truth: ArrayLike, peak: float | None = None) -> Array:
    """Peak signal-to-noise ratio with no fitted gain. The peak defaults to each truth's own."""
    image, truth = _frames(image, truth)
    peaks = truth.max(axis=(-2, -1)) if peak is None else peak
    return psnr_db_from_error(((image - truth) ** 2).mean(axis=(-2, -1)), peaks)


def psnr_db_from_error(mean_squared_error: ArrayLike, peak: ArrayLike = 1.0) -> Array:
    """The same from errors that are already known, such as those computed on a GPU."""
    error, peak = np.asarray(mean_squared_error, np.float64), np.asarray(peak, np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(10 * np.log10(peak**2 / error))


def ssim(image: ArrayLike, truth: ArrayLike, peak: float | None = None) -> Array:
    """Structural similarity at the same peak. NaN for a black truth or one below 3 × 3 pixels."""
    from skimage.metrics import structural_similarity

    image, truth = _frames(image, truth)
    window = min(SSIM_WINDOW, (min(truth.shape[-2:]) - 1) | 1)
    scores = np.full(truth.shape[:-2], np.nan)
    for frame in np.ndindex(scores.shape):
        top = truth[frame].max() if peak is None else peak
        if top > 0 and window >= 3:
            scores[frame] = structural_similarity(
                image[frame], truth[frame], data_range=top, win_size=window
            )
    return scores


def correlation(image: ArrayLike, truth: ArrayLike) -> Array:
    """Pearson's coefficient, for a reference in other units. NaN where either is flat."""
    image, truth = (part - part.mean((-2, -1), keepdims=True) for part in _frames(image, truth))
    norms = np.linalg.norm(image, axis=(-2, -1)) * np.linalg.norm(truth, axis=(-2, -1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray((image * truth).sum(axis=(-2, -1)) / norms)


def fitted_gain(image: ArrayLike, truth: ArrayLike) -> Array:
    """The factor that brings ``image`` closest to ``truth``, by least squares. 0 if it is black."""
    image, truth = _frames(image, truth)
    energy = (image * image).sum(axis=(-2, -1))
    return np.asarray((image * truth).sum(axis=(-2, -1)) / np.where(energy > 0, energy, 1))
