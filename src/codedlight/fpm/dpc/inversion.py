"""Absorption and phase from contrast images, by the Wiener filter of ``spectra``.

A transform takes the field to be periodic, and a specimen is not. So the specimen is mirrored at
the edges. Its mirror image under one pattern is the mirror image of the frame under the mirrored
pattern, which is another frame or a mixture of the frames.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt

import numpy as np
from scipy import fft

from codedlight.core.arrays import Array
from codedlight.fpm.dpc import spectra
from codedlight.fpm.dpc.spectra import BAND, Posterior, Powers, Sample
from codedlight.fpm.dpc.transfer import Transfer

SAMPLED_SIDE = 48
"""The powers are measured at about this many frequencies each way, in each of several zooms."""
JOIN = 0.03
"""A slope changes sign in a mirror. Its jump, which would ring, is spread over this share of the
continuation."""
FADED = 0.5
"""Detail fades out over this much of the band's end, so that points have no rings around them."""
TABLE_STEPS = 2**12
CHUNK = 2**15
"""So many frequencies are filtered at a time, which keeps the work in cache."""
WEAK_TRANSFER = 0.15
"""Below this share of a half disc's transfer, a ring does not tell the power of the phase."""
SIGMAS = 4.0
"""A ring holds signal if its power exceeds the noise's by so many standard errors."""
STEEPNESS = 3.0
"""There the power is continued as |k| to minus this, the law of objects with sharp outlines."""


def smooth_length(length: float) -> int:
    """The shortest side from ``length`` that transforms quickly."""
    return int(fft.next_fast_len(ceil(length), real=True))


def mirrored(contrast: Array, sides: Array, margins: tuple[int, int] | None) -> Array:
    """(frames, y, x) continued past its last row and column, so that it becomes periodic.

    With no ``margins`` it is mirrored whole. Otherwise mirror images of about those widths fade
    from each edge into that of the opposite one. ``sides`` is that of ``Transfer``.
    """
    responses = np.column_stack([np.ones(len(sides)), sides])
    for axis in (1, 2):
        change = np.zeros_like(responses)
        change[:, axis] = -2 * responses[:, axis]
        mixture = np.eye(len(sides)) + change @ np.linalg.pinv(responses, 0.05)
        length = contrast.shape[axis]
        mixture = mixture.astype(np.float32)
        if margins is None:
            beyond = np.tensordot(mixture, np.flip(contrast, axis), 1)
        else:
            width = smooth_length(length + 2 * margins[axis - 1]) - length
            steps = np.arange(width)
            along = ((steps + 0.5) / width).astype(np.float32).reshape(-1, *(1,) * (2 - axis))
            parts = []
            for inwards in (length - 1 - steps, steps):
                image = contrast.take(inwards, axis, mode="clip")
                edge = image.take([0], axis)
                jump = (edge - np.tensordot(mixture, edge, 1)) * np.exp(-((along / JOIN) ** 2))
                parts.append(
                    (np.tensordot(mixture, image, 1) + jump) * np.cos(np.pi / 2 * along) ** 2
                )
            beyond = parts[0] + np.flip(parts[1], axis)
        contrast = np.concatenate([contrast, beyond], axis)
    return contrast


@dataclass(frozen=True)
class Inversion:
    """The filter for one set of contrast images."""

    contrast: Array
    """(frames, y, x)."""
    cycles: Array
    """(yx,): NA / λ in cycles a pixel."""
    transfer: Transfer
    margin: float | None
    """How far the images are continued, in units of λ / NA. None mirrors them whole."""
    white_noise: float | None = None
    """The variance of a pixel's noise, if the images are too coarse to show it."""

    def _spectrum_of(self, contrast: Array) -> tuple[Array, tuple[int, ...]]:
        y, x = np.ceil((self.margin or 0) / self.cycles).astype(int).tolist()
        whole = mirrored(contrast, self.transfer.sides, None if self.margin is None else (y, x))
        return fft.rfft2(whole, norm="ortho"), whole.shape[1:]

    @cached_property
    def _spectrum(self) -> tuple[Array, tuple[int, ...]]:
        return self._spectrum_of(self.contrast)

    @cached_property
    def _frequencies(self) -> tuple[Array, Array]:
        height, width = self._spectrum[1]
        return fft.fftfreq(height) / self.cycles[0], fft.rfftfreq(width) / self.cycles[1]

    @cached_property
    def sampled(self) -> tuple[Sample, Array, Array]:
        """Frequencies that are dense near zero and sparse far out, their H, and their areas."""
        (ky, kx), parts = self._frequencies, []
        step, inner, highest = 1, 0.0, min(BAND * 1.1, float(np.hypot(abs(ky).max(), kx.max())))
        while inner < highest:
            outer = min(SAMPLED_SIDE * step * sqrt(abs(ky[1]) * kx[1]), highest)
            rows, columns = (np.flatnonzero(abs(k) <= outer)[::step] for k in (ky, kx))
            radii = np.hypot(ky[rows, None], kx[columns])
            kept = (radii > inner) & (radii <= outer)
            values = self._spectrum[0][:, rows[:, None], columns][:, kept]
            transfer = self.transfer.at(ky[rows], kx[columns])[..., kept]
            parts.append((values, radii[kept], transfer, np.full(kept.sum(), step**2)))
            step, inner = 2 * step, outer
        values, radii, transfer, areas = (
            np.concatenate(part, -1) for part in zip(*parts, strict=True)
        )
        return Sample(values[None], radii), transfer, areas / (len(ky) * len(kx))

    @cached_property
    def _powers(self) -> Powers:
        """By ring. The phase's power never falls towards zero frequency, so none is eaten there."""
        sample, transfer, _ = self.sampled
        absorption, phase, noise = spectra.fit_powers(sample, transfer, self.white_noise).powers
        radii, counts = sample.mean(sample.radii), np.bincount(sample.rings)
        gains = [sample.mean(own) for own in spectra.gram(transfer)[:2]]
        for power, gain in zip((absorption, phase), gains, strict=True):
            power[power * gain < noise * SIGMAS / np.sqrt(counts)] = spectra.TINY
        # A half disc has H_φ = 4 |k| cos θ / π.
        measured = gains[1] > (WEAK_TRANSFER * 4 / np.pi * radii) ** 2 * transfer.shape[1] / 2
        first = int(measured.argmax())
        phase[:first] = phase[first] * (radii[first] / radii[:first]) ** STEEPNESS
        return Powers(absorption, np.maximum.accumulate(phase[::-1])[::-1], noise)

    def _powers_at(self, radii: Array) -> Powers:
        """Interpolated between the rings as power laws, by way of a table."""
        sample, steps = self.sampled[0], np.linspace(0, radii.max(), TABLE_STEPS)
        knots = np.log(sample.mean(sample.radii))
        nearest = (radii * np.float32((len(steps) - 1) / steps[-1]) + 0.5).astype(np.int32)
        tables = (np.interp(np.log(steps + 1e-9), knots, np.log(own)) for own in self._powers)
        return Powers(*(np.exp(table).astype(np.float32)[nearest] for table in tables))

    def _posterior(self, ky: Array, kx: Array) -> tuple[Array, Posterior, Array]:
        """H, the posterior and N on a grid of frequencies."""
        radii, transfer = np.hypot(ky[:, None], kx).astype(np.float32), self.transfer.at(ky, kx)
        powers = self._powers_at(radii)
        return transfer, spectra.posterior(spectra.gram(transfer), radii, powers), powers.noise

    def solve(self) -> Array:
        """μ and φ, (2, y, x). The phase has no mean over the continued field."""
        (ky, kx), (spectrum, shape) = self._frequencies, self._spectrum
        found = np.zeros((2, *spectrum.shape[1:]), np.complex64)
        rows, width = np.flatnonzero(abs(ky) < BAND), int((kx < BAND).sum())
        for part in np.array_split(rows, min(ceil(len(rows) * width / CHUNK), len(rows))):
            transfer, spread, _ = self._posterior(ky[part], kx[:width])
            projected = (transfer.conj() * spectrum[:, part, :width]).sum(axis=1)
            room = np.clip((BAND - np.hypot(ky[part, None], kx[:width])) / FADED, 0, 1)
            fade = np.sin(np.pi / 2 * room.astype(np.float32)) ** 2
            found[:, part, :width] = [mean * fade for mean in spread.mean(projected)]
        found[:, 0, 0] = spectrum[:, 0, 0].mean() / 2, 0
        height, width = self.contrast.shape[1:]
        return np.asarray(fft.irfft2(found, shape, norm="ortho")[:, :height, :width])

    @cached_property
    def _filter(self) -> Array:
        transfer, spread, _ = self._posterior(*self._frequencies)
        gains = np.stack(spread.mean(transfer.conj()))
        gains[..., 0, 0] = [[0.5 / len(self.contrast)], [0]]
        return gains

    def solve_other(self, contrast: Array) -> Array:
        """``solve`` for other images of the same shape, under the same filter, which is kept."""
        spectrum, shape = self._spectrum_of(contrast)
        found = fft.irfft2((self._filter * spectrum).sum(axis=1), shape, norm="ortho")
        return np.array(found[:, : contrast.shape[1], : contrast.shape[2]])

    def first_from_others(self) -> Array:
        """(y, x): the first image as all the others predict it."""
        (spectrum, shape), (ky, kx) = self._spectrum, self._frequencies
        transfer, radii = self.transfer.at(ky, kx), np.hypot(ky[:, None], kx)
        spread = spectra.posterior(spectra.gram(transfer[:, 1:]), radii, self._powers_at(radii))
        means = spread.mean((transfer[:, 1:].conj() * spectrum[1:]).sum(axis=1))
        predicted = fft.irfft2((transfer[:, 0] * means).sum(axis=0), shape, norm="ortho")
        return np.array(predicted[: self.contrast.shape[1], : self.contrast.shape[2]])

    def phase_variances(self) -> Array:
        """(y, x): the posterior variance of each term of φ's orthonormal cosine transform."""
        ky, kx = (
            np.arange(n) / (2 * n * c)
            for n, c in zip(self.contrast.shape[1:], self.cycles, strict=True)
        )
        both = [self._posterior(sign * ky, kx)[1:] for sign in (1, -1)]
        variances = np.mean([spread.phase * noise for spread, noise in both], axis=0)
        variances[0, 0] = 0
        return np.asarray(variances)
