"""How well a fit predicts parts of the frames that it was not given, against a null.

    error_f = |a_f − fit(a_f; null, prediction)|² / |a_f − fit(a_f; null)|²

The tile is cut into 3 × 3 patches, and each frame f is hidden in one of them. So in every patch a
ninth of the frames is left out, while each frame's brightness and stray light can still be fitted
from the rest of it. a_f is the hidden amplitude, without its finest noise and its shading, and
fit(a; x) is its regression on x. The *null* knows no optics: it is a plane, and the means of the
other bright-field and dark-field frames. The error is 0 for a perfect prediction, and 1 for one
that adds nothing to the null, as that of a wrong geometry or of shuffled frames does. The scheme is
our own.

References
----------
Choosing by prediction: Stone, J. R. Stat. Soc. B 36, 111 (1974),
doi:10.1111/j.2517-6161.1974.tb00994.x.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from codedlight.core.arrays import Array
from codedlight.fpm.diagnostics.verdict import FAINT, FAINT_SHARE
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.noise import noise_of_frames
from codedlight.fpm.setup.half_discs import GOLDEN
from codedlight.fpm.solvers.tile import Tile

PATCHES = 3
"""Along each side."""
BRIGHT = 0.4
"""The null takes frames with this share of the brightest one's light for bright field."""
BLURRED_NOISE = 1 / 4
"""The share of white noise's variance that the blur, a mean of 2 × 2 pixels, leaves."""
SHADING_PERIODS = 1.5
"""What is smooth over so many times λ / NA may be shading, which nothing predicts."""
LEAST_SIGNAL, FEWEST_JUDGED = (0.3, 0.6), 4
"""A frame is judged if the larger share of what the null leaves is more than noise. To have so
many frames, the smaller will do."""
FAINTEST = 2e-3
"""Structure below this share of the bright-field amplitude counts as noise, even if noiseless."""
DUSTY = 2 * FAINT
"""Single patches of blank glass reach this. They are not judged where others show a specimen."""
VIEWS, LEAST_SHARED = 3, 0.45
"""Under any LEDs, a specimen's bright-field frames are mostly a mix of so many images: its
absorption and its phase's two slopes. Those explain 0.5 to 1 of a faint specimen's frames. Dust
in other planes moves with the light, and they explain 0.3 to 0.4 of it."""
LEAST_WEIGHT = 0.01
"""A patch that is all noise counts as having this share of signal."""
MOST_FRAMES = 48
"""So many frames, of twice as many that are brightest, are enough to judge by."""
CHANCE_SIGMAS, LEAST_GAIN = 2.0, 0.03
"""A rival wins if its errors are lower by so many standard errors, and by this share."""
DECISIVE = 1.4
"""A rival that differs grossly from the usual choice must predict this many times better."""
LEVEL_WEIGHT = 4.0
"""A patch whose amplitude is off by half has an error of about 1, like the null's."""


@dataclass(frozen=True)
class Prediction:
    """For each of a tile's frames. ``errors`` is NaN for those that were not predicted."""

    errors: Array
    signals: Array
    """The share of the error's denominator that is more than noise."""
    contrast: float = 0.0
    """Of the detail that was to be predicted, where there is most, over the bright field's."""
    levels: Array | float = 0.0
    """The logarithm of each predicted patch's mean amplitude over the measured one."""
    bare: bool = False
    """Whether the frames show only dust from other planes. ``contrast`` is then zero."""

    @property
    def judged(self) -> Array:
        signals = np.where(np.isfinite(self.errors), self.signals, 0)
        least = np.clip(np.sort(signals)[-FEWEST_JUDGED:][0], *LEAST_SIGNAL)
        return np.asarray(signals >= least)

    @property
    def error(self) -> float:
        """The typical error without the noise's part, or NaN if the frames show too little."""
        if self.judged.sum() < 2:
            return np.nan
        errors, signals = self.errors[self.judged], self.signals[self.judged]
        return float(np.quantile((1 - (1 - errors) / signals).clip(min=0), [0.3, 0.7]).mean())

    @property
    def with_levels(self) -> "Prediction":
        """In which a patch that is too bright or too dim counts as an error too."""
        return replace(self, errors=self.errors + LEVEL_WEIGHT * self.levels**2)

    def _gains(self, other: "Prediction", among: Array | bool = True) -> Array:
        both = (self.judged | other.judged) & np.isfinite(self.errors + other.errors) & among
        return np.asarray(np.log(other.errors[both] / self.errors[both]))

    def gain_over(self, other: "Prediction", among: Array | bool = True) -> float:
        """The mean logarithm of the other's errors over its own."""
        gains = self._gains(other, among)
        return float(gains.mean()) if len(gains) else 0.0

    def beats(self, other: "Prediction", sigmas: float = CHANCE_SIGMAS) -> bool:
        """Whether its errors are lower than the other's, frame by frame, by more than chance."""
        gains = self._gains(other)
        if len(gains) < 3:
            return False
        chance = sigmas * gains.std(ddof=1) / len(gains) ** 0.5
        return bool(gains.mean() > max(chance, LEAST_GAIN))


def pooled(folds: Sequence[Prediction]) -> Prediction:
    """Of fits that hid other patches. In each frame a patch counts by its share of signal."""
    figures = np.array([np.broadcast_arrays(f.errors, f.signals, f.levels) for f in folds])
    weights = figures[:, 1:2].clip(min=LEAST_WEIGHT) ** 2
    errors, signals, levels = (figures * weights).sum(axis=0) / weights.sum(axis=0)
    return Prediction(errors, signals, max(fold.contrast for fold in folds), levels)


def _patches(tile: Tile, frames: Array) -> list[tuple[slice, slice]]:
    """Where each frame is hidden, in whole camera pixels of the unpadded grid.

    Golden steps keep the frames of neighbouring LEDs apart, in any layout.
    """
    bins = tile.grid.binning
    height, width = (side // bins // PATCHES * bins for side in tile.grid.unpadded_shape)
    numbers = (frames * GOLDEN % 1 * PATCHES**2).astype(int) + tile.fold * (PATCHES + 1)
    rows, columns = np.divmod(numbers % PATCHES**2, PATCHES)
    return [
        np.s_[y * height : (y + 1) * height, x * width : (x + 1) * width]
        for y, x in zip(rows.tolist(), columns.tolist(), strict=True)
    ]


def with_patches_hidden(tile: Tile) -> Tile:
    """The tile for a fit that ``predict_hidden`` is to judge."""
    amplitudes, frames = tile.amplitudes.clone(), np.flatnonzero(tile.usable)
    inner = amplitudes[:, *tile.grid.unpadded]
    for frame, patch in zip(frames.tolist(), _patches(tile, frames), strict=True):
        inner[frame][patch] = -1
    return replace(tile, amplitudes=amplitudes, valid_counts=tile.valid_counts * (1 - PATCHES**-2))


def _blur(side: int, sigma: float) -> Array:
    steps = np.arange(side)
    return np.asarray(np.exp(-(((steps[:, None] - steps) / sigma) ** 2) / 2))


def _fine_detail(grid: TileGrid, layers: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Images (..., frames, y, x) without their finest noise and shading, and where they count."""
    bins = grid.binning
    layers, valid = (avg_pool2d(each, 2 * bins, bins) for each in (layers * valid, valid))
    widths = SHADING_PERIODS * np.divide(grid.shape, grid.pupil_radii_px) / bins
    down, across = (grid.tensor(_blur(*axis)) for axis in zip(valid.shape[1:], widths, strict=True))
    return layers - valid * (down @ layers @ across) / (down @ valid @ across + 1e-6), valid


def _share_a_specimen(grid: TileGrid, amplitudes: Tensor) -> bool:
    """Whether bright-field frames (frames, y, x) look like views of one thing near the focus."""
    detail = normalize(_fine_detail(grid, amplitudes, (amplitudes >= 0).float())[0].flatten(1))
    powers = torch.linalg.eigvalsh(detail @ detail.T)
    return bool(powers[-VIEWS:].sum() >= LEAST_SHARED * powers.sum())


def _remainder(values: Tensor, regressors: list[Tensor]) -> Tensor:
    """(..., frames, pixels), less its least-squares fit by each frame's own regressors."""
    for number, regressor in enumerate(regressors):
        unit = regressor / (regressor.norm(dim=1, keepdim=True) + 1e-12)
        values = values - (values * unit).sum(dim=-1, keepdim=True) * unit
        for later in regressors[number + 1 :]:
            later -= (later * unit).sum(dim=1, keepdim=True) * unit
    return values


def predict_hidden(tile: Tile, estimate: Estimate) -> Prediction:
    """Judge the last stage of a fit to ``with_patches_hidden(tile)``, on the frames that it had."""
    errors, signals = np.full((2, len(estimate.residuals)), np.nan)
    fitted = np.flatnonzero(np.isfinite(estimate.residuals))
    brightest = fitted[np.argsort(-tile.mean_intensities[fitted])][: 2 * MOST_FRAMES]
    frames = np.sort(brightest[:: 1 + (len(brightest) > MOST_FRAMES)])
    if len(frames) < 2:
        return Prediction(errors, signals)
    grid, measured, patches = tile.grid, tile.measured(frames), _patches(tile, frames)
    valid = (measured >= 0).float()
    means = (measured * valid).sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True)
    standard = (measured - means) * valid
    standard /= standard.flatten(1).norm(dim=1)[:, None, None] + 1e-12
    levels = tile.mean_intensities[frames]
    bright = levels > BRIGHT * levels.max()
    members = grid.tensor(np.stack([bright, ~bright]))[..., None, None] * standard
    others = members.sum(dim=1, keepdim=True) - members

    def hidden(images: Tensor) -> Tensor:
        return torch.stack([image[patch] for image, patch in zip(images, patches, strict=True)])

    model, shares = tile.predicted(estimate, frames), valid.mean((1, 2)).cpu().numpy()
    whole = measured, model, *others
    valid, bins = hidden(valid), grid.binning
    layers = torch.stack([hidden(each) * valid for each in whole])
    levels = np.zeros(len(errors))
    sums = layers[:2].sum((2, 3)).cpu().numpy() + 1e-9
    levels[frames] = np.log(sums[1] / sums[0])
    layers, valid = _fine_detail(grid, layers, valid)
    y, x = (torch.linspace(-1, 1, side, device=grid.device) for side in valid.shape[1:])
    plane = [(valid * term).flatten(1) for term in (1, y[:, None], x)]
    actual, predicted = _remainder(layers[:2].flatten(2), [*plane, *layers[2:].flatten(2)])
    null, power = actual.square().sum(dim=1), predicted.square().sum(dim=1)
    explained = (actual * predicted).sum(dim=1).clamp(min=0) ** 2 / (null * power + 1e-30)
    errors[frames] = (1 - explained).clamp(min=1e-4).cpu().numpy()
    filled = torch.where(measured < 0, model, measured)[:, ::bins, ::bins].cpu()
    floors = noise_of_frames(filled) ** 2 / shares * BLURRED_NOISE
    amplitudes = means.flatten().cpu().numpy()
    floors += (FAINTEST * amplitudes) ** 2 + tile.rounding_variances[frames]
    powers = (null / valid.sum((1, 2)).clamp(min=1)).cpu().numpy()
    contrasts = (powers - floors).clip(min=0) ** 0.5
    contrast = float(np.mean(np.sort(contrasts)[-3:] ** 2) ** 0.5)
    glass = contrasts < min(DUSTY, FAINT_SHARE * contrast) * amplitudes
    signals[frames] = np.where(glass, 0, 1 - floors / (powers + 1e-30))
    clear = bright & (signals[frames] > LEAST_SIGNAL[0])
    dusty = contrast < DUSTY and clear[np.argsort(contrasts)[-3:]].all()
    bare = bool(dusty) and not _share_a_specimen(grid, measured[clear])
    return Prediction(errors, signals, 0.0 if bare else contrast, levels, bare)
