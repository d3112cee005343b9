"""Images in the subspace that cannot be negative, and how the channels are mixed from them.

Priors and models expect light, but all except the first of a subspace's own images have both signs.
A channel's image is light. So each *part* is one channel as the subspace predicts it, which is with
the photons of all the others too. The purest channels are picked one by one, each as the one least
like those before: Araújo et al., Chemom. Intell. Lab. Syst. 57, 65 (2001),
doi:10.1016/S0169-7439(01)00119-8.

Bins are added up first. Decays are so alike that their parts would be mostly noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from codedlight.core.arrays import Array
from codedlight.singlepixel.sharing.channels.subspace import Subspace

DISTINCT = 0.25
"""A further part differs from any mixture of the others by this fraction of itself."""
CLEAR_SIGMAS = 4.0
"""It also does so by this much more than noise would."""
BRIGHT_SIGMAS = 30.0
"""A fainter channel counts for less, as its noise would pass for purity."""


@dataclass(frozen=True)
class Mixing:
    """The images are the parts, and then the rest of the subspace, which has both signs."""

    weights: Array
    """(images, channels): an image's readings from the channels'."""
    profiles: Array
    """(channels, images): the channels from the images."""
    anchors: tuple[int, ...]
    """The spectral channel behind each part. With none, the one part is the sum."""
    errors: Array
    """(images, images): the covariance of a row of ``profiles``, over that channel's variance."""

    @property
    def parts(self) -> int:
        return max(len(self.anchors), 1)


def mixing_of(subspace: Subspace) -> Mixing:
    """The parts of a subspace, and the rest."""
    bins, natural = len(subspace.times), subspace.sigmas[:, None] * subspace.basis
    rows = natural.reshape(-1, bins, natural.shape[1]).sum(1)
    sigmas = np.linalg.norm(subspace.sigmas.reshape(-1, bins), axis=1)
    anchors = _purest(rows / sigmas[:, None], subspace)
    parts = rows[list(anchors)] if anchors else rows.sum(0, keepdims=True)
    parts = parts / np.linalg.norm(parts, axis=1, keepdims=True) if anchors else parts
    energy = subspace.detail + subspace.mean + np.eye(len(subspace.mean))

    def along(leading: Array) -> Array:
        """Each of these images brings along as much of every coordinate as it predicts."""
        return np.asarray(energy @ leading.T @ np.linalg.pinv(leading @ energy @ leading.T))

    if subspace.times.any() and len(parts) < len(energy):
        # As an image of its own it is smoothed as a whole, and no part of it is lost as noise.
        timing = np.resize(subspace.times, len(natural)) @ natural
        timing = timing - timing @ along(parts) @ parts
        parts = np.r_[parts, [timing / np.linalg.norm(timing)]]
    rest = null_space(parts)
    remainder = rest.T @ (np.eye(len(energy)) - along(parts) @ parts)
    rotation = np.linalg.eigh(remainder @ energy @ remainder.T).eigenvectors[:, ::-1]
    coordinates = np.r_[parts, rotation.T @ remainder]
    return Mixing(
        coordinates @ subspace.basis.T / subspace.sigmas,
        natural @ np.c_[along(parts), rest @ rotation],
        anchors,
        np.linalg.pinv(coordinates @ energy @ coordinates.T, hermitian=True),
    )


def _purest(rows: Array, subspace: Subspace) -> tuple[int, ...]:
    """The channels whose images differ most, from (channels, rank). None if all are alike."""
    # Patterns of 0 and 1 measure the mean again and again, which would make all images alike.
    detail = subspace.detail - subspace.noise_energy * np.eye(len(subspace.mean))
    share = np.clip(np.trace(detail) / (np.trace(subspace.mean) + 1e-300), 0, 1)
    energies, axes = np.linalg.eigh(detail + share * subspace.mean)
    images = rows @ axes * np.sqrt(energies.clip(min=0))
    sizes, chosen = np.linalg.norm(images, axis=1), list[int]()

    def without(others: Array) -> Array:
        basis = np.linalg.qr(others.T).Q
        return np.asarray(np.linalg.norm(images - images @ basis @ basis.T, axis=1))

    while len(chosen) < min(images.shape):
        left = without(images[chosen] if chosen else (sizes @ images)[None])
        chance = np.sqrt(images.shape[1] - len(chosen)) + CLEAR_SIGMAS
        scores = (left - chance) / np.hypot(sizes, BRIGHT_SIGMAS)
        if chosen:
            scores = np.where(left > DISTINCT * sizes, scores, 0)
        if scores.max() <= 0:
            break
        chosen.append(int(scores.argmax()))
    return tuple(sorted(chosen)) if len(chosen) > 1 else ()
