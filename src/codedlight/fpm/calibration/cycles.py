"""Calibrating a series whose patterns cycle.

One set's frames are of one moment, so motion cannot mislead their fit. But they are few, and cannot
tell their own exposures. Two sets together can, if the specimen moved little between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import Self

import numpy as np
import torch

from codedlight.core.capture import Capture
from codedlight.core.microscope import Calibration
from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.procedure import CONVERGED
from codedlight.fpm.calibration.trials import probe, quick_fit
from codedlight.fpm.physics.leds import exposures
from codedlight.fpm.setup import FpmSetup


@torch.inference_mode()
def likely_offsets(first_image: Callable[[int], CalibrationData], cycle: int) -> list[int]:
    """The one or two sets that the series may have begun with, the likelier first.

    Another set looks much like a turned or mirrored array, which calibration would settle for.
    """
    data = first_image(0)
    if data.blank or not (stated := quick_fit(data, data.setup)).error > CONVERGED:
        return [0]
    images = enumerate(map(first_image, range(1, cycle)), 1)
    others = {number: quick_fit(data, data.setup) for number, data in images}
    offset = min(others, key=lambda n: others[n].rank)
    if others[offset].overturns(stated):
        return [offset, 0]
    return [0, offset] if others[offset].rank < stated.rank else [0]


def offset_remarks(offset: int) -> Remarks:
    """The line on a series that began so many sets into its cycle."""
    if not offset:
        return Remarks()
    line = f"The series begins with set {offset + 1} of its cycle, and was solved so."
    return Remarks((line,), {"set_offsets": [[0, offset]]})


def for_every_set(
    found: Calibration[FpmSetup], stated: FpmSetup, seen: FpmSetup
) -> Calibration[FpmSetup]:
    """What the frames of ``seen`` gave, for the whole ``stated`` cycle.

    A frame's exposure is corrected by the same factor in every set.
    """
    fitted, times = found.setup.frames, stated.frames.exposures_ms
    if fitted.exposures_ms != seen.frames.exposures_ms:
        factors = exposures(seen.replace(frames=fitted)) / exposures(seen)
        factors = np.exp(np.log(factors).reshape(-1, stated.frame_count).mean(axis=0))
        rows = np.reshape(times, (-1, len(factors))) if len(times) > 1 else np.array(times or 1.0)
        times = tuple((rows * factors).ravel().round(4).tolist())
    table = fitted.replace(exposures_ms=times, dark_array=stated.frames.dark_array)
    setup = stated.replace(optics=found.setup.optics, leds=found.setup.leds, frames=table)
    return replace(found, setup=setup)


@dataclass(frozen=True)
class SetPair:
    """The image that was calibrated from, and the next, which another set lit."""

    capture: Capture[FpmSetup]
    used: FpmSetup
    indices: list[tuple[int, ...]]
    numbers: list[int]
    second: CalibrationData

    @classmethod
    def of(cls, capture: Capture[FpmSetup], used: FpmSetup, first: CalibrationData) -> Self | None:
        """None if there is no such image, or if either is blank."""
        leading = capture.leading_shape
        start, sets = first.scan[: len(leading)], used.set_numbers(leading)
        rest = dropwhile(start.__ne__, np.ndindex(leading))
        indices = [start, *islice((index for index in rest if sets[index] != sets[start]), 1)]
        if first.blank or len(indices) < 2:
            return None
        numbers, scan = [int(sets[at]) for at in indices], indices[1] + first.scan[len(leading) :]
        shown = used.of_set(numbers[1])
        second = CalibrationData(
            shown, first.channel, first.device, first.data, scan, first.stored, True
        )
        return None if second.blank else cls(capture, used, indices, numbers, second)

    @torch.inference_mode()
    def error(self, found: Calibration[FpmSetup]) -> float:
        """The prediction error of the second image under a calibration, levels included."""
        if found.doubts:
            return np.inf
        setup = found.setup.of_set(self.numbers[1]).channel(self.second.channel)
        return float(np.nan_to_num(probe(self.second, setup).prediction.with_levels.error))

    def as_one(self) -> Capture[FpmSetup]:
        """Both images' frames, as if they were one's."""
        count = self.used.frame_count
        rows = [number * count + frame for number in self.numbers for frame in range(count)]
        parts = [np.asarray(self.capture.data[at])[..., :count, :, :] for at in self.indices]
        return Capture(self.used.whole_cycle.select(rows), np.concatenate(parts, axis=-3))
