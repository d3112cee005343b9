"""Counts that are divided among a spectrum's channels, or by the photons' arrival times."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.schema import Axes
from codedlight.hardware.devices import DeviceError, PhotonCounter, ResolvingCounter
from codedlight.singlepixel.setup import SinglePixelSetup

MOST_COUNTS = 2**13
"""Of one reading, over all its channels and bins. Each picture's are held until its frame ends."""

WHOLE_BIN = 0.99
"""A last bin counts as whole from this share, as a width in a setup is rounded."""


@dataclass(frozen=True)
class Split:
    """How many channels and bins a setup's ``axes`` ask for. An axis that it lacks counts as 1."""

    axes: Axes
    channels: int
    bins: int

    @classmethod
    def of(cls, setup: SinglePixelSetup) -> "Split":
        """The bins are those of the instrument response, or else fill the laser's period."""
        axes, response, bins = setup.axes, setup.readings.response_array, 1
        if "h" in axes.joint:
            if response is not None:
                bins = response.shape[-1]
            elif axes.bin_ns and axes.period_ns:
                bins = max(math.floor(axes.period_ns / axes.bin_ns + 1 - WHOLE_BIN), 1)
            else:
                raise InputError(
                    "recording arrival times needs [axes] bin_ns and period_ns, which give the "
                    "number of bins. Add them."
                )
        split = cls(axes, len(axes.wavelengths_nm or [None]), bins)
        if split.channels * bins > MOST_COUNTS:
            raise InputError(
                f"{split.channels} × {bins:,} channels and bins are over the limit of "
                f"{MOST_COUNTS:,} for a recording. Widen [axes] bin_ns, or use fewer channels."
            )
        setup.replace(axes=axes.replace(names=axes.joint)).check_leading(split.shape)
        return split

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the axes that are stored, in the setup's order."""
        return tuple(self.channels if name == "c" else self.bins for name in self.axes.joint)

    @property
    def bin_share(self) -> float:
        """The part of a channel's dark counts that falls in one bin."""
        return self.axes.bin_share(self.bins)

    @property
    def dark_weight(self) -> float:
        """All the dark counts of a reading, over those of one channel's detector."""
        return self.channels * self.bins * self.bin_share

    def arranged(self, counts: Array) -> Array:
        """A counter's (frames, channels, bins, readings), with the axes that are stored."""
        each, asked = counts.shape[1:-1] or (1, 1), (self.channels, self.bins)
        if each != asked:
            raise DeviceError(
                f"the counter's counts are shaped {each}, not {asked}. Make each (channels, bins)."
            )
        if self.axes.joint == ("h", "c"):
            counts = counts.swapaxes(1, 2)
        return counts.reshape(len(counts), *self.shape, -1)

    def summed_setup(self, setup: SinglePixelSetup) -> SinglePixelSetup:
        """The setup of ``summed`` readings. The channels' detectors share the light evenly."""
        setup = setup.without_axes
        table = setup.readings
        readings = table.replace(
            dark_counts_per_s=table.dark_counts_per_s * self.dark_weight,
            dead_time_ns=table.dead_time_ns / self.channels,
            saturation=None if self.shape else table.saturation,
        )
        return setup.replace(readings=readings)


def summed(readings: Array) -> Array:
    """(frames, ..., readings) as (frames, readings): all the light, which the live view shows."""
    return np.asarray(readings.reshape(len(readings), -1, readings.shape[-1]).sum(axis=1))


def resolved(
    setup: SinglePixelSetup, counter: PhotonCounter, note: Callable[[str], None]
) -> tuple[SinglePixelSetup, Split]:
    """Make ``counter`` count as the setup's axes ask. The setup gains its response, if known."""
    split = Split.of(setup)
    if not isinstance(counter, ResolvingCounter):
        if not split.shape:
            return setup, split
        raise InputError(
            "[axes] asks for spectral channels or arrival times, but this counter gives one count "
            f"a picture. Remove {' and '.join(setup.axes.joint)} from [axes], with their keys, or "
            "give acquire an instrument whose counter is a ResolvingCounter."
        )
    response = counter.resolve(split.channels, split.bins, setup.axes.bin_ns)
    if response is None or "h" not in setup.axes.joint:
        return setup, split
    note("The instrument response is the counter's own.")
    readings = setup.readings.replace(response=None, response_array=response)
    return setup.replace(readings=readings), split
