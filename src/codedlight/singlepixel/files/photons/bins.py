"""From a counter's raw bins and detectors to the h and c axes that the setup describes."""

import math
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.schema import Axes
from codedlight.singlepixel.setup import SinglePixelSetup

MOST_BINS = 64
"""Without ``bin_ns``. Finer bins cost time and memory, and hardly sharpen a lifetime."""
ROUNDING = 0.01
"""Of a bin: widths and periods are stated to a few digits only."""
FADED = 10
"""A decay with fewer photons in its last lit bin has faded. With more, its window ended there."""
MOST_EMPTY = 8
"""The bins span at most so many times the decay, however long the laser's period."""
GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples spread evenly between 0 and 1."""


class Binning(NamedTuple):
    """So many bins, each of ``factor`` raw ones, which need not be a whole number."""

    length: int
    factor: float
    bin_ns: float | None = None
    period_ns: float | None = None
    fold: float | None = None
    """The raw bins in one period, if the counter saw only every so many pulses."""

    def of_photons(self, raw_bins: Array, ticks: Array) -> Array:
        """Each photon's bin, or ``length`` and more if it came too late for any.

        Where a raw bin straddles two, its photons' ticks share them out.
        """
        if self.factor.is_integer() and not self.fold:
            return raw_bins // int(self.factor)
        times = raw_bins + ticks % 2**20 * GOLDEN % 1
        return np.asarray((times % self.fold if self.fold else times) // self.factor, np.intp)

    def of_curves(self, curves: Array) -> Array:
        """Curves (..., raw bins) as (..., length). Whole counts stay whole."""
        raw = curves.shape[-1]
        offsets = np.arange(0, raw, self.fold) if self.fold else np.zeros(1)
        edges = np.minimum(offsets[:, None] + self.factor * np.arange(self.length + 1), raw)
        whole = np.minimum(edges.astype(int), raw - 1)
        below = curves.cumsum(-1, float)[..., whole] - curves[..., whole] * (whole + 1 - edges)
        if curves.dtype.kind != "f":
            shifts = np.arange(below[..., 0, 0].size).reshape(*curves.shape[:-1], 1, 1) * GOLDEN % 1
            below = np.floor(below + shifts + 1e-9).astype(np.int64)
        return np.asarray(np.diff(below).sum(-2))


ALL_TIMES = Binning(1, 2.0**30)
"""For a setup with no h axis."""


def binning(decay: Array, raw_ns: float | None, period_ns: float | None, axes: Axes) -> Binning:
    """The bins for a file whose photons together have this ``decay``, in all its raw bins.

    Empty bins at the end are kept if the decay faded into them. If it stops short, the counter was
    blind there, and they would shorten every lifetime.
    """
    if "h" not in axes.names:
        return ALL_TIMES
    raw_ns = raw_ns or axes.bin_ns
    if not raw_ns:
        raise InputError("this does not state the width of its bins. Add [axes] bin_ns.")
    used, period = len(np.trim_zeros(decay, "b")), axes.period_ns or period_ns
    span: float = min(len(decay), MOST_EMPTY * used) if decay[used - 1] < FADED else used
    fold = None
    if period:
        span = min(span, period / raw_ns)
        pulses = (period_ns or period) / period
        is_divided = pulses > 1.5 and abs(pulses - round(pulses)) < ROUNDING
        fold = (period_ns or period) / round(pulses) / raw_ns if is_divided else None
    factor = axes.bin_ns / raw_ns if axes.bin_ns else _default_factor(int(span + ROUNDING))
    factor = round(factor) if abs(factor - round(factor)) < ROUNDING else factor
    # A joined bin must be whole to half a raw one. A raw one is kept as the counter made it.
    count = int((span + 0.5) / factor + ROUNDING) if factor > 1 else math.ceil(span - ROUNDING)
    if factor < 1 or not count:
        raise InputError(
            f"its bins are {raw_ns:.6g} ns wide and span {span * raw_ns:.4g} ns. Give [axes] "
            "bin_ns and period_ns between those, or remove them."
        )
    bin_ns = axes.bin_ns or float(f"{factor * raw_ns:.10g}")
    return Binning(count, float(factor), bin_ns, period and float(f"{period:.10g}"), fold)


def _default_factor(span: int) -> int:
    """Of the factors that give from half of ``MOST_BINS`` to all, the least wasteful."""
    least = max(-(-span // MOST_BINS), 1)
    return min(range(least, max(2 * span // MOST_BINS, least) + 1), key=lambda one: span % one)


class Detectors(NamedTuple):
    """Each detector's channel, or −1 if it is left out, and a note on that."""

    channels: Array
    notes: list[str]

    @property
    def length(self) -> int:
        return int(self.channels.max()) + 1

    def summed(self, counts: Array) -> Array:
        """Counts (detectors, ...) as (channels, ...)."""
        return np.array([counts[self.channels == at].sum(0) for at in range(self.length)])


def detectors(photons: Array, setup: SinglePixelSetup) -> Detectors:
    """The channels, given each detector's photons. With no c axis there is one, their sum."""
    lit, stated = np.flatnonzero(photons), setup.readings.detectors
    chosen, wavelengths = lit if stated is None else np.array(stated), setup.axes.wavelengths_nm
    if stated is None and wavelengths and len(lit) < len(wavelengths) >= len(photons) > 1:
        chosen = np.arange(len(wavelengths))
    listed = ", ".join(map(str, lit))
    if not np.isin(chosen, lit).any():
        raise InputError(f"only detectors {listed} have photons. Correct [readings] detectors.")
    channels = np.full(max(len(photons), chosen.max() + 1), -1)
    channels[chosen] = np.arange(len(chosen)) * ("c" in setup.axes.names)
    note = (
        f'The photons of detectors {listed} were added together. To keep them apart, add "c" to '
        "[axes] names. To choose among them, set [readings] detectors."
    )
    return Detectors(channels, [note] * (stated is None and len(lit) > 1 > int(channels.max())))
