"""How likely the bright-field frames are under an instrument, with no specimen solved for.

    y_f(k) = h₁f(k) o(k) + h₂f(k) o*(−k) + noise,    h₁f = Σ_m w_fm P*(−k_m) P(k − k_m)

y_f is the spectrum of frame f's contrast. To first order in a weak specimen o it holds only two
unknowns at each frequency k, so three frames or more can contradict an instrument. h₂f(k) is
h₁f*(−k). The unknowns are integrated out under a Gaussian prior, whose correlation ρ says how the
specimen's phase goes with its absorption. Each frequency's overall size is ignored, so that no
assumption about the specimen's spectrum is needed, and none of its lines can outweigh the rest:

    log p(k) = −F log(y† C⁻¹ y) − log det C,    C = 1 + γ H [1 ρ; ρ* 1] H†

F counts the frames, and γ is the signal over the noise. A thousand instruments take a tenth of a
second, which allows a search over all of them. Thick specimens bias it, so a fit has the last word.

References
----------
The transfer functions: Tian and Waller, Opt. Express 23, 11394 (2015), doi:10.1364/OE.23.011394.
The density of a Gaussian's direction: Tyler, Biometrika 74, 579 (1987),
doi:10.1093/biomet/74.3.579. Their use for calibration is our own.
"""

from math import pi

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.leds import exposures, pattern_weights
from codedlight.fpm.physics.noise import noise_of_frames
from codedlight.fpm.physics.sampling import FOCUS_RANGE_DEPTHS
from codedlight.fpm.setup.half_discs import GOLDEN
from codedlight.fpm.solvers.tile import Tile

LOG_SCALE, ROTATION, SHIFT_X, SHIFT_Y, LOG_APERTURE, DEFOCUS = range(6)
ABERRATIONS, COLUMNS = slice(6, 10), 10
"""An *instrument* is a row of these. The LEDs' directions are scaled, turned (in radians) and then
shifted, in units of the stated aperture. Defocus is the phase that it adds at that aperture's edge,
and the aberrations are the first four of ``physics.pupil``."""
BAND = (0.1, 1.6)
"""In apertures. Slower changes may be shading, and faster ones are mostly noise."""
FREQUENCIES, FEW_FREQUENCIES = 800, 160
"""So many are sampled. A search over many instruments uses the smaller number."""
MOST_FRAMES, BRIGHT_SHARE = 12, 0.25
"""Frames count that have this share of the brightest ones' light, LED for LED."""
REACH = 1.5
"""In apertures. The LEDs of a multiplexed frame that lie beyond this give no direct light."""
BEST_SIGNAL = 40.0
"""The largest γ, since what is left at first order is no smaller than this allows."""
CORRELATIONS = np.r_[0, 0.8 * np.exp(2j * pi * np.arange(8) / 8)]
"""The values of ρ, of which the likeliest is taken."""
FOCUS_STEP_RAD = 0.8
BATCH = 2**17
"""Instruments are judged so many LEDs × frequencies at a time, which keeps the work in cache."""


def _power(values: Tensor) -> Tensor:
    return values.real**2 + values.imag**2


def _pupil(x: Tensor, y: Tensor, terms: Tensor, soft: float) -> tuple[Tensor, Tensor]:
    """A and φ at (instruments, ...) places in the pupil, with the edge blurred by ``soft``."""
    squared = x**2 + y**2
    radius, defocus, *aberrations = terms.T[LOG_APERTURE:, :, None, None]
    aperture = ((2 * radius).exp() + soft - squared).div_(2 * soft).clamp_(0, 1)
    phase = -defocus * squared
    if terms[:, ABERRATIONS].any():
        oblique, upright, coma_y, coma_x = aberrations
        phase += 6**0.5 * (2 * oblique * x * y + upright * (x**2 - y**2))
        phase += 8**0.5 * 3 * squared * (coma_y * y + coma_x * x)
    return aperture, phase


class WeakObject:
    """The likelihood for one tile. It is of use only if ``informative``."""

    def __init__(self, tile: Tile) -> None:
        grid, start = tile.grid, tile.initial
        self.spots = start.na @ [1j, 1] / start.aperture
        """(leds,): the stated directions as x + iy, in apertures."""
        self.rad_per_um = pi * start.aperture**2 / grid.wavelength_um / grid.setup.optics.index
        self.stated = np.zeros(COLUMNS)
        self.stated[DEFOCUS] = start.pupil_terms[0] * self.rad_per_um
        self.stated[ABERRATIONS] = start.pupil_terms[1:5]

        weights = pattern_weights(grid.setup) * exposures(grid.setup)[:, None]
        levels = tile.mean_intensities / weights.sum(axis=1) * tile.usable
        frames = np.flatnonzero(levels > BRIGHT_SHARE * np.sort(levels)[-2:][0])
        self.lit = weights[frames].any(axis=0)
        """(leds,): True for those of the bright frames."""
        frames = frames[np.argsort(np.arange(len(frames)) * GOLDEN % 1)[:MOST_FRAMES]]
        near = (abs(self.spots) < REACH) | (not grid.modes.multiplexed)
        self._leds = np.flatnonzero(weights[frames].any(axis=0) & near)
        self._weights = torch.from_numpy(weights[np.ix_(frames, self._leds)]).float()
        self.informative = len(frames) > 2 and len(self._leds) > 2 and self._sample(tile, frames)

    def _sample(self, tile: Tile, frames: Array) -> bool:
        """Take the frames' spectra at frequencies that hold signal. False if there are none."""
        grid, bins = tile.grid, tile.grid.binning
        images = (tile.intensities[frames, ::bins, ::bins] - tile.dark_level).clamp(min=0).sqrt()
        images = images / images.mean(dim=(1, 2), keepdim=True).clamp(min=1e-30) - 1
        contrasts = images.std(dim=(1, 2)) + 1e-12
        # A frame that the aperture's edge cuts is far from linear, and must not outweigh the rest.
        self._gains = (contrasts.median() / contrasts).clamp(max=1)[:, None]
        images *= self._gains[..., None]
        height, width = images.shape[1:]
        taper = torch.outer(*(torch.hann_window(n + 1)[1:].sqrt() for n in (height, width)))
        spectra = torch.fft.rfft2(images * taper, norm="ortho").flatten(1)
        noise = float(np.mean(noise_of_frames(images) ** 2) * taper.square().mean()) + 1e-20

        per_y, per_x = grid.sample_um * bins * tile.initial.aperture / grid.wavelength_um
        k = torch.fft.rfftfreq(width) / per_x + 1j * torch.fft.fftfreq(height)[:, None] / per_y
        radii, order = k.flatten().abs().sort()
        band = (radii > BAND[0]) & (radii < BAND[1])
        if band.sum() < 2:
            return False
        radii, order = radii[band], order[band]
        powers = _power(spectra[:, order]).mean(dim=0)[None]
        signals = avg_pool1d(powers, 65, 1, 32, count_include_pad=False)[0] / noise - 1
        shares = (signals.clamp(0, 5) / radii).cumsum(dim=0)  # Each ring of them counts alike.
        wanted = (torch.arange(FREQUENCIES) + 0.5) / FREQUENCIES * shares[-1]
        chosen = torch.searchsorted(shares, wanted).unique()
        chosen = chosen[(torch.arange(len(chosen)) * GOLDEN % 1).argsort()]
        self._k, spectra = k.flatten()[order[chosen]], spectra[:, order[chosen]]
        self._spectra = spectra / (_power(spectra).sum(dim=0).sqrt() + 1e-30)
        self._signals = signals[chosen].clamp(0.1, BEST_SIGNAL)
        return bool(signals.max() > 1)

    def directions(self, instruments: Array, mirrored: bool = False) -> Array:
        """(instruments, leds): each LED's x + iy, in stated apertures."""
        turn, shift = (
            instruments[:, first, None] + 1j * instruments[:, first + 1, None]
            for first in (LOG_SCALE, SHIFT_X)
        )
        return np.asarray((-self.spots.conj() if mirrored else self.spots) * np.exp(turn) + shift)

    def __call__(
        self, instruments: Array, mirrored: bool = False, soft: float = 0.05, quick: bool = False
    ) -> Array:
        """The mean log-likelihood of each row. A ``soft`` edge, in apertures, forgives more."""
        count = FEW_FREQUENCIES if quick else FREQUENCIES
        directions = self.directions(instruments, mirrored)[:, self._leds]
        spots = torch.from_numpy(directions.astype(np.complex64))
        size = max(1, BATCH // (count * len(self._leds)))
        batches = zip(
            spots.split(size), torch.from_numpy(instruments).float().split(size), strict=True
        )
        return torch.cat([self._judge(*batch, soft, count) for batch in batches]).double().numpy()

    def _judge(self, spots: Tensor, terms: Tensor, soft: float, count: int) -> Tensor:
        k, spectra, signals = self._k[:count], self._spectra[:, :count], self._signals[:count]
        x, y = -spots.real[..., None], -spots.imag[..., None]
        passed, direct = _pupil(x, y, terms, soft)
        weights = self._weights * passed.mT
        least = self._weights.amax(dim=1, keepdim=True) / 20
        weights *= self._gains / (weights.sum(dim=2, keepdim=True) + least)
        responses = []
        for sign in (1, -1):
            aperture, phase = _pupil(x + sign * k.real, y + sign * k.imag, terms, soft)
            phase -= direct
            parts = weights @ (aperture * phase.cos()), weights @ (aperture * phase.sin()) * sign
            responses.append(torch.complex(*parts))
        one, two = responses
        first, second = (torch.linalg.vecdot(each, spectra[None], dim=1) for each in responses)

        # Woodbury's identity leaves a 2 × 2 matrix at each frequency, for each ρ.
        rho = torch.from_numpy(CORRELATIONS).to(torch.cfloat)[:, None, None]
        precision = 1 / (signals * (1 - _power(rho)))
        upper, lower = _power(one).sum(dim=1) + precision, _power(two).sum(dim=1) + precision
        cross = torch.linalg.vecdot(one, two, dim=1) - rho * precision
        determinant = upper * lower - _power(cross)
        explained = lower * _power(first) + upper * _power(second)
        explained -= 2 * (cross * (first.conj() * second)).real
        rest = (1 - explained / determinant).clamp_(min=1e-6)
        losses = len(spectra) * rest.log() + (determinant * signals / precision).log()
        return -losses.mean(dim=2).amin(dim=0)

    def through_focus(self, instrument: Array) -> Array:
        """Copies of an instrument at each focus that is looked for, about its own."""
        reach = round(pi * FOCUS_RANGE_DEPTHS / FOCUS_STEP_RAD)
        copies = np.tile(instrument, (2 * reach + 1, 1))
        copies[:, DEFOCUS] += np.arange(-reach, reach + 1) * FOCUS_STEP_RAD
        return copies


def likeliest_focus_um(tile: Tile) -> float:
    """With the LEDs as stated. It finds a focus that is too far off for any fit to reach."""
    likelihood = WeakObject(tile)
    if not likelihood.informative:
        return float(tile.initial.pupil_terms[0])
    trials = likelihood.through_focus(likelihood.stated)
    return float(trials[likelihood(trials, soft=0.1).argmax(), DEFOCUS] / likelihood.rad_per_um)
