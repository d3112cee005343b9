"""Fitting the motion and the change to the readings, by maximising their evidence.

    variance ← variance · (energy + κ) / (energy by chance + κ)

A part's *energy* is its estimate times its pull, and the series drawn from the model give what that
comes to by chance. This is MacKay's update. κ counts as so many degrees of freedom that favour the
usual value, so a place keeps the field's variance unless its own readings disagree. Sudden local
events are too rare to grow that way, and are found by ``events``.

MacKay, Neural Comput. 4, 415 (1992), doi:10.1162/neco.1992.4.3.415.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from codedlight.singlepixel.learned.prior import gaussian_matrix
from codedlight.singlepixel.sharing.neighbours.events import with_events
from codedlight.singlepixel.sharing.neighbours.grid import frequencies
from codedlight.singlepixel.sharing.neighbours.kalman import Smoothed, pull_of_steps
from codedlight.singlepixel.sharing.neighbours.process import Dynamics, Process, Series

HASTE = 1.8
"""A variance that should be 0 falls only slowly, so falling ratios are raised to this power."""
PLACE_CELLS, PLACE_FRAMES, PLACE_FREEDOM = 1.5, 4.0, 8.0
"""A place's change is judged over so many coarse cells and frames, with this κ."""
FRAME_FREEDOM, SUDDEN = 5.0, 3.0
"""κ for a whole frame, and the factor above which it differs from the others beyond chance."""
BAND_FREEDOM, BANDS_AN_OCTAVE = 8.0, 1.5
"""Spectra are corrected in rings of frequency."""


def _apart(energies: Tensor) -> tuple[Tensor, Tensor]:
    """The real series' energies (frames, ...), and those by chance."""
    return energies[:, 0], energies[:, 1:].mean(1)


def _ratio(energies: Tensor) -> float:
    """The factor on a variance that all frames and places share."""
    own, by_chance = (max(float(part.sum()), 0) for part in _apart(energies))
    ratio = (own + 0.5) / (by_chance + 1)  # With no evidence either way, it falls.
    return float(ratio**HASTE if ratio < 1 else ratio)


def _of_frames(factors: Tensor, energies: Tensor) -> tuple[Tensor, Tensor]:
    """New factors (frames,) for those that stand out, and the energies that these leave."""
    own, by_chance = (part.flatten(1).sum(1) for part in _apart(energies))
    usual = (own.median() / by_chance.median().clamp(min=1e-9)).clamp(min=1)
    found = (factors * own / usual + FRAME_FREEDOM) / (by_chance + FRAME_FREEDOM)
    found = torch.where(found > SUDDEN, found, 1)
    left = energies.clone()
    left[:, 0] *= (factors / found).view(-1, *[1] * (energies.ndim - 2))
    return found, left


def _corrected(spectrum: Tensor, cosines: Tensor, keeps_level: bool) -> Tensor:
    """A spectrum, from the estimates of its cosines (frames, 1 + draws, y, x) at variance 1."""
    height, width = cosines.shape[2:]
    places = frequencies((spectrum.shape[0], spectrum.shape[1]), (height, width))
    # What the coarse grid cannot see follows the finest ring that it can.
    bands = (BANDS_AN_OCTAVE * (1 + 8 * places.clamp(max=1)).log2()).long()
    own, by_chance = (
        torch.bincount(
            bands[:height, :width].flatten(), part.sum(0).flatten(), int(bands.max()) + 1
        )
        for part in _apart(cosines.square())
    )
    if keeps_level:
        own = own * (by_chance.sum() + 1e-9) / (own.sum() + 1e-9)
    return spectrum * ((own + BAND_FREEDOM) / (by_chance + BAND_FREEDOM))[bands]


def _flow(dynamics: Dynamics, process: Process, smoothed: Smoothed) -> Dynamics:
    pull = smoothed.pull_of_change @ process.motion
    steps = pull_of_steps(pull).square() * process.flow_steps()
    ratios = [
        [_ratio(part.unflatten(2, (2, -1))[..., modes]) for part in energies]
        for energies in [(steps[:1], steps[1:], pull.square() * process.flow_jitter)]
        for modes in (slice(1), slice(1, None))
    ]
    flow = smoothed.flow[:, 0].unflatten(1, (2, -1)) @ process.modes.T
    return replace(
        dynamics,
        flow=flow.view_as(dynamics.flow),
        flow_variances=dynamics.flow_variances * torch.tensor(ratios),
    )


def learned(dynamics: Dynamics, process: Process, smoothed: Smoothed, series: Series) -> Dynamics:
    """One round's better ``dynamics``. The ``process`` was made from them, on their own grid."""
    grid, pull = process.grid, smoothed.pull_of_change
    dynamics, of_change, of_flash = with_events(dynamics, process, smoothed)
    frames, of_change = _of_frames(dynamics.frames, of_change)
    ratio, in_time = _ratio(of_change), gaussian_matrix(len(frames), math.sqrt(2) * PLACE_FRAMES)
    own, by_chance = (
        torch.tensordot(in_time, grid.summed(part, math.sqrt(2) * PLACE_CELLS), 1).clamp(min=0)
        for part in _apart(of_change)
    )
    own = own * (by_chance.sum() + 1) / (own.sum() + 1)
    of_noise = smoothed.pull_of_readings.square() * process.variances[:, None]
    spectrum = _corrected(dynamics.spectrum, process.start.cosines(pull[:1]), False)
    # Detail finer than the grid shows only as noise.
    finer = spectrum * max(_ratio(of_noise * (1 - process.measured_share[:, None])), 1)
    finer[: grid.shape[0], : grid.shape[1]] = spectrum[: grid.shape[0], : grid.shape[1]]
    noises, of_noise = _of_frames(dynamics.noises, of_noise * process.measured_share[:, None])
    noise = dynamics.noise * _ratio(of_noise)
    gains, of_gain = _of_frames(dynamics.gains, (pull @ process.gain[..., None]).square())
    dynamics = replace(
        dynamics,
        images=smoothed.images[:, 0].view_as(dynamics.images),
        spectrum=finer,
        change_spectrum=_corrected(dynamics.change_spectrum, process.change.cosines(pull), True),
        change=min(dynamics.change * ratio, dynamics.most_change),
        places=(dynamics.places * own + PLACE_FREEDOM) / (by_chance + PLACE_FREEDOM),
        frames=frames,
        flicker=min(dynamics.flicker * _ratio(of_flash), dynamics.most_change / 2),
        gain=dynamics.gain * _ratio(of_gain),
        gains=gains,
        noise=max(noise, 1) if series.noise_is_known else noise,
        noises=noises,
    )
    return _flow(dynamics, process, smoothed) if process.modes.numel() else dynamics
