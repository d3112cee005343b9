"""Each of a frame's readings as all the others predict it.

``light`` is (batch, readings), as ``detector.received`` gives it. The measurements follow
``signal``'s model, and the sums of pairs follow that of ``sums``. The two are independent, so their
log evidences add, and a lone reading is predicted through both.
"""

from dataclasses import replace
from functools import cached_property
from threading import Lock
from weakref import WeakSet

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.conjugate_gradients import conjugate_gradients
from codedlight.core.devices import CPU
from codedlight.singlepixel.calibration.components import LAWS
from codedlight.singlepixel.calibration.histogram import (
    Histograms,
    kurtosis,
    negative_shares,
    skew_beyond_chance,
)
from codedlight.singlepixel.calibration.signal import SignalFit, SignalModel
from codedlight.singlepixel.calibration.sums import SumsModel
from codedlight.singlepixel.physics.detector import halves
from codedlight.singlepixel.physics.noise import MAX_EXCESS_NOISE, UNSTATED_DARK_COUNTS
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.solver import ClassicalSolver
from codedlight.singlepixel.solvers.spectra import Spectra

EVERY = slice(None)
FEWEST_SUMS = 16
"""Fewer pairs say too little of each other's sums."""
ORDERED_RATIO = 5.0
"""A specimen moves a coarse pattern by so many times the variance that it gives a random one."""
USUAL_FLICKER = 0.005
"""Of the source, from one reading to the next. In bright light it outgrows the shot noise."""
IMPUTING_STEPS = 6
"""Of conjugate gradients. One is exact for one missing reading."""


class Predictor:
    """The models of one instrument's readings."""

    def __init__(self, solver: ClassicalSolver) -> None:
        self.solver, self.table, system = solver, solver.readings, solver.system
        self.signal = SignalModel(solver)
        self.sums = None
        if self.table.mode == "pairs" and system.count >= FEWEST_SUMS and system.fills_the_field:
            self.sums = SumsModel(solver.model, system.has_equal_sums)
        self.sums_tell_noise = system.has_equal_sums and solver.setup.optics.is_ideal
        """If not, the sums vary with the specimen too, and only bound the noise."""
        parts = self.signal.components
        self.is_all_on = parts.diagonal(np.ones((1, len(parts.sizes))))[0] < 0.05 * parts.scale**2
        """(count,) true for a pattern that only measures the mean, which no other predicts."""
        # Patterns of 0 and 1 spend part of their energy on the mean. Back-projection does so twice.
        for_detail = 1 - system.mean_information / (system.pixels * system.count)
        self.is_matched = solver.bands.captured > 0.5 * for_detail ** (1 if parts.is_rotated else 2)
        """Whether the patterns measure most of a specimen's variance. Random ones do not."""
        white, gains = parts.pattern_gains[:2]
        usual = float(Spectra(solver.model.pattern_shape, CPU).power[LAWS[1]].mean())
        self.is_ordered = bool((gains > ORDERED_RATIO * usual * white).any())
        """Whether some patterns are far coarser than random, so a specimen may resemble one."""
        own = parts.pattern_gains[2]
        self.coarseness = np.log(own / (own.max() + 1e-300) + 1e-9) / 2
        """(count,): the log of how far a smooth specimen moves each measurement, at most 0."""

    def all_on_stands_out(self, values: Array) -> Array:
        """Whether (batch,) the all-on pattern reads furthest from the rest, as it must."""
        level = np.median(values, axis=1, keepdims=True)
        return np.asarray(self.is_all_on[abs(values - level).argmax(1)])

    def split(self, light: Array) -> tuple[Array, Array]:
        """The measurements and the sums, each (..., count). A lone reading is both."""
        if self.table.mode != "pairs":
            return light, light
        shown, complements = halves(light, self.table)
        complements = complements / self.table.complement_gain
        return shown - complements, shown + complements

    def join(self, of_values: Array, of_sums: Array | float, power: int = 1) -> Array:
        """The transpose of ``split``. With ``power`` 2 it joins variances."""
        if self.table.mode != "pairs":
            return of_values
        joined = np.empty((*of_values.shape[:-1], 2 * of_values.shape[-1]))
        shown, complements = halves(joined, self.table)
        shown[:] = of_sums + of_values
        complements[:] = (of_sums + (-1) ** power * of_values) / self.table.complement_gain**power
        return joined

    def fit(self, light: Array) -> "Prediction":
        """The models fitted to each frame."""
        return Prediction(self, light)


class Prediction:
    """The ``evidence`` (batch,) for some frames, and the errors of readings like theirs."""

    def __init__(self, predictor: Predictor, light: Array) -> None:
        self.predictor, self.light, self.sums = predictor, light, None
        values, sums = predictor.split(light)
        self.stated_noise = stated = predictor.solver.stated_noise(values, sums)
        self.noise_range = np.tile([0, np.inf], (len(light), 1))
        """(batch, 2): what is known of a measurement's variance."""
        if stated is not None:
            unseen = UNSTATED_DARK_COUNTS * bool(predictor.table.unit)
            most = MAX_EXCESS_NOISE**2 * np.maximum(stated, unseen)
            level = stated if predictor.table.unit else np.median(light, axis=1)
            self.noise_range = np.c_[stated, most + (USUAL_FLICKER * level) ** 2]
        self.gains, self.evidence = np.ones_like(values), np.zeros(len(light))
        if predictor.sums is not None:
            least = quantum(light) ** 2 / 6 if stated is None else stated / 2
            self.sums = predictor.sums.fit(sums, values, least)
            self.gains, self.evidence = self.sums.gains, self.sums.evidence
            self.evidence = self.evidence - np.log(self.gains).sum(1)
            self.noise_range = np.outer(self.sums.noise / self.gains.mean(1) ** 2, [0.8, 1.3])
        self.signal = predictor.signal.fit(values / self.gains, self.noise_range)
        self.gains = self.gains * self.signal.gains
        """(batch, count): the source's brightness, over that at the frame's start."""
        self.evidence = self.evidence + self.signal.evidence

    @cached_property
    def precisions(self) -> tuple[Array, Array]:
        """Of the left-out prediction of each measurement, and of each sum: (batch, count)."""
        predictor = self.predictor
        own = predictor.signal.components.diagonal(self.signal.precisions) / self.gains**2
        own *= ~predictor.is_all_on
        if predictor.sums is None or self.sums is None:
            return own, np.zeros_like(own)
        return own, predictor.sums.diagonal(self.sums)

    def scores(self, light: Array, is_change: bool = False) -> tuple[Array, Array]:
        """Left-out errors times ``precisions``, for light (batch, some, readings) or its change."""
        predictor, gains = self.predictor, self.gains[:, None]
        values, sums = predictor.split(light)
        own = predictor.signal.solve(self.signal.precisions[:, None], values / gains) / gains
        own *= ~predictor.is_all_on
        if predictor.sums is None or self.sums is None:
            return own, np.zeros_like(own)
        if not is_change:
            sums = sums - self.sums.level[:, None, None] * predictor.sums.shape
        return own, predictor.sums.solve(self.sums, sums)

    @cached_property
    def own_scores(self) -> tuple[Array, Array]:
        """The ``scores`` (batch, count) of the frames that were fitted."""
        of_values, of_sums = self.scores(self.light[:, None])
        return of_values[:, 0], of_sums[:, 0]

    @property
    def error_kurtosis(self) -> Array:
        """Of the measurements' left-out errors (batch,). It is 3 where the spectrum suits them."""
        return kurtosis(self.own_scores[0] / np.sqrt(self.precisions[0].clip(min=0) + 1e-300))

    @property
    def values(self) -> Array:
        """The measurements (batch, count) that a steady source would have given."""
        return np.asarray(self.predictor.split(self.light)[0] / self.gains)

    @property
    def robust_evidence(self) -> Array:
        """``evidence``, but for a constant, where a specimen may have a few large components."""
        gain = self.predictor.signal.tail_gain(self.values, self.noise_range)
        return np.asarray(self.evidence + gain)

    def images_of(self, light: Array, frames: Array | slice = EVERY) -> Array:
        """The linear estimates (frames, some, y, x) of light (frames, some, readings)."""
        predictor, system = self.predictor, self.predictor.solver.system
        gains = self.gains[frames][:, None]
        values, sums = (np.concatenate(part / gains) for part in predictor.split(light))
        fit = SignalFit(
            *(part[frames].repeat(light.shape[1], axis=0) for part in vars(self.signal).values())
        )
        images = predictor.signal.image(fit, values)
        if predictor.table.mode == "pairs" and not system.sees_mean:
            means = sums.mean(1) / float(system.flat_light.mean())
            images += (means - images.mean((1, 2)))[:, None, None]
        return images.reshape(*light.shape[:2], *images.shape[1:])

    @cached_property
    def images(self) -> Array:
        """The linear estimate (batch, y, x). Pairs' sums give its mean where patterns cannot."""
        return self.images_of(self.light[:, None])[:, 0]

    def _polarities(self, images: Array) -> Array:
        """The negative shares (2, batch) as stated and reversed. 0 where nothing tells the mean."""
        means, system = images.mean((1, 2), keepdims=True), self.predictor.solver.system
        if system.sees_mean:
            return negative_shares(images - means, means[:, 0, 0] * [[1], [-1]])
        return negative_shares(images - means, abs(means[:, 0, 0]) * [[1], [1]]) * (
            self.predictor.table.mode == "pairs"
        )

    @cached_property
    def resolved(self) -> Array:
        """How many components (batch,) stand above the noise."""
        return self.predictor.signal.resolved(self.signal).clip(min=0)

    def histograms_of(self, images: Array, frames: Array | slice = EVERY) -> Histograms:
        """Of images (frames, some, y, x) like the frames' own, each in its better sign."""
        flat = np.concatenate(images)
        parts = (
            skew_beyond_chance(flat, self.predictor.solver.system.spectra),
            self._polarities(flat).min(0),
        )
        resolved = self.resolved[frames][:, None] * self.predictor.is_matched
        return Histograms(resolved, *(part.reshape(images.shape[:2]) for part in parts))

    @cached_property
    def histograms(self) -> Histograms:
        """Of the linear estimates, (batch,)."""
        return self.histograms_of(self.images[:, None])[:, 0]

    @property
    def reversal_gain(self) -> Array:
        """What the negative of each image (batch,) would save, where no pattern tells its sign."""
        saved = replace(self.histograms, negative=np.subtract(*self._polarities(self.images)))
        return saved.negative_cost * (not self.predictor.solver.system.sees_mean)

    def misfit(self, light: Array) -> Array:
        """Minus the log likelihood (batch, some) of light (batch, some, readings), offset."""
        values, sums = self.predictor.split(light)
        if self.predictor.sums is not None and self.sums is not None:
            sums = sums - self.sums.level[:, None, None] * self.predictor.sums.shape
        of_values, of_sums = self.scores(light)
        return np.asarray((values * of_values + sums * of_sums).sum(2) / 2)

    def imputed(self, light: Array, missing: Array) -> Array:
        """Light (batch, some, readings) with the ``missing`` as the others predict them."""
        join = self.predictor.join
        curvature = join(*self.precisions, power=2)[:, None]
        inverse = missing / (curvature + 1e-6 * np.median(curvature, axis=2, keepdims=True))

        def rows(values: Array) -> torch.Tensor:
            return torch.from_numpy(values.reshape(-1, light.shape[2]))

        def apply(step: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            scores = self.scores(step.numpy().reshape(light.shape), is_change=True)
            return rows(join(*scores) * missing), step

        target, inverses = rows(-join(*self.scores(light)) * missing), rows(inverse)
        steps = min(int(missing.sum(2).max()), IMPUTING_STEPS)
        tolerance = 1e-12 * target.square().sum(1, keepdim=True)
        found, _ = conjugate_gradients(
            apply, lambda rest: rest * inverses, target, rows(light), steps, tolerance=tolerance
        )
        return found.numpy().reshape(light.shape)


def quantum(light: Array) -> Array:
    """The least step (batch,) between a frame's readings, which a coarse converter makes large."""
    steps = np.diff(np.sort(light, axis=1), axis=1)
    least = steps.min(1, where=steps > 0, initial=np.inf)
    return np.asarray(np.where(np.isfinite(least), least, 0))


_IN_USE: WeakSet[Predictor] = WeakSet()
_LOCK = Lock()


def predictor_of(setup: SinglePixelSetup, device: torch.device) -> Predictor:
    """The instrument's predictor. Making one is costly, so one that is still in use is shared."""
    with _LOCK:
        for known in _IN_USE:
            if known.solver.model.device == device and known.solver.setup == setup:
                return known
        made = Predictor(ClassicalSolver(setup, device))
        _IN_USE.add(made)
        return made
