"""The colours of a dye's light, and when it arrives."""

import math
from collections.abc import Sequence

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.limits import check_amounts

PEAKS_NM = (470.0, 530.0, 600.0)
"""A blue, a green and an orange dye, whose spectra overlap as those of real ones do."""
BLUE_SIDE_NM, RED_SIDE_NM = 15.0, 32.0
"""Standard deviations: an emission band rises steeply, and has a long red tail."""

SHORTEST_NS = 1e-9
"""Stands in for a lifetime or a pulse's width of zero."""
TAIL_LIFETIMES, MOST_PULSES = 15, 1000
"""Earlier pulses are followed until e⁻¹⁵ of their light is left, but no more than so many."""


def dye_spectra(wavelengths_nm: Sequence[float], peaks_nm: Sequence[float] = PEAKS_NM) -> Array:
    """Emission spectra, by default of the three dyes of ``dye_maps``.

    ``numpy.tensordot(spectra.T, maps, 1)`` is then the image ``(c, y, x)``.

    Parameters
    ----------
    wavelengths_nm : sequence of float
        Of the detector's channels.
    peaks_nm : sequence of float
        Where each dye is brightest.

    Returns
    -------
    numpy.ndarray
        Float32 ``(dyes, c)``. Each row sums to 1, unless its dye lies far outside the channels.
    """
    away = np.asarray(wavelengths_nm, float) - np.asarray(peaks_nm, float)[:, None]
    bands = np.exp(-0.5 * (away / np.where(away < 0, BLUE_SIDE_NM, RED_SIDE_NM)) ** 2)
    return np.asarray(bands / bands.sum(axis=1, keepdims=True).clip(min=0.1), np.float32)


def decays(
    lifetime_ns: Array | float,
    bins: int,
    bin_ns: float,
    *,
    period_ns: float | None = None,
    delay_ns: float = 0.0,
    width_ns: float = 0.0,
) -> Array:
    """The share of a dye's photons that arrives in each bin, for single exponential decays.

    A lifetime of 0 gives the instrument response. ``image * decays(...)`` is ``(h, y, x)``.

    Parameters
    ----------
    lifetime_ns : float or numpy.ndarray
        One lifetime, or a map of them.
    bins : int
        How many arrival-time bins.
    bin_ns : float
        The width of each.
    period_ns : float, optional
        From one pulse to the next. With it, the tails of earlier pulses wrap into the bins.
    delay_ns, width_ns : float
        The centre and the standard deviation of a Gaussian instrument response.

    Returns
    -------
    numpy.ndarray
        Float32 ``(h, ...)``. It sums to 1 over bins that fill the period.
    """
    from scipy.special import erfcx, ndtr

    check_amounts(bins=bins, bin_ns=bin_ns, period_ns=period_ns)
    lifetimes, which = np.unique(np.maximum(lifetime_ns, SHORTEST_NS), return_inverse=True)
    width_ns, pulses_ns = max(width_ns, SHORTEST_NS), np.zeros(1)
    if period_ns:
        earlier = math.ceil((TAIL_LIFETIMES * lifetimes[-1] + delay_ns) / period_ns)
        pulses_ns = period_ns * np.arange(-min(earlier, MOST_PULSES), 2)
    arrived, ratio = np.zeros((bins + 1, len(lifetimes))), width_ns / lifetimes
    for pulse_ns in pulses_ns + delay_ns:
        # The integral of a Gaussian convolved with an exponential, in two forms that stay finite.
        since = (np.arange(bins + 1)[:, None] * bin_ns - pulse_ns) / width_ns
        rising = np.exp(-(since**2) / 2) * erfcx(abs(ratio - since) / 2**0.5) / 2
        falling = np.exp(np.minimum(ratio * (ratio / 2 - since), 0)) - rising
        arrived += ndtr(since) - np.where(since < ratio, rising, falling)
    shares = np.diff(arrived, axis=0).clip(min=0).astype(np.float32)
    return shares[:, which.ravel()].reshape(bins, *np.shape(lifetime_ns))
