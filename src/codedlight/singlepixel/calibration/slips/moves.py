"""How a slip moves the readings, and how rare it is.

A slip of ``by`` = +1 at reading ``at`` means that this reading was lost, and one of −1 that an
extra one stands there. With pairs, ±2 is a whole pair.
"""

from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor, quantum

CLEAR = 8.0
"""The gain in log evidence that outweighs slips' rarity."""
FOR_EACH_PATTERN = 0.015
"""No spectrum fits exactly, so a slip must gain this much a pattern too, unless sums show it.
Beyond 1,024 patterns such errors average out, and it grows as their root."""
COPIED, REREAD, STRAY = 0.4, 0.55, 0.05
"""An extra reading is its neighbour's copy, a second look at the same picture, or anything."""
PADDED = 5.0
"""The most that a padded end adds to a loss, which may still be of the last reading itself."""
RAREST_REPEAT = 1e-4
"""Even fine-grained readings repeat by chance this often."""


@dataclass(frozen=True)
class Slips:
    """One slip for each frame (batch,). ``by`` is 0 where there is none."""

    at: Array
    by: Array

    def sources(self, readings: int) -> tuple[Array, Array]:
        """Which stored reading (..., readings) belongs in each place, and the gaps left."""
        at, by, places = self.at[..., None], self.by[..., None], np.arange(readings)
        sources = places - by * (places >= at)
        gaps = ((places >= at) & (places < at + by)) | (sources >= readings)
        return sources.clip(0, readings - 1), gaps

    def undo(self, predictor: Predictor, light: Array) -> tuple[Array, Array]:
        """Light (..., readings) moved back, with an even field's in its gaps, and those gaps."""
        sources, gaps = self.sources(light.shape[-1])
        level, all_on = np.median(light, axis=-1, keepdims=True), predictor.is_all_on * 1.0
        if predictor.table.mode == "pairs":
            # With every mirror on, twice the usual light passes, and with every one off, none.
            even = predictor.join(all_on, 1.0)
        elif predictor.table.mode == "single":
            flat = on_host(predictor.solver.system.flat_light)
            even = flat / np.median(flat)
        else:
            even = 1 + all_on
        return np.where(gaps, level * even, np.take_along_axis(light, sources, -1)), gaps

    def lose_all_on(self, predictor: Predictor) -> Array:
        """True where the all-on reading was lost, and no sums can stand in for it."""
        is_all_on = predictor.is_all_on.repeat(predictor.table.per_pattern)
        lost = (self.sources(len(is_all_on))[1] & is_all_on).any(-1)
        return np.asarray(lost & (predictor.sums is None))

    def hide_the_sign(self, predictor: Predictor) -> Array:
        """True where the second reading seems lost, as does the first of swapped pairs."""
        is_first = predictor.table.mode == "pairs" and predictor.is_all_on[0]
        return np.asarray((self.at == 1) & (self.by == 1) & is_first)


def kinds(predictor: Predictor) -> tuple[int, ...]:
    """The values of ``by`` that are tried."""
    return (1, -1, 2, -2)[: 2 * predictor.table.per_pattern]


def rarity(predictor: Predictor, by: Array | int) -> Array:
    """Minus the log prior odds of such slips."""
    is_unseen = (by % 2 == 0) | (predictor.sums is None)
    count = predictor.solver.system.count
    misfit = FOR_EACH_PATTERN * min(count, np.sqrt(1024 * count)) * np.where(is_unseen, 1, 0.3)
    return np.asarray(CLEAR + (np.abs(by) - 1) * CLEAR / 2 + misfit)


def extra_odds(fit: Prediction, light: Array) -> Array:
    """The log odds (batch, readings) that each stored reading is an extra one, by its value alone.

    A slip that drops a reading has to explain it too, or it would be a cheap way to lose a spike.
    Sums need no such help, and a first reading may be anything.
    """
    if fit.sums is not None:
        return np.zeros_like(light)
    steps = abs(np.diff(light, axis=1))
    spread = 1.5 * np.median(steps, axis=1, keepdims=True) + 1e-300
    by_chance = quantum(light)[:, None] / (np.sqrt(2 * np.pi) * spread)
    repeats = ((steps == 0).sum(1, keepdims=True) - 1) / steps.shape[1]
    copied = COPIED * (steps == 0) / np.maximum(by_chance, repeats).clip(RAREST_REPEAT, 1)
    # Where the noise is unknown, a second look may differ as much as any neighbour does.
    squares = (steps / spread).clip(max=1e3) ** 2
    others = REREAD * np.exp(-squares.clip(max=100) / 2) + STRAY / (1 + squares)
    odds = np.pad(np.log(copied + others), ((0, 0), (1, 1)), mode="edge")
    odds[:, 0] = odds[:, 0].clip(min=0)
    return np.asarray(np.maximum(odds[:, :-1], odds[:, 1:]))


def own_odds(extra: Array, slips: Slips) -> Array:
    """What repeated values add to the log odds (batch,) of slips, from their ``extra_odds``.

    A frame that came one reading short was filled up by repeating its last.
    """
    doubled, padded = extra[np.arange(len(extra)), slips.at], extra[:, -1].clip(0, PADDED)
    return np.asarray(doubled * (slips.by == -1) + padded * (slips.by == 1))
