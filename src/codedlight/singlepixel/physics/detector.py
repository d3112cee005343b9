"""The photon counter: from light to stored readings, and from those to linear measurements.

    n = light + dark counts,    E[counts] = n / (1 + n d)

This is the usual non-paralysable dead time: d is the fraction of a reading for which one count
blinds the detector. Counts have Poisson noise, narrowed by the dead time, and clip at saturation.
``detect`` applies the model, and ``linearise`` undoes it. Nothing else subtracts dark counts.
In stored differences the dark counts cancel, and the dead time cannot be undone. What is stored is
the count plus an offset, or for an inverted detector the offset less the count.

Each spectral channel is such a counter. Arrival-time bins share one: its dark counts are spread
over the laser's period, and a count in any bin blinds it to all.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from codedlight.core.arrays import Array, ValuesT
from codedlight.core.errors import InputError
from codedlight.singlepixel.per_frame import PerFrame
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import Readings


@dataclass(frozen=True)
class Measurements(PerFrame):
    """Readings made linear in the image. Every tensor is (..., count)."""

    values: Tensor
    """Estimates of A x."""
    light: Tensor | None
    """Estimates of ``ForwardModel.light``. Differences do not keep it."""
    variances: Tensor | None
    """Of ``values``. ``linearise`` knows them only for raw photon counts, from the counts."""
    clipped: Tensor
    """+1 where the true value is at least the one given, −1 where at most, otherwise 0."""
    likely_variances: Tensor | None = None
    """As the finest patterns suggest them, or 0 where they do not. They may hold fine grain."""


def scale_to_photons(model: ForwardModel, images: Tensor, photons: float | Tensor) -> Tensor:
    """Images (..., y, x), each scaled so that the mean pattern pair collects ``photons``.

    In single mode the mean reading collects them. A black image stays black.
    """
    return images * photon_scale(model, images, photons)


def photon_scale(model: ForwardModel, images: Tensor, photons: float | Tensor) -> Tensor:
    """The factors (..., 1, 1) of ``scale_to_photons``."""
    light = model.light(images).mean(-1)
    return torch.where(light > 0, photons / light, 0)[..., None, None]


def as_shown(exposures: Tensor, table: Readings) -> Tensor:
    """``ForwardModel.exposures`` in the order shown, and with the complements' own gain."""
    if table.complement_gain != 1:
        exposures = exposures * exposures.new_tensor([1, table.complement_gain])
    return exposures.flip(-1) if table.swapped else exposures


def detect(
    exposures: Tensor, table: Readings, generator: torch.Generator | None = None, noise: bool = True
) -> Tensor:
    """Stored readings (..., readings) from the light of ``ForwardModel.exposures``.

    Gradients pass as if the noise were added, so that patterns can be learned through it.
    """
    arrivals = as_shown(exposures, table) + table.dark_counts
    slowing = 1 + arrivals * table.dead_fraction
    counts = arrivals / slowing
    if noise:
        with torch.no_grad():
            drawn = torch.poisson(counts.clamp(min=0), generator=generator)
            if table.dead_fraction:
                # Dead time spaces counts out, so they scatter less than a Poisson law's.
                dither = torch.empty_like(drawn).uniform_(generator=generator)
                drawn = (counts + (drawn - counts) / slowing + dither).floor()
        counts = drawn + (counts - counts.detach())
    readings = (
        counts[..., 0] - counts[..., 1] if table.mode == "differences" else counts.flatten(-2)
    )
    readings = table.stored(readings)
    if table.saturation:
        readings = readings.clamp(-table.saturation, table.saturation)
    return readings


def detect_bins(
    exposures: Tensor, table: Readings, share: float, generator: torch.Generator, noise: bool
) -> Tensor:
    """As ``detect``, for light (..., bins, count, pictures). A bin has this ``share`` of time."""
    arrivals = as_shown(exposures, table) + share * table.dark_counts
    counts = arrivals / (1 + arrivals.sum(-3, keepdim=True) * table.dead_fraction)
    applied = {"dark_counts_per_s": 0, "dead_time_ns": 0, "complement_gain": 1, "swapped": False}
    return detect(counts, table.replace(**applied), generator, noise)


def received(readings: ValuesT, table: Readings) -> ValuesT:
    """The light behind each of the float readings (..., readings), whichever picture it is of."""
    counts = table.counts(readings)
    if table.mode == "differences":
        return counts
    if table.dead_fraction:
        live = 1 - counts * table.dead_fraction
        if (live <= 0).any():
            raise InputError(
                f"a reading of {float(readings.max()):g} counts cannot fit in pattern_us = "
                f"{table.pattern_us:g} with dead_time_ns = {table.dead_time_ns:g}. Check both."
            )
        counts = counts / live
    return counts - table.dark_counts


def received_bins(readings: Array, table: Readings, share: float) -> Array:
    """As ``received``, for the readings (..., bins, readings) that ``detect_bins`` gives."""
    counts = table.counts(readings)
    if table.mode == "differences":
        return counts
    if table.dead_fraction:
        total = counts.sum(-2, keepdims=True)
        arrivals = received(table.stored(total), table) + table.dark_counts
        counts = counts * (1 + arrivals * table.dead_fraction)
    return counts - share * table.dark_counts


def as_stored(light: ValuesT, table: Readings) -> ValuesT:
    """The inverse of ``received``."""
    if table.mode == "differences":
        return table.stored(light)
    arrivals = light + table.dark_counts
    return table.stored(arrivals / (1 + arrivals * table.dead_fraction))


def halves(light: ValuesT, table: Readings) -> tuple[ValuesT, ValuesT]:
    """The patterns' and the complements' parts (..., count) of pairs (..., readings)."""
    return light[..., int(table.swapped) :: 2], light[..., int(not table.swapped) :: 2]


def measurements(light: Tensor, clipped: Tensor, table: Readings) -> Measurements:
    """Measurements from ``received`` light, and the ``clipping`` of its readings."""
    if table.mode == "differences":
        return Measurements(light, None, None, clipped)
    arrivals = light + table.dark_counts
    values, variances = light, arrivals * (1 + arrivals * table.dead_fraction)
    if table.mode == "pairs":
        gain, (shown, complement) = table.complement_gain, halves(light, table)
        values, light = shown.sub(complement, alpha=1 / gain), shown.add(complement, alpha=1 / gain)
        variances = torch.add(*halves(variances, table), alpha=1 / gain**2)
        clipped = torch.sub(*halves(clipped, table))
    return Measurements(values, light, variances.clamp(min=0) if table.unit else None, clipped)


def linearise(readings: Tensor, table: Readings) -> Measurements:
    """Measurements from float readings (..., readings), with all that the setup states undone."""
    return measurements(received(readings, table), clipping(readings, table), table)


def clipping(readings: Tensor, table: Readings) -> Tensor:
    """Which way the light lies beyond readings at the stated limit, or a converter's own."""
    sizes = readings.detach().abs()
    if table.saturation:
        at_limit = sizes >= table.saturation
    else:
        largest = sizes.amax(-1, keepdim=True)
        at_limit = (sizes == largest) & torch.isin(largest, sizes.new_tensor(table.full_scales))
    return readings.detach().sign() * at_limit * (-1 if table.inverted else 1)
