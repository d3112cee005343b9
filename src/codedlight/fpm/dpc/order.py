"""Which pattern lit which frame, judged by how well each frame is predicted from the others.

Opposite halves must add up to the same image, and the slopes along x and y must be those of one
surface. So the frames tell every wrong order from the right one, mirror images and quarter turns
included, but for one: turning all patterns by half a turn gives the same frames from the opposite
phase and defocus. Two frames test nothing, and neither does a specimen with no phase contrast.

The error of the order π is Σ_k w_k |Q_k y_π|², where Q is ``spectra.residual_makers``. It is a sum
over pairs of frames, so one table serves all orders.
"""

from itertools import permutations

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.patches import LEAST_FREQUENCIES, Patches
from codedlight.fpm.dpc.spectra import residual_makers, squared
from codedlight.fpm.dpc.transfer import Transfer

MODEL_ERROR = 0.1
"""The share of a ring's power that even the right order leaves, which caps that ring's weight."""
SIGMAS = 8.0
"""Chance does not bring the best of all 40,320 orders so far ahead, even in a tapered patch."""


def better_order(patches: Patches, transfer: Transfer) -> Array | None:
    """Each frame's pattern, or None if no order beats the stated one by more than chance."""
    sample, count = patches.sample, len(transfer.sides)
    if count < 3 or len(sample.radii) < LEAST_FREQUENCIES:
        return None
    power, noise = sample.mean(sample.differences), sample.white_noise
    weights = ((1 - noise / power.clip(min=noise)) / (noise + MODEL_ERROR * power))[sample.rings]
    makers = residual_makers(patches.transfer(transfer), sample.radii)
    forms = np.einsum("fak,fbk->abk", makers.conj(), makers) * weights
    products = np.einsum("pik,pjk->ijk", sample.values.conj(), sample.values)
    table = (forms.reshape(count**2, -1) @ products.reshape(count**2, -1).T).real
    orders = np.array(list(permutations(range(count))))
    pairs = (orders[:, :, None] * count + orders[:, None]).reshape(len(orders), -1)
    errors = table[pairs, np.arange(count**2)].sum(axis=1)
    best = orders[errors.argmin()]
    left = np.einsum("fak,pak->pfk", makers, sample.values[:, np.argsort(best)])
    chance = np.linalg.norm(weights * squared(left).sum(axis=1))
    return best if errors[0] - errors.min() > SIGMAS * chance else None
