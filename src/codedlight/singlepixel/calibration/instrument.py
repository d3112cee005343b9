"""The detector and the optics, from the mean of a capture's frames.

    sum[k] = 2 offset + ½ T (1 + c(blur)[k]) + ½ haze T (1 + c(haze)[k]) + ε difference[k] + drift
    measured mean = (1 + haze) T,    measured offset = ε × sums

T is the light in focus, c a pattern's mean square after a blur, and ε = (1 − g) / (1 + g) for
complements of gain g. Without pairs only the last line is left, and the offset is the detector's.
Given the two blurs and the polarity, all this is linear. Every case, with each fault present or
not, is weighed by its evidence. A fault is kept if the cases with it outweigh those without.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.drift import posterior, regress
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.calibration.sums import kept_contrast
from codedlight.singlepixel.physics.optics import is_binary
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.inverse import is_complete

FAULT_LOG_ODDS = -2.5
"""Of each fault, against an instrument without it."""
OFFSET_LOG_ODDS = {None: -1.0, "photons": -4.5}
"""By the pairs' unit. Most voltages have an offset, but few counters have many dark counts."""
IMBALANCE, HAZE, OFFSETS = 0.03, 0.3, (0.03, 1.0)
"""The usual sizes of ε, of the haze and of a small or a large offset, where there are any."""
BLURS, HAZES = np.geomspace(0.08, 1.44, 20), np.r_[np.geomspace(1 / 48, 1 / 2, 10), 2]
"""The widths that are tried: in pixels of a pattern, and in sides of the field."""
WIDTHS_KEPT = 36
"""So many pairs of widths, the likeliest at a first look, are tried with every other fault."""
CAUTION = 1.5
"""Specimens are less even than their spectrum, so the levels' variances are raised by this."""
ODDITY, ODDITY_LOG_ODDS = 12.0, -4.0
"""An offset looks like one odd spot, and a few specimens have one of so many sigmas."""
FOCUS, HAZY, OFFSET, LEAK = range(4)
"""The places of the unknowns. An odd spot and the drift's several terms follow."""


@dataclass(frozen=True)
class _Cases:
    """Arrays are (cases,), and the unknowns' prior sizes and posterior means (cases, terms)."""

    log_odds: Array
    sizes: Array
    means: Array
    blur_px: Array
    haze_px: Array


class _Equations:
    """The regression, whitened and in units of the frame's light.

    Its columns are one for each blur, one for each haze, the offset, ε, an odd spot and the drift.
    """

    def __init__(self, setup: SinglePixelSetup, fit: Prediction) -> None:
        self._table, self._is_paired = setup.readings, setup.readings.mode == "pairs"
        values, light = fit.predictor.split(fit.light)
        self.unit = max(abs(np.median(light)), float(np.std(values)), abs(values).max() / 2, 1e-300)
        self._blurs_px = self._hazes_px = self._drift_log_priors = np.zeros(1)
        self._sums, self._of_sums, self._drift_sizes = (
            np.zeros(0),
            np.zeros((5, 0)),
            np.zeros((1, 0)),
        )
        self._add_levels(setup, fit)
        if fit.sums is not None:
            self._add_sums(setup, fit)

    def _add_levels(self, setup: SinglePixelSetup, fit: Prediction) -> None:
        """The rows of the mean and of the offset, as far as the patterns measure them."""
        signal, used = fit.predictor.signal, fit.predictor.signal.measures_levels
        all_on = float(signal.system.model.ideal.flat_light.max()) * (1 + setup.optics.haze)
        units = np.array([all_on, 1]) / self.unit
        errors = signal.level_errors(fit.signal) * np.outer(
            units, units
        ) * CAUTION + 1e-10 * np.eye(2)
        if is_complete(signal.system):
            # These patterns resolve single pixels, so an offset that one could stand for is none.
            errors[1, 1] += (np.ptp(fit.images) * signal.system.model.zoom**2 / self.unit / 2) ** 2
        whiten = np.linalg.inv(np.linalg.cholesky(errors[np.ix_(used, used)])) @ np.eye(2)[used]
        self._levels, leak = (
            whiten @ (signal.levels(fit.signal, part / fit.gains)[0] * units)
            for part in fit.predictor.split(fit.light)
        )
        self._mean, self._constant = whiten.T
        self._offset = self._constant * (not self._is_paired)
        self._leak, self._oddity = leak * self._is_paired, whiten[:, 1] * np.sqrt(errors[1, 1])

    def _add_sums(self, setup: SinglePixelSetup, fit: Prediction) -> None:
        """A row for each pair."""
        model, sums = fit.predictor.solver.model, fit.predictor.sums
        assert sums is not None
        assert fit.sums is not None
        all_on = float(model.ideal.flat_light.max()) * (1 + setup.optics.haze)
        stated = sums.shape * float(model.flat_light.mean()) / all_on
        if "optics" not in setup.model_fields_set and is_binary(model) and model.bias == 0:
            self._blurs_px = np.r_[0, BLURS * setup.zoom]
            self._hazes_px = np.r_[0, HAZES * max(setup.image.shape)]
        widths_px = np.r_[self._blurs_px[1:], self._hazes_px]
        blurred = (1 + kept_contrast(model, np.c_[widths_px, widths_px])) / 2
        drift = (sums.drift.curves - sums.drift.curves[:, :1]) * fit.sums.level / self.unit
        values, light = (part[0] / self.unit for part in fit.predictor.split(fit.light))
        # No specimen changes the all-on sum, and here its leak is fitted.
        weights = np.where(fit.predictor.is_all_on, 1 / fit.sums.noise, fit.sums.weights[0])
        roots = np.sqrt(weights) * self.unit
        self._of_sums = (
            np.vstack([stated, blurred, 2 + 0 * light, values, 0 * light, drift]) * roots
        )
        self._sums = light * roots
        self._drift_sizes, self._drift_log_priors = sums.drift.sizes, sums.drift.log_priors

    def _reduced(self, value_sign: int, sum_sign: int, offset: float) -> Array:
        """The columns and then the data, rotated so that few rows hold them all."""
        widths = len(self._blurs_px) + len(self._hazes_px)
        of_sums, of_levels = self._of_sums.copy(), np.zeros((len(self._of_sums), len(self._levels)))
        of_sums[widths + 1] *= value_sign
        of_levels[:widths] = self._mean
        leak = self._leak * sum_sign - 2 * offset * self._constant
        of_levels[widths : widths + 3] = self._offset, leak, self._oddity
        data = np.r_[self._sums * sum_sign, self._levels * value_sign]
        return np.asarray(np.linalg.qr(np.c_[np.c_[of_sums, of_levels].T, data], mode="r")).T

    def cases(self, value_sign: int, sum_sign: int) -> _Cases:
        """Every likely case of one polarity. A key that the setup states is not fitted."""
        cases = self._cases(self._reduced(value_sign, sum_sign, 0.0))
        offset = posterior(cases.log_odds)[0] @ cases.means[:, OFFSET]
        if not self._is_paired or abs(offset) < OFFSETS[0]:
            return cases
        # Complements dim only the light, so ε must be fitted to sums without the offset.
        return self._cases(self._reduced(value_sign, sum_sign, float(offset)))

    def _cases(self, reduced: Array) -> _Cases:
        stated = self._table.model_fields_set
        fits_offset = "offset" not in stated and (len(self._sums) > 0 or not self._is_paired)
        fits_leak = "complement_gain" not in stated and self._is_paired
        offsets, leaks = (0, *OFFSETS * fits_offset), (0, *(IMBALANCE,) * fits_leak)
        others = np.array(list(product(offsets, leaks, (0, ODDITY), range(len(self._drift_sizes)))))
        widths = np.array(list(product(range(len(self._blurs_px)), range(len(self._hazes_px)))))
        first_look = self._weighed(reduced, widths, others[[0, -2 if len(self._sums) else -1]])
        chances = posterior(first_look.log_odds.reshape(len(widths), 2).T)[0].max(0)
        chances[0] = 2  # Ideal optics are always tried.
        return self._weighed(reduced, widths[np.argsort(-chances)[:WIDTHS_KEPT]], others)

    def _weighed(self, reduced: Array, widths: Array, others: Array) -> _Cases:
        """Each row of (blur, haze) with each of (offset, ε, oddity, drift)."""
        blurs, hazes, columns, data = (
            len(self._blurs_px),
            len(self._hazes_px),
            reduced[:-1],
            reduced[-1],
        )
        blur, haze = widths.repeat(len(others), axis=0).T
        offset, leak, oddity, drift = np.tile(others, (len(widths), 1)).T
        drift, rest = drift.astype(int), np.arange(blurs + hazes, len(columns))
        terms = np.c_[blur, blurs + haze, np.tile(rest, (len(blur), 1))]
        sizes = np.c_[
            2 + 0 * blur, HAZE * (haze > 0), offset, leak, oddity, self._drift_sizes[drift]
        ]
        information = (columns @ columns.T)[terms[:, :, None], terms[:, None]]
        scores = (columns @ data)[terms]
        odds, means, covariances = regress(information, scores, sizes, first=3)
        # At high light the gain is a small difference of huge numbers, but the residual is not.
        errors = data - np.einsum("ct,ctr->cr", means, columns[terms])
        penalty = (errors**2).sum(1) + ((means / np.where(sizes > 0, sizes, 1)) ** 2).sum(1)
        odds -= ((means * scores).sum(1) + penalty) / 2
        # Light is positive, in focus and out of it, and so are a counter's dark counts.
        positive = 3 if self._table.unit and self._table.mode != "differences" else 2
        variances = np.diagonal(covariances, axis1=1, axis2=2)[:, :positive]
        sigmas = means[:, :positive] / np.sqrt(variances.clip(min=1e-30))
        odds += torch.special.log_ndtr(torch.from_numpy(sigmas)).numpy().sum(1)
        odds += self._drift_log_priors[drift] + FAULT_LOG_ODDS * (leak > 0)
        odds += ODDITY_LOG_ODDS * (oddity > 0)
        odds += OFFSET_LOG_ODDS[self._table.unit if len(self._sums) else None] * (offset > 0)
        # Blur and haze come from the same optics, so with haze no blur is one width among many.
        odds += FAULT_LOG_ODDS * (blur + haze > 0)
        odds -= np.log(blurs) * (blur + haze > 0) + np.log(hazes) * (haze > 0)
        return _Cases(odds, sizes, means, self._blurs_px[blur], self._hazes_px[haze])


def _polarities(setup: SinglePixelSetup) -> list[tuple[int, int, dict[str, bool]]]:
    """The signs of the measurements and of the sums, with the keys that say so."""
    table = setup.readings
    found: list[tuple[int, int, dict[str, bool]]] = [(1, 1, {})]
    if table.mode == "pairs":
        found.append((-1, 1, {"swapped": not table.swapped}))
    if not table.unit or table.mode == "differences":
        found.append((-1, -1, {"inverted": not table.inverted}))
    return found


def _rounded(value: float | Array) -> float:
    return float(f"{value:.5g}")


def _optics(cases: _Cases, chances: Array) -> dict[str, float]:
    optics, mean, hazy = {}, chances @ cases.means, chances * (cases.haze_px > 0)
    if chances @ (cases.blur_px > 0) > 0.5:
        optics["blur_px"] = _rounded(chances @ cases.blur_px)
    if hazy.sum() > 0.5 and mean[FOCUS] > 0 and mean[HAZY] > 0:
        optics["haze"] = _rounded(min(mean[HAZY] / mean[FOCUS], 10))
        optics["haze_px"] = _rounded(np.exp(hazy @ np.log(cases.haze_px + 1e-9) / hazy.sum()))
    return optics


def fit_instrument(
    setup: SinglePixelSetup, fit: Prediction, reversal: float
) -> dict[str, dict[str, Any]]:
    """The keys of [readings] and [optics] that one frame's ``fit`` clearly calls for.

    ``reversal`` is the log odds, from negative light, that the image is a negative.
    """
    equations, table, polarities = _Equations(setup, fit), setup.readings, _polarities(setup)
    tried = [equations.cases(value_sign, sum_sign) for value_sign, sum_sign, _ in polarities]
    # Swapped pairs over an offset read just as an inverted detector does, which is the commoner.
    totals = [
        posterior(cases.log_odds)[1]
        + (FAULT_LOG_ODDS + reversal) * bool(keys)
        + 0.5 * ("inverted" in keys)
        for cases, (*_, keys) in zip(tried, polarities, strict=True)
    ]
    best = int(np.argmax(totals))
    cases, chances = tried[best], posterior(tried[best].log_odds)[0]
    readings: dict[str, Any] = dict(polarities[best][2])
    is_present, mean = chances @ (cases.sizes > 0) > 0.5, chances @ cases.means
    if is_present[OFFSET]:
        sign = -1 if readings.get("inverted", table.inverted) else 1
        readings["offset"] = float(table.offset + sign * mean[OFFSET] * equations.unit)
    if is_present[LEAK]:
        leak = float(np.clip(mean[LEAK], -0.5, 0.5))
        readings["complement_gain"] = _rounded(table.complement_gain * (1 - leak) / (1 + leak))
    return {"readings": readings, "optics": _optics(cases, chances)}
