"""The frames' statistics at each frequency, from which the solver takes its regularisation.

    y = H x + n,   x = (F[μ], F[φ]) ~ N(0, diag(S_μ, S_φ)),   n ~ N(0, N)

y holds every frame's value at one frequency, and H is that of ``transfer``. The powers S_μ, S_φ and
N depend only on |k|. They are those under which the frames are most likely, found ring by ring with
MacKay's fixed point. Beyond two frames the data are redundant, so N is measured, and it includes
whatever the model lacks, such as motion and shading. The estimate of x is its posterior mean, which
is a Wiener filter.

References
----------
MacKay, Neural Computation 4, 415 (1992), doi:10.1162/neco.1992.4.3.415.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array

BAND = 2.0
"""No frame holds a higher frequency than this."""
WIDEST_RING, RING_GROWTH, LEAST_IN_RING = 0.1, 1.35, 24
"""Rings are narrow where spectra are steep, but hold enough frequencies to measure a power."""
TRANSFER_ERROR = 0.04
"""How well H is known, against its slope for a half disc. Weaker transfer is not divided by."""
CUTOFF_ERROR = 0.1
"""And at the band's edge, where H fades out. Detail then fades with it, and does not ring."""
STEPS = 10
"""Of the fixed point, which by then changes the powers by a few percent."""
TINY = 1e-14
"""A power far below the rounding error of contrasts in single precision."""


class Powers(NamedTuple):
    """S_μ, S_φ and N, for each ring or for each frequency."""

    absorption: Array
    phase: Array
    noise: Array


class Posterior(NamedTuple):
    """The covariance of x over N at each frequency, which is Hermitian."""

    absorption: Array
    phase: Array
    mixed: Array

    def mean(self, projected: Array) -> tuple[Array, Array]:
        """F[μ] and F[φ], from Hᴴ y."""
        first, second = projected
        return (
            self.absorption * first + self.mixed * second,
            self.mixed.conj() * first + self.phase * second,
        )


def squared(values: Array) -> Array:
    """|values|²."""
    return np.asarray(values.real**2 + values.imag**2)


def gram(transfer: Array) -> Posterior:
    """Hᴴ H from H (μφ, frames, ...), with the same three entries as its inverse."""
    absorption, phase = squared(transfer).sum(axis=1)
    return Posterior(absorption, phase, (transfer[0].conj() * transfer[1]).sum(axis=0))


def posterior(normal: Posterior, radii: Array, powers: Powers) -> Posterior:
    """(Hᴴ H + N / S)⁻¹ at frequencies |k| = ``radii``, where ``normal`` is Hᴴ H."""
    square = radii**2
    doubt = square * (TRANSFER_ERROR / (1 + square) + CUTOFF_ERROR / BAND**3 * square) ** 2 + TINY
    first = normal.absorption + powers.noise / powers.absorption + doubt
    second = normal.phase + powers.noise / powers.phase + doubt
    determinant = np.maximum(first * second - squared(normal.mixed), 1e-6 * first * second)
    return Posterior(second / determinant, first / determinant, -normal.mixed / determinant)


@dataclass(frozen=True)
class Sample:
    """The frames' spectra at some frequencies, scaled so that white noise keeps its variance."""

    values: Array
    """(patches, frames, frequencies): y, in one or several parts of the field."""
    radii: Array
    """(frequencies,): |k|."""

    @cached_property
    def rings(self) -> Array:
        """(frequencies,): the number of each one's ring."""
        ordered = np.sort(self.radii)
        edges: list[float] = []
        while (start := np.searchsorted(ordered, edges[-1]) if edges else 0) < len(ordered):
            if len(ordered) - start < 2 * LEAST_IN_RING:
                break
            wide = min(ordered[start] * RING_GROWTH, ordered[start] + WIDEST_RING)
            edges.append(max(wide, ordered[start + LEAST_IN_RING] * (1 + 1e-6)))
        if edges and (ordered >= edges[-1]).sum() < LEAST_IN_RING:
            edges.pop()
        return np.searchsorted(edges, self.radii, side="right")

    def mean(self, values: Array) -> Array:
        """From (frequencies,) to (rings,)."""
        return np.asarray(np.bincount(self.rings, values) / self._counts)

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.rings)

    @cached_property
    def energy(self) -> Array:
        """(frequencies,): |y|², in the mean over the patches."""
        return np.asarray(squared(self.values).sum(axis=1).mean(axis=0), float)

    @cached_property
    def differences(self) -> Array:
        """(frequencies,): the variance from frame to frame, which is the same in any order."""
        spread = squared(self.values - self.values.mean(axis=1, keepdims=True))
        return np.asarray(spread.sum(axis=1).mean(axis=0) / (self.values.shape[1] - 1), float)

    @cached_property
    def white_noise(self) -> float:
        """At most the camera's noise: the least that the frames differ by in any outer ring."""
        rings = self.mean(self.differences)
        return float(rings[len(rings) // 2 :].min()) + TINY


class Fit(NamedTuple):
    """How a sample is explained. ``powers`` is by ring, and the rest by frequency."""

    powers: Powers
    surprise: Array
    """The negative logarithm of the likelihood, for one patch. It is the sum of the errors with
    which each frame is predicted from those before it, on a logarithmic scale."""


def fit_powers(
    sample: Sample, transfer: Array, white_noise: float | None = None, coupled: bool = False
) -> Fit:
    """The powers of a sample whose H is ``transfer`` (μφ, frames, frequencies).

    If ``coupled``, μ may also hold a multiple of φ, as it does in stained tissue. Without that,
    defocus would be taken to explain their likeness.
    """
    frames, rings, radii = sample.values.shape[1], sample.rings, sample.radii
    floor = sample.white_noise if white_noise is None else white_noise
    transfer = transfer.astype(complex)
    plain, first = gram(transfer), np.einsum("afk,pfk->apk", transfer.conj(), sample.values)
    start = sample.mean(sample.energy) + TINY
    powers = Powers(
        start / (sample.mean(plain.absorption) + TRANSFER_ERROR**2),
        start / (sample.mean(plain.phase + (TRANSFER_ERROR * radii) ** 2) + TINY),
        np.full(len(start), floor),
    )
    coupling = 0.0
    for step in range(STEPS + 1):
        mixed = plain.mixed + coupling * plain.absorption
        along = plain.phase + coupling * (plain.mixed + mixed).real
        normal = Posterior(plain.absorption, along, mixed)
        projected = np.stack([first[0], first[1] + coupling * first[0]])
        own = Powers(*(power[rings] for power in powers))
        spread = posterior(normal, radii, own)
        means = spread.mean(projected)
        explained = (means[0].conj() * projected[0] + means[1].conj() * projected[1]).real.mean(0)
        if step == STEPS:
            break
        cross = (spread.mixed * normal.mixed.conj()).real
        known = spread.absorption * normal.absorption + cross, spread.phase * normal.phase + cross
        sizes = [squared(mean).mean(axis=0) for mean in means]
        both = (means[0].conj() * means[1]).mean(axis=0)
        fitted = sizes[0] * normal.absorption + sizes[1] * normal.phase + 2 * (both * mixed).real
        left = sample.mean(sample.energy - 2 * explained + fitted)
        noise = left / (frames - sample.mean(known[0] + known[1])) if frames > 2 else 0 * left
        absorption, phase = (
            sample.mean(size) / (sample.mean(share).clip(min=0) + 1e-6) + TINY
            for size, share in zip(sizes, known, strict=True)
        )
        if coupled and step:  # A step of Fisher's scoring.
            slope = (both + own.noise * spread.mixed).real / own.absorption
            curvature = (known[0] * known[1]).clip(min=0) * own.phase / own.absorption
            coupling += float(slope.sum() / (curvature.sum() + 1))
        powers = Powers(
            absorption, phase, np.maximum(noise, floor / frames if frames > 2 else floor)
        )
    volume = (1 + normal.absorption * own.absorption / own.noise) * (
        1 + normal.phase * own.phase / own.noise
    ) - squared(normal.mixed) * own.absorption * own.phase / own.noise**2
    misses = (sample.energy - explained) / own.noise
    return Fit(powers, misses + np.log(volume.clip(min=1)) + frames * np.log(own.noise))


def residual_makers(transfer: Array, radii: Array) -> Array:
    """(frames, frames, frequencies): what takes y to the part that no specimen explains.

    Its rows are the errors of predicting each frame from all the others, each scaled by how
    uncertain that prediction is.
    """
    transfer, one = transfer.astype(complex), np.ones(1)
    spread = posterior(gram(transfer), radii, Powers(one, one, 0 * one))
    gains = np.stack(spread.mean(transfer.conj()))
    explained = np.einsum("afk,agk->fgk", transfer, gains)
    return np.asarray(np.eye(len(explained))[..., None] - explained)
