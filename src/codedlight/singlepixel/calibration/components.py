"""Measurements turned into components that a specimen makes nearly independent.

    t = R y,    variance of t[j] = sizes[j] × (amplitude × gains[law, j] + noise)

y is (..., count). R whitens it as the solver does, drops what the image's mean and a constant
offset could explain, and then rotates it to the solver's eigenvectors. Large orthogonal sets need
no rotation. ``sizes`` are each component's degrees of freedom, which add up to the count less two.
"""

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.singlepixel.physics.cosines import weighted_energies
from codedlight.singlepixel.solvers.bands import Bands, EigenBands
from codedlight.singlepixel.solvers.spectra import POWER_LAWS, Spectra
from codedlight.singlepixel.solvers.system import WhitenedSystem

SPECIMEN_LAWS = ((3.0, 4.0), (3.0, 1.5), (3.0, 10.0), (5.0, 4.0), (5.0, 10.0), (2.0, 4.0))
"""The spectra that stand for specimens. Flatter ones would explain readings in any order."""
LAWS = [0, *map(POWER_LAWS.index, SPECIMEN_LAWS)]
"""Their places among the solver's candidates, after the white one."""
GRAINS = (0.02, 0.15)
"""Further spectra are of a smooth specimen with so much of its signal in fine grain."""


def on_host(values: Tensor) -> Array:
    """A tensor of any device as a float64 array."""
    return values.cpu().numpy().astype(float)


class Components:
    """R and its transpose for one system."""

    def __init__(self, system: WhitenedSystem, bands: Bands) -> None:
        self.scale, self._vectors, model = on_host(system.scale), None, system.model
        energies = weighted_energies(
            model.matrix, Spectra(model.pattern_shape, model.device).power[LAWS]
        )
        self.pattern_gains = on_host(energies * (model.gain * model.zoom * system.scale) ** 2)
        """(``LAWS``, count): each whitened measurement's variance, taken alone."""
        axes = on_host(torch.stack([system.mean_axis, system.offset_axis]))
        self._axes = self._duals = axes[axes.any(1)]
        self._has_rest = not isinstance(bands, EigenBands) or bands.has_remainder
        if isinstance(bands, EigenBands):
            self._vectors = on_host(bands.vectors)
            self._shares = self._vectors**2
            self.sizes = self._shares.sum(0)
            self.gains = on_host(bands.gains[LAWS]) / np.maximum(self.sizes, 1e-6)
            self._rest = (1 - self._shares.sum(1) - (axes**2).sum(0)).clip(min=0)
            if self._has_rest:
                self.sizes = np.r_[self.sizes, self._rest]
                self.gains = np.c_[self.gains, on_host(bands.fine[LAWS])]
            if system.mean_information > 1e-3 and not system.sees_mean:
                self._drop(on_host(system.flat_response))
        else:
            self.gains = self.pattern_gains
            # The faint measurements tell an offset best.
            weighted = self._axes / (self.gains[1] + np.median(self.gains[1]) + 1e-30)
            self._duals = np.linalg.pinv(weighted @ self._axes.T) @ weighted
            self.sizes = self._rest = (1 - (self._axes * self._duals).sum(0)).clip(min=0)
        mixtures = np.eye(len(LAWS))
        mixtures = np.r_[
            mixtures, [grain * mixtures[0] + (1 - grain) * mixtures[2] for grain in GRAINS]
        ]
        self.spectra = mixtures / (self.gains @ self.sizes / max(self.sizes.sum(), 1) + 1e-30)
        """(laws, ``LAWS``): the weights that give the components a mean variance of 1."""
        self.gains = self.spectra @ self.gains
        """(laws, components)."""
        self.is_rotated = self._vectors is not None

    def _drop(self, direction: Array) -> None:
        """Also ignore this whitened direction, as the faint components measure it."""
        direction = direction - direction @ self._duals.T @ self._axes
        weights = 1 / (self.gains[1] + np.median(self.gains[1]) + 1e-30)
        dual = self.rotate_back(self.rotate(direction / self.scale) * weights) / self.scale
        if dual @ direction > 0:
            self._axes = np.vstack([self._axes, direction])
            self._duals = np.vstack([self._duals, dual / (dual @ direction)])

    def detail(self, values: Array) -> Array:
        """Whitened measurements, less what the mean and an offset explain."""
        whitened = values * self.scale
        return np.asarray(whitened - (whitened @ self._duals.T) @ self._axes)

    def rotate(self, values: Array) -> Array:
        """R y."""
        rest = self.detail(values)
        if self._vectors is None:
            return np.asarray(rest)
        amplitudes = rest @ self._vectors
        if not self._has_rest:
            return np.asarray(amplitudes)
        return np.concatenate([amplitudes, rest - amplitudes @ self._vectors.T], axis=-1)

    def rotate_back(self, components: Array) -> Array:
        """Rᵀ t."""
        whitened = components
        if self._vectors is not None:
            amplitudes, rest = np.split(components, [self._vectors.shape[1]], axis=-1)
            whitened = amplitudes @ self._vectors.T
            if self._has_rest:
                whitened += rest - (rest @ self._vectors) @ self._vectors.T
        return np.asarray((whitened - (whitened @ self._axes.T) @ self._duals) * self.scale)

    def diagonal(self, weights: Array) -> Array:
        """The diagonal (batch, count) of Rᵀ diag(weights) R."""
        if self._vectors is None:
            return np.asarray(weights * self._rest * self.scale**2)
        own, rest = np.split(weights, [self._vectors.shape[1]], axis=-1)
        total = own @ self._shares.T
        return np.asarray((total + rest * self._rest if self._has_rest else total) * self.scale**2)
