"""What a specimen makes likely of the measurements, as a Gaussian process fitted to each frame.

Neighbouring pixels are alike, which ties the measurements together in a way that depends on the
patterns. With Q the inverse of their covariance, the others predict measurement k with

    error = (Q y)[k] / Q[k, k],    variance = 1 / Q[k, k]

and the log evidence adds up how well each is predicted from those before it. So readings are left
out without solving again: Rasmussen and Williams, Gaussian Processes for Machine Learning, 5.4.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import LAWS, Components, on_host
from codedlight.singlepixel.calibration.drift import Drift, posterior, regress
from codedlight.singlepixel.solvers.bands import BANDS
from codedlight.singlepixel.solvers.linear import SpectrumFit
from codedlight.singlepixel.solvers.solver import LINEAR_STEPS, ClassicalSolver
from codedlight.singlepixel.solvers.spectra import POWER_LAWS

SIGNAL_TO_NOISE = np.r_[0, np.logspace(-2, 7, 55)]
"""The ratios of variances that are tried."""
MODEL_ERROR = 1e-3
"""Of the components' variance. So much noise is always allowed, since no spectrum fits exactly."""
ROUNDING = 1e-7, 1e-11
"""The least noise variance, over that of the components and of the measurements."""
WHITE_LOG_ODDS = -4.0
"""Of a specimen whose pixels are unrelated. One with some grain has half of it."""
DRIFT_SIGMAS, DRIFT_ROUNDS = 2.5, 4
"""A drift is fitted where one of its curves stands so far out, in turn with the spectrum."""
DEGREES, REWEIGHTINGS = 6, 3
"""Of Student's law, and the rounds in which it is fitted."""
DRAWN_PIXELS = 2**16
"""Errors are found from so many pixels of random images."""


@dataclass(frozen=True)
class SignalFit:
    """Arrays are (batch,) unless stated."""

    precisions: Array
    """(batch, components)."""
    evidence: Array
    support: Array
    """The log odds of a specimen over the null: unrelated readings of the same spread."""
    noise: Array
    """A measurement's variance."""
    signal: Array
    """A component's mean variance from the specimen."""
    law: Array
    """The best spectrum's row in ``Components.spectra``."""
    gains: Array
    """(batch, count): the source's brightness, over that at the frame's start."""


class SignalModel:
    """Fits the measurements (batch, count) of one system."""

    def __init__(self, solver: ClassicalSolver) -> None:
        self._solver, self.system, system = solver, solver.system, solver.system
        self.components = Components(system, solver.bands)
        gains, sizes = self.components.gains, self.components.sizes
        self._order = np.argsort(-gains[1], kind="stable")
        share = (sizes[self._order].cumsum() / max(sizes.sum(), 1)).clip(max=1 - 1e-9)
        self._starts = np.unique((share ** (1 / 3) * BANDS).astype(int), return_index=True)[1]
        band_sizes = self._by_band(sizes)
        mean_gains = self._by_band(gains * sizes) / np.maximum(band_sizes, 1e-9)
        expected = (1 + mean_gains[:, None] * SIGNAL_TO_NOISE[:, None]).reshape(-1, len(band_sizes))
        self.freedom = max(float(sizes.sum()), 1.0)
        self._inverses = 1 / (expected.T * self.freedom)
        self._log_determinants = np.log(expected) @ band_sizes
        self._log_determinants[: len(SIGNAL_TO_NOISE)] -= 2 * WHITE_LOG_ODDS
        self._log_determinants[len(LAWS) * len(SIGNAL_TO_NOISE) :] -= WHITE_LOG_ODDS
        self._unit = float(np.mean(self.components.scale**2))
        self._log_scale = float(np.log(self.components.scale).mean() * self.freedom)
        responses = np.c_[on_host(system.flat_response), self.components.scale]
        self.measures_levels = np.array(
            [system.mean_information > 1e-3, bool(system.offset_axis.any())]
        )
        """Whether the patterns can tell the image's mean, and an offset."""
        self._levels = (
            np.linalg.pinv(responses * self.measures_levels, 1e-9) * self.components.scale
        )
        # Only a reading that holds the whole field's light shows a drift above its signal.
        is_single = system.model.mode == "single"
        self._drift = Drift(system.count, 64, (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)) if is_single else None

    def _by_band(self, values: Array) -> Array:
        return np.add.reduceat(values[..., self._order], self._starts, axis=-1)

    def steady_fit(self, values: Array, noise_range: Array) -> SignalFit:
        """The best spectrum and noise, with no drift. ``noise_range`` is (batch, 2)."""
        return self._fit_squares(self.components.rotate(values) ** 2, values, noise_range)

    def tail_gain(self, values: Array, noise_range: Array) -> Array:
        """The log evidence (batch,) of components with Student's tails, less that of normal ones.

        A specimen that is unlike every spectrum has a few large components. Under a normal law
        these would outweigh all the rest in choosing between two ways to take the readings.
        """
        sizes, squares = self.components.sizes, self.components.rotate(values) ** 2
        unit_squares = squares / np.maximum(sizes, 0.1)
        fit = normal = self._fit_squares(squares, values, noise_range)
        for _ in range(REWEIGHTINGS):
            weights = (DEGREES + 1) / (DEGREES + unit_squares * fit.precisions)
            fit = self._fit_squares(squares * weights, values, noise_range * [0.5, 1])
        costs = (DEGREES + 1) * np.log1p(unit_squares * fit.precisions / DEGREES)
        evidence = (np.log(fit.precisions) - costs) @ sizes / 2 + self._log_scale
        return np.asarray(evidence - normal.evidence)

    def _fit_squares(self, squares: Array, values: Array, noise_range: Array) -> SignalFit:
        spread = squares.sum(1, keepdims=True) / self.freedom
        least = ROUNDING[0] * spread + ROUNDING[1] * self._unit * (values**2).mean(1)[:, None]
        least += 1e-100
        fitted = self._by_band(squares) @ self._inverses
        most = noise_range[:, 1:] * self._unit + MODEL_ERROR * spread
        noise = np.maximum(np.minimum(fitted, most), least)
        logs = np.log(noise)
        # The data may show less noise than is thought, but not where they cannot tell.
        below = np.maximum(np.log(noise_range[:, :1] * self._unit + 1e-300) - logs, 0)
        costs = (self.freedom * (logs + fitted / noise) + self._log_determinants + below**2) / 2
        best, frames = costs.argmin(1), np.arange(len(values))
        law, ratio = np.divmod(best, len(SIGNAL_TO_NOISE))
        noise = noise[frames, best]
        variances = noise[:, None] * (1 + self.components.gains[law] * SIGNAL_TO_NOISE[ratio, None])
        null = self.freedom * (np.log(spread + least)[:, 0] + 1) / 2
        return SignalFit(
            1 / variances,
            evidence=self._log_scale - costs[frames, best],
            support=null - costs[frames, best],
            noise=noise / self._unit,
            signal=noise * SIGNAL_TO_NOISE[ratio],
            law=law,
            gains=np.ones_like(values),
        )

    def fit(self, values: Array, noise_range: Array) -> SignalFit:
        """The same with any drift that the measurements show."""
        fit, drift = self.steady_fit(values, noise_range), self._drift
        if drift is None:
            return fit
        level = np.median(values, axis=1, keepdims=True)
        information = self.components.diagonal(fit.precisions) @ drift.curves.T**2
        sigmas = abs(self.solve(fit.precisions, values) @ drift.curves.T) / np.sqrt(
            information + 1e-300
        )
        has_level = abs(level[:, 0]) > np.median(abs(values - level), axis=1) * 2
        frames = np.flatnonzero((sigmas.max(1) > DRIFT_SIGMAS) & has_level)
        if not len(frames):
            return fit
        own, values, level = (
            self.steady_fit(values[frames], noise_range[frames]),
            values[frames],
            level[frames],
        )
        curves = self.components.rotate(drift.curves)
        gains = np.ones_like(values)
        for _ in range(DRIFT_ROUNDS):
            # Linear in the gain about its last value.
            linear = self.components.rotate(values / gains / level + gains - 1)
            weighted = curves * (own.precisions * level**2)[:, None]
            information, scores = weighted @ curves.T, (weighted @ linear[..., None])[..., 0]
            odds, means, _ = regress(information[:, None], scores[:, None], drift.sizes, 0)
            chances, total = posterior(odds + drift.log_priors)
            mean = (chances[..., None] * means).sum(1)
            gains = (1 + mean @ drift.curves).clip(min=0.2)
            own = self.steady_fit(values / gains, noise_range[frames])
        explained = (mean * (scores - (information @ mean[..., None])[..., 0] / 2)).sum(1)
        evidence = own.evidence + total - explained - np.log(gains).sum(1)
        start = gains[:, :1]
        own = replace(own, evidence=evidence, gains=gains / start)
        own = replace(own, precisions=own.precisions / start**2, noise=own.noise * start[:, 0] ** 2)
        own = replace(own, signal=own.signal * start[:, 0] ** 2)
        for name, part in vars(own).items():
            getattr(fit, name)[frames] = part
        return fit

    def expected_support(self, signal_to_noise: Array) -> Array:
        """The ``support`` (batch,) that the least telling spectrum of a specimen would give."""
        ratios = np.searchsorted(SIGNAL_TO_NOISE, signal_to_noise).clip(
            max=len(SIGNAL_TO_NOISE) - 1
        )
        of_specimens = self._log_determinants.reshape(-1, len(SIGNAL_TO_NOISE))[1 : len(LAWS)]
        return np.asarray(
            (self.freedom * np.log1p(SIGNAL_TO_NOISE) - of_specimens.max(0))[ratios] / 2
        )

    def resolved(self, fit: SignalFit) -> Array:
        """How many components (batch,) stand above the noise."""
        shares = 1 - fit.precisions * (fit.noise * self._unit)[:, None]
        return np.asarray(shares @ self.components.sizes)

    def reliability(self, fit: SignalFit) -> Array:
        """The share (batch,) of the specimen's measured variance that survives the noise.

        It is the squared correlation of the linear estimate with that from noiseless readings.
        """
        signal = (1 / fit.precisions - (fit.noise * self._unit)[:, None]).clip(min=0)
        sizes = self.components.sizes
        return np.asarray((signal * fit.precisions * signal) @ sizes / (signal @ sizes + 1e-300))

    def solve(self, precisions: Array, values: Array) -> Array:
        """Q y."""
        return self.components.rotate_back(self.components.rotate(values) * precisions)

    def _weights(self, fit: SignalFit, unit: Array) -> Tensor:
        """Each frame's spectrum (batch, candidates), for measurements in this ``unit`` (batch,)."""
        weights = np.zeros((len(fit.law), len(POWER_LAWS)))
        weights[:, LAWS] = self.components.spectra[fit.law] * (fit.signal / unit / unit)[:, None]
        return self.system.scale.new_tensor(weights.clip(max=1e12))

    def _unit_of(self, fit: SignalFit) -> Array:
        """A size (batch,) that keeps a frame within single precision."""
        return np.asarray(np.sqrt(fit.signal + fit.noise * self._unit))

    def _detail(self, fit: SignalFit, values: Array) -> Array:
        """The posterior mean (batch, y, x) of the image, less its own mean."""
        system, parts, unit = self.system, self.components, self._unit_of(fit)
        if parts.is_rotated:
            duals = self.solve(fit.precisions, values) / parts.scale * unit[:, None]
            power = torch.tensordot(self._weights(fit, unit), system.spectra.power, dims=1)
            images = system.spectra.filter(system.adjoint(system.scale.new_tensor(duals)), power)
        else:
            shares = 1 - fit.precisions * fit.noise[:, None] * self._unit
            kept = system.scale.new_tensor(parts.rotate(values) * shares / unit[:, None])
            images = system.adjoint(kept / system.energies)
        return np.asarray(on_host(images - images.mean((1, 2), keepdim=True)) * unit[:, None, None])

    def _measure(self, images: Array) -> Array:
        peak = abs(images).max((1, 2), keepdims=True) + 1e-300
        values = self.system.model.measure(self.system.scale.new_tensor(images / peak))
        return np.asarray(on_host(values) * peak[:, 0])

    def levels(self, fit: SignalFit, values: Array) -> Array:
        """The image's mean and the offset (some, 2) of measurements like one frame's.

        The rest of the image is solved exactly, since its errors would pass for either.
        """
        if not self.components.is_rotated:  # Orthogonal patterns need no iterations.
            return np.asarray((values - self._measure(self._detail(fit, values))) @ self._levels.T)
        like, unit = self.system.scale, self._unit_of(fit)
        ones = like.new_ones(len(values), 1)
        noise = float(fit.noise[0] * self._unit / unit[0] ** 2)
        spectrum = SpectrumFit(self._weights(fit, unit) * ones, noise * ones, ones, ones, ones)
        detail = like.new_tensor((self.components.detail(values) / unit).clip(-1e9, 1e9))
        images, _ = self._solver.linear.estimate(detail, spectrum, LINEAR_STEPS["best"])
        rest = values - self._measure(on_host(images - images.mean((1, 2), keepdim=True)) * unit)
        return np.asarray(rest @ self._levels.T)

    def level_errors(self, fit: SignalFit) -> Array:
        """The covariance (2, 2) of one frame's ``levels``, from images that its spectrum draws."""
        system, rng = self.system, np.random.default_rng(0)
        draws = int(np.clip(DRAWN_PIXELS // max(system.pixels, system.count), 6, 64))
        unit = self._unit_of(fit)
        roots = torch.tensordot(self._weights(fit, unit), system.spectra.power, dims=1).sqrt()
        images = system.spectra.idct(
            roots * roots.new_tensor(rng.normal(size=(draws, *system.shape)))
        )
        values = on_host(system.model.measure(images))
        values *= unit
        values += (
            rng.normal(size=values.shape) * np.sqrt(fit.noise * self._unit) / self.components.scale
        )
        errors = self.levels(fit, values)
        return np.asarray(errors.T @ errors / draws)

    def image(self, fit: SignalFit, values: Array) -> Array:
        """The posterior mean (batch, y, x), at the mean that the patterns measure or else 0."""
        detail = self._detail(fit, values)
        return np.asarray(
            detail + ((values - self._measure(detail)) @ self._levels[0])[:, None, None]
        )
