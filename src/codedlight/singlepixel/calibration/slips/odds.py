"""The odds of a slip against the frame as it was stored."""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.histogram import RINGING, Histograms
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.calibration.slips.moves import (
    CLEAR,
    Slips,
    extra_odds,
    own_odds,
    rarity,
)
from codedlight.singlepixel.calibration.spikes import SPIKE_SIGMAS

FROM_THE_START = 3.0
"""The log odds of a trigger that is out of step from the start, against any other place."""
MISFIT, USUAL_KURTOSIS = 4.0, 5.0
"""A slip must gain so much more for each unit of the kurtosis that it leaves, beyond the usual."""
PROOF_SIGMAS = 5.0
"""Chance changes the evidence of the sums by about the root of their number."""


@dataclass(frozen=True)
class Stated:
    """Frames as they were stored, which a slip has to beat. Arrays are (batch,) unless stated."""

    evidence: Array
    of_sums: Array
    support: Array
    histograms: Histograms
    has_all_on: Array
    """Whether the all-on pattern reads as it must, which speaks against its loss."""
    extra_odds: Array
    """(batch, readings)."""

    @classmethod
    def of(cls, fit: Prediction, light: Array) -> "Stated":
        """``fit`` is of the stored ``light`` less its spikes."""
        return cls(
            fit.evidence,
            fit.evidence if fit.sums is None else fit.sums.evidence,
            fit.signal.support,
            fit.histograms,
            fit.predictor.all_on_stands_out(fit.values),
            extra_odds(fit, light),
        )

    def __getitem__(self, frames: Array) -> "Stated":
        return Stated(*(part[frames] for part in vars(self).values()))

    def lead(self, fit: Prediction, evidence: Array, slips: Slips) -> Array:
        """The log odds (batch,) of ``slips``, which gave this ``fit`` and ``evidence``."""
        gain = evidence - self.evidence - rarity(fit.predictor, slips.by)
        gain += own_odds(self.extra_odds, slips)
        own, stated, is_guessed = fit.histograms, self.histograms, slips.lose_all_on(fit.predictor)
        is_contrary = is_guessed & self.has_all_on
        gain += FROM_THE_START * ((slips.at == 0) & ~is_contrary) * (fit.sums is None)
        if fit.sums is not None:
            # Whole pairs have the same sums wherever they stand.
            gain -= (fit.sums.evidence - self.of_sums) * (slips.by % 2 == 0)
            own = replace(own, skew=np.where(slips.by % 2, stated.skew, own.skew))
        # A guessed mean can hide any negative light, so it must first lead without that.
        unguessed = replace(own, negative=stated.negative)
        leads_anyway = np.where(
            is_contrary, gain + unguessed.lead_over(stated) > 0, evidence > self.evidence
        )
        guessed = np.minimum(np.where(leads_anyway, RINGING, np.inf), stated.negative)
        own = replace(own, negative=np.where(is_guessed, guessed, own.negative))
        return np.asarray(gain + own.lead_over(stated))

    def confirmed(self, fit: Prediction, slips: Slips, leads: Array, spike_costs: Array) -> Array:
        """The ``leads`` of slips that leave the readings with support, or mend their sums."""
        support, is_half = fit.signal.support, (slips.by % 2 == 1) & (fit.sums is not None)
        gain = (0 if fit.sums is None else fit.sums.evidence - self.of_sums) - spike_costs
        # A periodic specimen is far from any spectrum, and moving its peaks gains much by chance.
        leads = leads - MISFIT * (fit.error_kurtosis - USUAL_KURTOSIS).clip(min=0)
        is_shown = np.where(is_half, gain > CLEAR / 2, support > CLEAR / 2)
        # An even field has no support, but under random patterns its mean shows the slip.
        is_shown |= (leads > CLEAR) & (not fit.predictor.is_ordered)
        # A slip must not win by dropping the readings that hold the specimen.
        is_shown &= (support > self.support / 2 - CLEAR) | (self.support < CLEAR)
        leads = np.where(is_shown & (spike_costs <= SPIKE_SIGMAS**2), leads, -np.inf)
        # With a second slip the image is still wrong, but sums may leave no doubt of the first.
        is_proven = is_half & (gain > PROOF_SIGMAS * np.sqrt(fit.gains.shape[1]))
        return np.where(is_proven, np.maximum(leads, 1e-6 * gain), leads)
