"""The pulse's time, the period and the background, from the decay of a whole image.

One pixel has too few photons to tell them, and the image has millions. Its decay is fitted as a
non-negative sum of exponentials. A measured response may be shifted, as it is seldom measured at
the dye's own wavelength. With none, the pulse is at the start of the first bin, unless the decay
plainly rises later: then the response is taken to be Gaussian, and is fitted too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize_scalar, nnls
from scipy.special import ndtr, ndtri

from codedlight.core.arrays import Array
from codedlight.core.schema import Axes
from codedlight.singlepixel.lifetimes.decay import DecayModel

FEWEST_BINS = 8
"""Fewer cannot tell a shift or a background from a lifetime."""
FINE_BINS = 256
"""A response is interpolated to at least so many times."""
FAINTEST = 1e-6
"""Smaller shares of a response are left out."""
EXPONENTIALS = 16
"""In the sum that is fitted."""
LONGEST, OF_WINDOW = 2.0, 1 / 3
"""What outlasts so many times the mean lifetime, and this share of all the bins, is background."""
CLEAR = 12.0
"""The fall in χ² that an assumption must give way to."""


@dataclass(frozen=True)
class Fit:
    """A model, and how it fits a decay."""

    model: DecayModel
    chi_square: float
    curve: Array
    background: float = 0.0
    """In the decay's own units, over all the bins."""


def _fit(
    model: DecayModel,
    decay: Array,
    sigmas: Array,
    delay_ns: float = 0.0,
    longest_ns: float = np.nan,
    flat: bool = True,
) -> Fit:
    longest = np.fmin(longest_ns, model.bins * model.bin_ns * LONGEST)
    lifetimes = np.geomspace(min(model.bin_ns, longest / 4) / 2, longest, EXPONENTIALS)
    columns = np.r_[model.decays(lifetimes, delay_ns), [model.flat * flat]]
    amounts, residual = nnls((columns / sigmas).T, decay / sigmas, maxiter=1000)
    return Fit(model, residual**2, amounts @ columns, amounts[-1])


def _shifted(model: DecayModel, decay: Array, sigmas: Array, reach_ns: float) -> Fit:
    """The fit with the response's best shift, up to so far either way."""

    def chi_square(delay_ns: float) -> float:
        return _fit(model, decay, sigmas, delay_ns).chi_square

    delays = np.linspace(-reach_ns, reach_ns, 9)
    nearest, step = min(delays, key=chi_square), delays[1] - delays[0]
    bounds, options = (nearest - step, nearest + step), {"xatol": model.bin_ns / 200}
    delay = float(minimize_scalar(chi_square, bounds=bounds, options=options).x)
    return _fit(replace(model, start_ns=model.start_ns + delay), decay, sigmas)


def _measured(bare: DecayModel, counts: Array) -> Iterator[DecayModel]:
    """A measured response without its dark level: bin by bin, and smoothly within the bins."""
    level = np.median(counts) if len(counts) >= FEWEST_BINS else 0
    scatter = 1.48 * np.median(abs(counts - level)) * bool(level)
    above = np.where(counts > level + 3 * scatter, counts - level, 0)
    shares = above / above.sum() if above.any() else counts.clip(min=0) / counts.clip(min=0).sum()
    steps = -(-FINE_BINS // bare.bins)
    if steps > 1:
        # On this scale a Gaussian's running sum is a straight line, and any other is nearly one.
        sigmas = ndtri(np.r_[0, shares.cumsum()].clip(FAINTEST, 1 - FAINTEST))
        arrived = PchipInterpolator(np.arange(bare.bins + 1), sigmas)
        fine = np.diff(ndtr(arrived(np.arange(bare.bins * steps + 1) / steps)))
        fine = np.where(fine > FAINTEST, fine, 0)
        yield replace(bare, response=fine, steps=steps, start_ns=bare.bin_ns / steps / 2)
    yield replace(bare, response=shares, start_ns=bare.bin_ns / 2)


def _gaussians(bare: DecayModel, decay: Array) -> Iterator[DecayModel]:
    """Responses of several widths, at the middle of the decay's rise."""
    steps, peak = -(-FINE_BINS // bare.bins), int(decay.argmax())
    (low,) = np.nonzero(decay[:peak] < (decay[peak] + decay.min()) / 2)
    middle = low.max(initial=-1) + 1
    rise = max(peak - middle + 1, 1)
    for width in rise * np.geomspace(0.1, 1.5, 16):
        offsets = np.arange(-math.ceil(4 * width * steps), math.ceil(4 * width * steps) + 1) / steps
        shares = np.exp(-0.5 * (offsets / width) ** 2)
        start_ns = (middle + offsets[0]) * bare.bin_ns
        yield replace(bare, response=shares / shares.sum(), steps=steps, start_ns=start_ns)


def fit_instrument(
    axes: Axes, response: Array | None, decay: Array, sigmas: Array
) -> tuple[DecayModel, list[str]]:
    """The model that suits a ``decay`` (bins,) of this noise, and a line for what was inferred."""
    assert axes.bin_ns is not None
    bins, window_ns = len(decay), len(decay) * axes.bin_ns
    bare = DecayModel(bins, axes.bin_ns, axes.period_ns or window_ns, np.ones(1))
    stated = bare if response is None else next(_measured(bare, response))
    if bins < FEWEST_BINS or not decay.sum() > CLEAR * np.linalg.norm(sigmas):
        return stated, []
    best, notes = _fit(stated, decay, sigmas), []

    def rivals(model: DecayModel) -> Iterator[DecayModel]:
        if response is not None:
            return _measured(model, response)
        return _gaussians(model, decay) if decay.argmax() else iter(())

    for period_ns in (bare.period_ns, None)[: 2 - bool(axes.period_ns)]:
        for model in rivals(replace(bare, period_ns=period_ns)):
            found = _shifted(model, decay, sigmas, max(axes.bin_ns, window_ns / 32))
            is_other = best.model is stated or period_ns != best.model.period_ns
            if found.chi_square < best.chi_square - CLEAR * is_other:
                best, shift_ns = found, found.model.start_ns - model.start_ns
    model = best.model
    if model is not stated and response is not None:
        notes.append(f"The response was shifted by {shift_ns:+.3f} ns to meet the decay's rise.")
    elif model is not stated:
        peak_ns = model.start_ns + model.response.argmax() * model.bin_ns / model.steps
        notes.append(
            f"The decay rises after the first bin, so a Gaussian response at {peak_ns:.2f} ns was "
            "fitted. A measured one, as [readings] response, is more exact."
        )
    if axes.period_ns is None and model is not stated:
        wraps = f"a pulse every {window_ns:.4g} ns" if model.period_ns else "no earlier pulse"
        notes.append(f"[axes] period_ns is not given. The decay suits {wraps}.")
    return model, notes


def wraps_at_its_end(model: DecayModel, decay: Array, sigmas: Array) -> bool:
    """Whether the last bin plainly runs on into the first, although the period is longer."""
    window_ns = model.bins * model.bin_ns
    if model.bins < FEWEST_BINS or (model.period_ns or 0) < window_ns + 2 * model.bin_ns:
        return False
    stated, filled = (
        _shifted(replace(model, period_ns=period_ns), decay, sigmas, model.bin_ns).chi_square
        for period_ns in (model.period_ns, window_ns)
    )
    return filled < min(stated - CLEAR, stated / 2)


def fit_background(model: DecayModel, decay: Array, sigmas: Array) -> Fit:
    """The fit, with a background only if long lifetimes clearly cannot stand in for it."""
    free = replace(_fit(model, decay, sigmas), background=0.0)
    if model.bins < FEWEST_BINS or not decay.sum() > CLEAR * np.linalg.norm(sigmas):
        return free
    found, longest_ns = free, np.nan
    for _ in range(3):  # The background lengthens the first mean.
        rest = decay - found.background * model.flat
        mean_ns = float(model.lifetimes_ns(rest @ model.times_ns / rest.sum()))
        longest_ns = np.maximum(LONGEST * mean_ns, OF_WINDOW * model.bins * model.bin_ns)
        found = _fit(model, decay, sigmas, 0, longest_ns)
        if found.background > 0.99 * decay.sum():
            return free
    without = _fit(model, decay, sigmas, 0, longest_ns, flat=False)
    return found if found.chi_square < without.chi_square - CLEAR else free
