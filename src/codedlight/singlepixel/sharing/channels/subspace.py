"""The few profiles of which every pixel's is a mixture, found from the readings alone.

    Y = S X Aᵀ + noise

Y holds the measurements (channels, patterns), S the profiles and X their images. So Y's rank is the
number of profiles, whatever the patterns are. Each channel is divided by its own noise first.

Frames from all through a series give the subspace. Every other frame is then tested against it, so
that a dye that is there for a moment adds its profile too.
"""

import math
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.progress import Progress
from codedlight.io.arrays.lazy import box_at
from codedlight.singlepixel.sharing.channels.frames import Frames, Reader
from codedlight.singlepixel.sharing.channels.noise import ChannelNoise, directions, side_by_side

MOST_FRAMES, MOST_VALUES = 32, 2**21
"""The sample has so many frames, or as many as hold so many readings."""
MOST_WIDTH = 512
"""Of the matrix whose eigenvectors are taken, if both its sides could be longer."""


@dataclass(frozen=True)
class Subspace:
    """Its coordinates, ``basis.T @ (channels / sigmas)``, have independent noise of variance 1."""

    basis: Array
    """(channels, rank), orthonormal."""
    sigmas: Array
    """(channels,): the noise of a measurement, over the sample."""
    detail: Array
    """(rank, rank): the coordinates' products over the sample's detail, without the noise."""
    mean: Array
    """The same for its measurements of the mean light."""
    noise: ChannelNoise
    excess: float
    """The real variance over that of ``noise``."""


def find_subspace(reader: Reader, progress: Progress) -> Subspace:
    """The subspace of all the reader's frames. Its rank is at least 1."""
    channels = reader.channels
    total, patterns = math.prod(channels.series), channels.setup.pattern_count
    count = min(total, MOST_FRAMES, MOST_VALUES // (channels.count * patterns))
    count = max(min(count, MOST_WIDTH // patterns) if channels.count > MOST_WIDTH else count, 1)
    numbers = np.linspace(0, total - 1, count).astype(int)
    boxes = [box_at(map(int, np.unravel_index(n, channels.series))) for n in numbers]
    sample = [reader(box)[0][1] for box in boxes]
    noise = ChannelNoise(channels, sample)

    def sigmas_of(chosen: list[Frames]) -> Array:
        return np.asarray(np.sqrt(np.concatenate([noise.of(one) for one in chosen]).mean(0)))

    sigmas = sigmas_of(sample)[:, None]
    whitened = side_by_side([one.columns for one in sample]) / sigmas
    basis, excess = directions(whitened, whitened[:, :0], noise.most_excess)
    profiles = sigmas * (basis if basis.size else sigmas / np.linalg.norm(sigmas))
    blocks = list(channels.blocks()) if total > 1 else []
    for done, box in enumerate(blocks, 1):
        for _, frames in reader(box):
            profiles, witnesses = _with_rare_profiles(profiles, frames, noise, total)
            sample += witnesses
        progress("Finding the profiles", done, len(blocks))
    sigmas = sigmas_of(sample)
    basis = np.linalg.qr(profiles / sigmas[:, None]).Q
    seen = (basis.T / sigmas) @ np.concatenate([one.columns for one in sample])
    detail, mean = (side_by_side([part]) for part in (seen[..., :-2], seen[..., -2:-1]))
    energies, axes = np.linalg.eigh(detail @ detail.T)
    signal = (axes * (energies - excess * detail.shape[1]).clip(min=0)) @ axes.T
    return Subspace(basis, sigmas, signal, mean @ mean.T, noise, excess)


def _with_rare_profiles(
    profiles: Array, frames: Frames, noise: ChannelNoise, trials: int
) -> tuple[Array, list[Frames]]:
    """``profiles`` (channels, rank) with any that these frames add, and the frames that did."""
    witnesses = []
    for at, (columns, variances) in enumerate(zip(frames.columns, noise.of(frames), strict=True)):
        sigmas = np.sqrt(variances)[:, None]
        basis, _ = directions(
            columns / sigmas, np.linalg.qr(profiles / sigmas).Q, noise.most_excess, trials
        )
        if basis.shape != profiles.shape:
            profiles = sigmas * basis
            witnesses.append(Frames(frames.predictor, frames.light[at : at + 1]))
    return profiles, witnesses
