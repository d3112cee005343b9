"""The few profiles of which every pixel's is a mixture, found from the readings alone.

    Y = S X Aᵀ + noise

Y holds the measurements (channels, patterns), S the profiles and X their images. So Y's rank is the
number of profiles, whatever the patterns are. Each channel is divided by its own noise first.

Frames from all through a series give the subspace. Every other frame is then tested against it, so
that a dye that is there for a moment adds its profile too. The mean arrival time is always kept,
however little it varies, since lifetimes are read from it.
"""

import math
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.progress import Progress
from codedlight.core.series import spread_indices
from codedlight.io.arrays.lazy import box_at
from codedlight.singlepixel.sharing.channels.frames import Frames, Reader
from codedlight.singlepixel.sharing.channels.noise import ChannelNoise, directions, side_by_side

MOST_FRAMES, MOST_VALUES = 32, 2**21
"""The sample has so many frames, or as many as hold so many readings."""
ONSET = 0.01
"""A decay starts where it has risen by this share of its height."""
MOST_WIDTH = 512
"""Of the matrix whose eigenvectors are taken, if both its sides could be longer."""


@dataclass(frozen=True)
class Subspace:
    """Its coordinates, ``basis.T @ (channels / sigmas)``, have independent noise of variance 1."""

    basis: Array
    """(channels, dimensions), orthonormal."""
    sigmas: Array
    """(channels,): the noise of a measurement, over the sample."""
    detail: Array
    """(dimensions, dimensions): the coordinates' products over the sample's detail."""
    mean: Array
    """The same for its measurements of the mean light."""
    noise_energy: float
    """What noise alone adds to the diagonal of ``detail``."""
    rank: int
    """How many profiles stand above the noise."""
    times: Array
    """(bins,): each one's place after the pulse. With no h axis it is one 0."""
    noise: ChannelNoise
    excess: float
    """The real variance over that of ``noise``."""


def find_subspace(reader: Reader, progress: Progress) -> Subspace:
    """The subspace of all the reader's frames. Its rank is at least 1."""
    channels = reader.channels
    total, patterns = math.prod(channels.series), channels.setup.pattern_count
    count = min(total, MOST_FRAMES, MOST_VALUES // (channels.count * patterns))
    count = max(min(count, MOST_WIDTH // patterns) if channels.count > MOST_WIDTH else count, 1)
    sample = [reader(box_at(index))[0][1] for index in spread_indices(channels.series, count)]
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
    times, whitened = _arrival_times(profiles[:, 0], channels.bins), profiles / sigmas[:, None]
    if times.any():
        whitened = np.c_[whitened, sigmas * np.resize(times, len(sigmas))]
    basis = np.linalg.qr(whitened).Q
    seen = (basis.T / sigmas) @ np.concatenate([one.columns for one in sample])
    detail, mean = (side_by_side([part]) for part in (seen[..., :-2], seen[..., -2:-1]))
    energies = detail @ detail.T, mean @ mean.T, excess * detail.shape[1]
    return Subspace(basis, sigmas, *energies, profiles.shape[1], times, noise, excess)


def _arrival_times(profile: Array, bins: int) -> Array:
    """Each bin, counted from the one in which the decay of a ``profile`` starts to rise."""
    decay = profile.reshape(-1, bins).sum(0) * np.sign(profile.sum())
    rise = np.roll(decay - decay.min(), -1 - decay.argmax())
    start = decay.argmax() + 2 + np.flatnonzero(rise < ONSET * rise[-1]).max(initial=0)
    return np.asarray((np.arange(bins) - start) % bins)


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
