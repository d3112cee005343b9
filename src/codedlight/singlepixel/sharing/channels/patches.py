"""A Gaussian prior for a quantity that is much the same all over each object, whatever its shape.

    −2 log p(r) = Σ c · (r − r′)² + ε Σ r²

The first sum is over neighbouring pixels. Their coupling c is 1 within the light and nearly 0
across the dark, so each object is free of the others, and is smooth within itself. The precision is
sparse, and its factors apply the covariance.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor
from torch.nn.functional import pad

from codedlight.core.arrays import Array
from codedlight.singlepixel.physics.forward import bin_pixels, unmerge

POWER, WEAKEST = 2, 0.02
"""A coupling is this power of the light, over the specimen's usual, and at least so much."""
MOST_CELLS = 128
"""Along a side. The factors of a finer grid would take longer than the image."""
REACH = 0.5
"""Of the field's width. Even in even light, points that are farther apart are unrelated."""


@lru_cache(4)
def _differences(shape: tuple[int, int]) -> sparse.csr_array:
    """(pairs of neighbours, pixels)."""
    down, across = (sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n) for n in shape)
    rows, columns = (sparse.eye_array(n) for n in shape)
    return sparse.csr_array(sparse.vstack([sparse.kron(down, columns), sparse.kron(rows, across)]))


class Patches:
    """The prior for one frame, whose ``image`` (y, x) is not negative."""

    def __init__(self, image: Tensor) -> None:
        self._sides, self._step = image.shape, -(-max(image.shape) // MOST_CELLS)
        light = self._binned(image[None])[0].double().numpy()
        shares = light.ravel() * light.sum() / (np.square(light).sum() or 1)
        differences = _differences(light.shape)
        logs = np.log(shares.clip(max=1) ** POWER + WEAKEST)
        weighted = sparse.diags_array(np.exp(abs(differences) @ logs / 4)) @ differences
        alone = sparse.eye_array(light.size) / (REACH * max(light.shape))
        self._root = sparse.csr_array(sparse.vstack([weighted, alone]))
        precision = sparse.csc_array(self._root.T @ self._root)
        self._factors = splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        self._shape = light.shape

    def covariance(self, images: Tensor) -> Tensor:
        """The prior's covariance times each of (some, y, x)."""
        return self._solved(self._binned(images).flatten(1).numpy().T)

    def draws(self, count: int) -> Tensor:
        """Random images (count, y, x) from the prior. They are the same on every call."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (self._root.shape[0], count))
        return self._solved(self._root.T @ signs)

    def _solved(self, columns: Array) -> Tensor:
        solved = self._factors.solve(columns.astype(float))
        cells = torch.from_numpy(solved.T.astype(np.float32)).reshape(-1, *self._shape)
        return unmerge(cells, self._step)[:, : self._sides[0], : self._sides[1]]

    def _binned(self, images: Tensor) -> Tensor:
        rows, columns = (-side % self._step for side in self._sides)
        return bin_pixels(pad(images, (0, columns, 0, rows)), self._step)
