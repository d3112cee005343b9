"""A thin specimen whose distance from the focus changes across a tile.

    E(r) = Σ_p v_p(r) E_p(r),    h(r) = Σ_jk t_jk L_j(y) L_k(x)

h is the *relief*: the height over the tile's own defocus, towards the LEDs, as a few Legendre
terms t. E_p is the field that the camera would get if the whole tile lay at the height h_p, and the
v_p interpolate between a few such planes. Their heights are Chebyshev's nodes over the range of h.

A tilted camera or a curved field does no more than that. A tilted specimen also meets each LED's
light at another angle, which moves its window by ``led_shifts_na`` and skews the pupil by
``coma_of_tilt``. Both take the tile's mean slope. The model is our own.
"""

from functools import lru_cache
from math import factorial, floor, pi
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev, legendre
from torch import Tensor

from codedlight.core.arrays import Array

DEGREE = 4
ORDERS = np.array([(j, n - j) for n in range(1, DEGREE + 1) for j in range(n, -1, -1)])
"""(terms, yx). The first two are the slopes, and the constant is the defocus."""
TOLERANCE = 1.5e-3
"""Of the interpolated field, over its size. It is below any shot noise."""
MOST_PLANES = 16
"""They span about twelve depths of field. A tile with more is blurred at its extremes."""
STEP_RAD = 0.15
"""Their range ends on steps of so much defocus, so that they stay put as the relief is fitted."""


class Planes(NamedTuple):
    """The planes that a tile's fields are interpolated between."""

    pupils_rad: Tensor
    """(planes, 3, y, x): what each adds to ``OpticalSystem.pupil_rad``."""
    weights: Tensor
    """(planes, y, x): v_p."""
    slopes: Tensor
    """Their derivatives by h."""


def term_maps(y: Array, x: Array) -> Array:
    """(terms, y, x), of unit variance, at places that run from −1 to 1 across a tile."""
    norms = np.sqrt(2 * np.arange(DEGREE + 1) + 1)
    down, across = ((legendre.legvander(along.clip(-1, 1), DEGREE) * norms).T for along in (y, x))
    return np.asarray(down[ORDERS[:, 0], :, None] * across[ORDERS[:, 1], None], np.float32)


@lru_cache
def _interpolation(count: int) -> tuple[Array, Array]:
    """The nodes, and each weight and then each slope as a sum of Chebyshev's polynomials."""
    nodes = chebyshev.chebpts1(count)
    series = np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
    return nodes, np.r_[series.T, np.pad(chebyshev.chebder(series).T, ((0, 0), (0, 1)))]


def planes(heights_um: Tensor, defocus: Tensor, edge_rad: float) -> Planes:
    """For h (y, x). ``defocus`` is a micrometre's pupil, which has ``edge_rad`` at the aperture."""
    step_um = STEP_RAD / abs(edge_rad)
    low, high = (floor(float(end) / step_um + 0.5) for end in heights_um.aminmax())
    middle, reach = (low + high) / 2 * step_um, (high - low + 1) / 2 * step_um
    swing = reach * abs(edge_rad) / 2
    enough = (n for n in range(2, MOST_PLANES) if 2 * (swing / 2) ** n / factorial(n) < TOLERANCE)
    nodes, series = _interpolation(count := next(enough, MOST_PLANES))
    angles = ((heights_um - middle) / reach).clamp(-1, 1).acos()
    polynomials = (torch.arange(count, device=angles.device)[:, None, None] * angles).cos()
    weights, slopes = torch.tensordot(angles.new_tensor(series), polynomials, 1).chunk(2)
    # A phase common to the whole pupil does not show, and fewer planes do without it.
    centred = torch.cat([defocus[:1] - edge_rad / 2, defocus[1:]])
    pupils = angles.new_tensor(middle + reach * nodes)[:, None, None, None] * centred
    return Planes(pupils, weights, slopes / reach)


def led_shifts_na(na: Array, aperture: float, index: float) -> Array:
    """(leds,): how far a unit slope of the specimen moves the windows of LEDs at ``na``, uphill."""
    steepest = np.sqrt((index**2 - (na**2).sum(axis=1)).clip(min=0))
    return np.asarray(steepest - max(index**2 - aperture**2, 0) ** 0.5)


def coma_of_tilt(defocus: Tensor, edge_rad: float, rises_um: Array) -> Tensor:
    """(3, y, x): what a micrometre's pupil gains, if the padded tile rises so far along y and x."""
    down, across = rises_um.tolist()
    phase = (down * defocus[1] + across * defocus[2]) * (defocus[0] - edge_rad) / (2 * pi)
    return torch.stack([phase, *torch.gradient(phase)])
