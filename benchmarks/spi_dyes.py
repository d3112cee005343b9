"""Dyes and their decays under a single-pixel microscope. It shares no physics with codedlight."""

import numpy as np
from scipy import ndimage
from scipy.linalg import hadamard
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from benchmarks.spi_simulator import pictures_of

WAVELENGTHS_NM = np.linspace(450, 700, 32)
PERIOD_NS, BINS = 12.5, 32
STEPS_PER_BIN = 64
"""Decays are worked out on so fine a grid, and then added up in bins."""
SMALLEST_NUCLEUS_PX = 50
"""A smaller piece, cut off by the field's edge, has a lifetime but is not scored."""


def coarse_patterns(count, side=32):
    """The ±1 Walsh patterns with the fewest stripes."""
    rows = hadamard(side)
    rows = rows[np.argsort((np.diff(rows) != 0).sum(1))]
    down, across = np.divmod(np.arange(side**2), side)
    chosen = np.argsort(down**2 + across**2, kind="stable")[:count]
    return (rows[down[chosen], :, None] * rows[across[chosen], None, :]).astype(np.int8)


def emission(peaks_nm, wavelengths_nm=WAVELENGTHS_NM):
    """Spectra (dyes, channels) that add up to 1, steep on the blue side as a real dye's is."""
    beyond = wavelengths_nm - np.array(peaks_nm)[:, None]
    spectra = np.exp(-0.5 * (beyond / np.where(beyond < 0, 15, 30)) ** 2)
    return spectra / spectra.sum(1, keepdims=True)


def decays(lifetimes_ns, pulse=None, bins=BINS, period_ns=PERIOD_NS):
    """The share (lifetimes, bins) of the photons in each bin, earlier pulses' included.

    ``pulse`` is the (time, standard deviation) of the instrument's response, in nanoseconds.
    """
    times = (np.arange(bins * STEPS_PER_BIN) + 0.5) * period_ns / (bins * STEPS_PER_BIN)
    fine = np.exp(-(times - times[0]) / np.array(lifetimes_ns, float)[:, None])
    if pulse is not None:
        flash = np.exp(-0.5 * ((times - pulse[0]) / pulse[1]) ** 2)
        fine = np.fft.irfft(np.fft.rfft(fine) * np.fft.rfft(flash)).clip(min=0)
    binned = fine.reshape(len(fine), bins, -1).sum(2)
    return binned / binned.sum(1, keepdims=True)


def nuclei_in(tile):
    """Labels of the nuclei, with touching ones parted, and each pixel's nearest label."""
    smooth = ndimage.gaussian_filter(tile, 1)
    inside = ndimage.binary_fill_holes(smooth > 0.7 * threshold_otsu(smooth))
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 2)
    cores = ndimage.label(inside & (depth > 0.75 * ndimage.maximum_filter(depth, 15)))[0]
    labels = watershed(-depth, cores, mask=inside)
    nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)[1]
    return labels, labels[tuple(nearest)]


def counted(patterns, cube, photons, rng, mode="pairs", dark=0.0):
    """Counts (..., readings) of a cube (..., y, x), and the cube at ``photons`` a pair in all."""
    pictures = pictures_of(patterns, mode, cube.shape[-1] // patterns.shape[-1])
    light = cube.reshape(-1, pictures[0].size) @ pictures.reshape(len(pictures), -1).T
    scale = photons / (light.sum(0).mean() * (1 if mode == "single" else 2))
    counts = rng.poisson((light * scale).clip(min=0) + dark).astype(np.float32)
    counts = counts[:, ::2] - counts[:, 1::2] if mode == "differences" else counts
    return counts.reshape(*cube.shape[:-2], -1), cube * scale


def lifetime_bounds(patterns, image, regions, lifetimes_ns, pulse):
    """The Cramér-Rao bound on each region's lifetime, as a relative standard deviation.

    It is for one who knows every outline and the texture within it, and so has only a brightness
    and a lifetime to find for each. ``image`` is in photons, and ``regions`` counts from 1.
    """
    pictures = pictures_of(patterns, "pairs", len(image) // patterns.shape[-1])
    masks = regions == np.arange(1, len(lifetimes_ns) + 1)[:, None, None]
    light = np.tensordot(masks * image, pictures, ((1, 2), (1, 2)))
    shares = decays(lifetimes_ns, pulse)
    slopes = (decays(lifetimes_ns * 1.001, pulse) - shares) / 0.001
    parts = [
        (light[:, None] * each[..., None]).reshape(len(light), -1) for each in (shares, slopes)
    ]
    jacobian = np.concatenate(parts)
    information = jacobian / (parts[0].sum(0) + 1e-9) @ jacobian.T
    return np.sqrt(np.diag(np.linalg.pinv(information))[len(light) :])
