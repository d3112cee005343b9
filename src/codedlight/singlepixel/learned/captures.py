"""The user's raw captures as frames to train on: calibrated and repaired, as for an image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.devices import CPU
from codedlight.core.errors import InputError, blaming
from codedlight.core.progress import Progress, silent
from codedlight.core.settings import Settings
from codedlight.learning.datasets import field_groups, split_fields
from codedlight.learning.model import Model
from codedlight.singlepixel.calibration.capture import calibrate
from codedlight.singlepixel.diagnostics.blank import blank_frames
from codedlight.singlepixel.diagnostics.scores import FrameScores
from codedlight.singlepixel.diagnostics.verdict import judge
from codedlight.singlepixel.learned.adaptation import Frames
from codedlight.singlepixel.learned.batches import bare_setup
from codedlight.singlepixel.learned.decoder import Sampling
from codedlight.singlepixel.learned.solver import LearnedSolver
from codedlight.singlepixel.learned.weighing import FEWEST_PATTERNS
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels.pooling import summed_capture
from codedlight.singlepixel.solvers.batch import BatchSolver

FEWEST_FRAMES, MOST_FRAMES = 8, 2048
"""Fewer leave none to validate on. Of more, a random part is enough."""


def split_captures(
    captures: Sequence[Capture[SinglePixelSetup]],
    start: Model,
    count: int | None,
    progress: Progress,
) -> tuple[list[Frames], list[Frames]]:
    """Frames to train on, and those of other fields of view. Blank and doubtful ones are left out.

    A network would learn an instrument's faults as if they were the specimen's.
    """
    found: list[list[Frames]] = []
    instruments: list[SinglePixelSetup] = []
    for done, capture in enumerate(captures):
        progress("Reading captures", done, len(captures))
        with blaming(capture.source):
            most = -(-MOST_FRAMES // len(captures))
            found.append(_sound(summed_capture(capture), start, count, most, instruments))
    progress("Reading captures", len(captures), len(captures))
    frames = [frame for own in found for frame in own]
    if len(frames) < FEWEST_FRAMES:
        raise InputError(
            f"training needs at least {FEWEST_FRAMES} frames that show a specimen and pass the "
            f"verdict's tests, but the captures have {len(frames)}. Add captures, or reconstruct "
            "these to see why they are doubted."
        )
    training, held_out = (
        _joined([frames[number] for field in part for number in field], instruments)
        for part in split_fields(field_groups([len(own) for own in found if own]))
    )
    return training, held_out


def _sound(
    capture: Capture[SinglePixelSetup],
    start: Model,
    count: int | None,
    most: int,
    instruments: list[SinglePixelSetup],
) -> list[Frames]:
    """Of at ``most`` so many frames, each that is sound. New instruments join ``instruments``."""
    if (shown := capture.setup.first(count).pattern_count) < FEWEST_PATTERNS:
        raise InputError(
            f"training on captures leaves some readings out, so it needs at least "
            f"{FEWEST_PATTERNS} patterns a frame, but there are {shown}. Train on --images."
        )
    settings, leading = Settings(count=count, quality="fast"), capture.leading_shape
    setup = calibrate(capture, replace(settings, model=start), silent).setup
    sets = set_numbers(capture.axis_names, leading, setup.cycle).ravel()
    chosen = np.random.default_rng(0).permutation(len(sets))[:most]
    found = {}
    for number in np.unique(sets[chosen]):
        numbers, own = np.sort(chosen[sets[chosen] == number]), setup.of_set(number).first(count)
        model, solver = LearnedSolver(own, start, "fast", CPU), BatchSolver(own, settings)
        places = zip(*np.unravel_index(numbers, leading), strict=True) if leading else [()]
        readings = np.array([capture.data[tuple(map(int, place))] for place in places])
        parts = np.array_split(readings, -(-len(readings) // solver.batch))
        solved, batches = zip(*map(solver.for_sharing, parts), strict=True)
        scores = FrameScores.concatenate([each.scores for each in solved])
        verdicts = judge(own, scores, blank_frames(scores.signal))[1]
        measured = model.corrected(Measurements.concatenate(batches))
        bare = bare_setup(Sampling(ForwardModel.from_setup(own), own.readings))
        instruments += [bare] * (bare not in instruments)
        bare = instruments[instruments.index(bare)]
        for row in np.flatnonzero(verdicts != "doubtful"):
            frame = replace(measured, likely_variances=None)[row : row + 1]
            found[numbers[row]] = Frames(bare, frame)
    return [found[number] for number in sorted(found)]


def _joined(frames: Sequence[Frames], instruments: Sequence[SinglePixelSetup]) -> list[Frames]:
    """With all the frames of one instrument together, so that they can share a batch."""
    groups = ((own, [each.measured for each in frames if each.setup is own]) for own in instruments)
    return [Frames(own, Measurements.concatenate(parts)) for own, parts in groups if parts]
