"""Each pixel's lifetime and phasor, from a result's image and the decay model stored with it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.limits import refuse_memory
from codedlight.core.remarks import Remarks
from codedlight.io.arrays.views import Framewise
from codedlight.io.result import NO_BINS, Phasors, Result
from codedlight.singlepixel.lifetimes.decay import DecayModel

RECORD = "decays"
"""The key of ``Result.details`` that lifetimes are worked out with."""
DIMMEST = 0.1
"""Of the brightness at which a frame's usual photon lies. What is dimmer may be a solver's haze."""


class Decays(NamedTuple):
    """One image's decays."""

    model: DecayModel
    counts: Array
    """(bins, y, x), without the background."""
    light: Array
    """(y, x): their sum, or NaN where that is too little."""

    @property
    def lifetime_ns(self) -> Array:
        times = np.tensordot(self.model.times_ns.astype(np.float32), self.counts, 1)
        return self.model.lifetimes_ns(times / self.light).astype(np.float32)

    @property
    def phasors(self) -> Phasors:
        """At the laser's frequency, calibrated with the model's decay of a typical lifetime."""
        from phasorpy.lifetime import phasor_calibrate
        from phasorpy.phasor import phasor_from_signal

        model, period_ns = self.model, self.model.period_ns or self.model.bins * self.model.bin_ns
        if model.bins < 3:  # Two gates give a lifetime, but cannot sample a sine and a cosine.
            return Phasors(self.light, self.light * np.nan, self.light * np.nan, 1000 / period_ns)
        lit = self.counts[:, np.isfinite(self.light)].sum(1)
        typical = model.lifetimes_ns(lit @ model.times_ns / lit.sum()) if lit.any() else np.nan
        typical = float(np.nan_to_num(typical, nan=period_ns / 5))
        keys: dict[str, Any] = {"axis": 0, "sample_phase": 2 * np.pi * model.times_ns / period_ns}
        _, real, imag = phasor_from_signal(self.counts, **keys)
        reference = phasor_from_signal(model.decays(np.array([typical]))[0], **keys)
        real, imag = phasor_calibrate(real, imag, *reference, 1000 / period_ns, typical)
        real, imag = (np.where(np.isfinite(self.light), part, np.nan) for part in (real, imag))
        return Phasors(self.light, real, imag, 1000 / period_ns)


def decays_at(result: Result, index: tuple[int, ...]) -> Decays:
    """Those at an ``index`` of the result's leading axes without h."""
    axes, record = result.layout.axes, result.details[RECORD]
    at = dict(zip((axis for axis in axes if axis != "h"), index, strict=True))
    counts = np.array(result.image[tuple(at.get(axis, slice(None)) for axis in axes)])
    own = {key: values[at.get("c", 0) % len(values)] for key, values in record.items()}
    model, total = DecayModel.from_record(own["models"]), counts.sum(0)
    counts -= (own["backgrounds"] * model.flat).astype(np.float32)[:, None, None] * total
    light = counts.sum(0).clip(min=0)
    is_lit = (light > own["least_light"]) & stands_out(light)
    return Decays(model, counts, np.where(is_lit, light, np.nan))


def stands_out(light: Array) -> Array:
    """Which pixels of an image (y, x) belong to the specimen."""
    return np.asarray(
        light * light.sum(dtype=float) > DIMMEST * np.square(light, dtype=float).sum()
    )


def lifetimes(result: Result) -> Result:
    """``Result.lifetimes``."""
    layout = result.layout
    if layout.length("h") < 2:
        raise InputError(NO_BINS)
    if RECORD not in result.details:
        raise InputError("a back-projection is a raw view, with no lifetimes. Use another method.")
    axis = layout.axes.index("h")
    shape, axes = ((*each[:axis], *each[axis + 1 :]) for each in (layout.shape, layout.axes))
    keys: dict[str, Any] = {"shape": shape, "axes": axes, "bin_ns": None, "period_ns": None}
    layout = replace(layout, **keys, labels=layout.labels if "c" in axes else ("lifetime (ns)",))
    image = Framewise(layout.shape, lru_cache(1)(lambda at: decays_at(result, at).lifetime_ns))
    remarks = result.remarks + Remarks(("The values are lifetimes in ns, and NaN for no light.",))
    provenance = (
        result.provenance | remarks.for_frames(result.frame_verdicts.take(0, axis)).record()
    )
    return Result(image, layout, provenance, inputs=result.inputs)


def phasors(result: Result, index: tuple[int, ...]) -> Phasors:
    """``Result.phasors``."""
    shape = lifetimes(result).layout.shape[len(index) :]
    remedy = "Give the index of a frame."
    refuse_memory(24 * int(np.prod(shape)), f"phasors shaped {shape}", remedy)
    each = [decays_at(result, (*index, *at)).phasors for at in np.ndindex(shape[:-2])]
    *parts, frequencies = zip(*each, strict=True)
    light, real, imag = (np.array(part, np.float32).reshape(shape) for part in parts)
    return Phasors(light, real, imag, frequencies[0])
