"""Calibrating a single-pixel instrument from some of a capture's frames.

1. Each other order of the patterns is tried. One is taken if its frames, once repaired, have
   clearly more evidence than the stated order's: that is, if each reading is predicted better.
2. The repaired frames are averaged, and ``instrument`` fits the detector and the optics to them.
3. Without a model, left-out readings choose the regularisation's weight.

What is found is written into the setup, so it serves the classical solvers and the models alike.
"""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.devices import resolve_device
from codedlight.core.errors import InputError
from codedlight.core.limits import single_precision
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.frames import (
    FEWEST_PATTERNS,
    MOST_PATTERNS,
    Repaired,
    corrected,
    repair,
)
from codedlight.singlepixel.calibration.histogram import are_unlike, negentropies
from codedlight.singlepixel.calibration.instrument import fit_instrument
from codedlight.singlepixel.calibration.orders import candidates
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor, predictor_of
from codedlight.singlepixel.calibration.wording import calibration_notes, order_doubt
from codedlight.singlepixel.physics.detector import received
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.validation import best_factor

Changes: TypeAlias = dict[str, dict[str, Any]]
"""New values of keys, under the names of their tables."""

MOST_FRAMES, MOST_READINGS, FEW_FRAMES = 32, 2**18, 5
"""So many frames are averaged, or as many as hold so many readings. Few are needed for the rest."""
CLEAR, FOR_EACH_PATTERN = 6.0, 0.005
"""The gain in log evidence that outweighs the setup's word, and more, as no spectrum is exact."""
FEWER_LEVELS = 0.4
"""A grating is smoother in another order, but a wrong one does not sharpen a histogram so much."""
BOTH_WRONG = 3.0
"""More is needed to believe that both the order and the direction were misstated."""
CLOSE = 6.0
"""Two orders whose log odds differ by less cannot be told apart."""
INSTRUMENT_KEYS = {
    "image": ("regularisation",),
    "patterns": ("order", "transposed"),
    "readings": ("offset", "inverted", "swapped", "complement_gain"),
}


def changed(setup: SinglePixelSetup, changes: Changes) -> SinglePixelSetup:
    """``setup`` with these changes."""
    tables = {name: getattr(setup, name).replace(**keys) for name, keys in changes.items() if keys}
    return setup.replace(**tables) if tables else setup


def with_calibration(setup: SinglePixelSetup, known: SinglePixelSetup) -> SinglePixelSetup:
    """``setup`` with the detector, optics and order of an earlier calibration."""
    if len({(one.image.shape, one.readings.mode, one.readings.unit) for one in (known, setup)}) > 1:
        raise InputError(
            "its [image] shape, or its [readings] mode or unit, is not the capture's. Calibrate "
            "this arrangement."
        )
    changes = {
        name: {key: getattr(getattr(known, name), key) for key in keys}
        for name, keys in INSTRUMENT_KEYS.items()
    }
    kinds = {(one.patterns.family, one.patterns.steps, one.pattern_shape) for one in (known, setup)}
    # Indices are numbers in the order that their own setup states.
    if len(kinds) > 1 or setup.patterns.numbers is not None or known.patterns.numbers is not None:
        del changes["patterns"]
    return changed(setup, changes).replace(optics=known.optics)


def _sample(capture: Capture[SinglePixelSetup], readings: int) -> Array:
    """Frames (frames, readings) of the first set, from all through the capture.

    They hold numbers that are not all alike.
    """
    leading = capture.leading_shape
    numbers = np.flatnonzero(set_numbers(capture.axis_names, leading, capture.setup.cycle) == 0)
    count = min(len(numbers), MOST_FRAMES, max(MOST_READINGS // readings, 1))
    numbers = numbers[np.linspace(0, len(numbers) - 1, count).astype(int)]
    rows = [capture.data[tuple(map(int, np.unravel_index(number, leading)))] for number in numbers]
    frames = single_precision(np.array(rows)[:, :readings])
    frames = frames[np.isfinite(frames).all(1)]
    return np.asarray(frames[np.ptp(frames, axis=1) > 0])


def _independent(values: Array) -> float:
    """As how many frames these (frames, count) count. Those of a still specimen count as one."""
    centred = values[:, 1:] - np.median(values, axis=1, keepdims=True)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300)
    return float(len(values) ** 2 / max(((unit @ unit.T) ** 2).sum(), 1))


def _best_order(
    setup: SinglePixelSetup, count: int | None, predictor: Predictor, frames: Tensor
) -> tuple[dict[str, Any], Repaired, dict[str, Any] | None]:
    """The changes to [patterns] and the frames then, and the changes of any rival as good."""
    stated = repair(predictor, frames)
    raw = predictor.split(on_host(received(frames, setup.readings)))[0]
    tried: list[tuple[float, dict[str, Any], Repaired]] = [(0.0, {}, stated)]
    independent, is_square = _independent(raw), len(set(setup.pattern_shape)) == 1
    for keys in candidates(setup, count, stated.fit, raw):
        other = predictor_of(changed(setup, {"patterns": keys}).first(count), frames.device)
        found, rarity = repair(other, frames), CLEAR + FOR_EACH_PATTERN * min(raw.shape[1], 1024)
        rarity += BOTH_WRONG * (len(keys) > 1 and not is_square)
        blurred = negentropies(stated.fit.images) - negentropies(found.fit.images)
        blurred *= stated.fit.resolved >= 1
        if found.fit.signal.support.mean() > CLEAR and blurred.mean() < FEWER_LEVELS:
            # It must not lead only by a repair that the stated order's search missed.
            alike = replace(found, fit=predictor.fit(found.fit.light))
            leads = np.minimum(found.lead_over(stated), found.lead_over(alike))
            tried.append((leads.mean() * independent - rarity, keys, found))
    (lead, keys, best), *others = sorted(tried, key=lambda one: -one[0])
    for odds, rival, found in others:
        if lead - odds < CLOSE and _show_other_things(best.fit, found.fit, is_square):
            return keys, best, rival
    return keys, best, None


def _show_other_things(first: Prediction, second: Prediction, is_square: bool) -> bool:
    """Whether most of the images differ, and by more than a transposition that nothing tells."""
    # Each order is solved on the coarsest grid that holds its patterns.
    size = first.images.shape[1:]
    others = interpolate(torch.from_numpy(second.images[:, None]), size, mode="area")[:, 0].numpy()
    ways = [others, others.swapaxes(1, 2)][: 1 + (is_square and size[0] == size[1])]
    return bool(np.all([are_unlike(first.images, way) for way in ways], axis=0).mean() > 0.5)


def _sound(fit: Prediction) -> Array:
    """Which frames (frames,) can speak for the instrument: those that follow their patterns."""
    predictor, support = fit.predictor, fit.signal.support
    if predictor.solver.system.count < FEWEST_PATTERNS:
        return np.ones(len(support), bool)
    if (support > CLEAR).any():
        return np.asarray(support > max(np.median(support) / 10, 1))
    # An even or a faint field has little support, but its mean still stands out.
    return np.asarray(predictor.all_on_stands_out(fit.values) | (support > 1))


def _changes(
    setup: SinglePixelSetup, settings: Settings, frames: Tensor, progress: Progress
) -> tuple[Changes, tuple[str, ...]]:
    """What the frames call for, and any doubt about their order."""
    progress("Calibrating", 0, 3)
    used, changes, rival = setup.first(settings.count), Changes(), None
    predictor, some = predictor_of(used, frames.device), frames[:: -(-len(frames) // FEW_FRAMES)]
    has_spare, repaired = used.pattern_count >= FEWEST_PATTERNS, None
    if has_spare:
        changes["patterns"], repaired, rival = _best_order(setup, settings.count, predictor, some)
        predictor = repaired.fit.predictor
    progress("Calibrating", 1, 3)
    is_reused = len(some) == len(frames)
    fit = (repaired if repaired and is_reused else repair(predictor, frames)).fit
    if (sound := _sound(fit)).any():
        reversal = fit.reversal_gain[sound].mean() * _independent(fit.values[sound]) / 2
        mean = predictor.fit(fit.light[sound].mean(0, keepdims=True))
        changes |= fit_instrument(used, mean, reversal)
    progress("Calibrating", 2, 3)
    has_weight = (
        settings.model is None and settings.method != "linear" and settings.quality == "best"
    )
    if repaired and has_weight and "regularisation" not in setup.image.model_fields_set:
        if changes.get("readings") or changes.get("optics"):
            calibrated = changed(setup, changes).first(settings.count)
            repaired = repair(predictor_of(calibrated, frames.device), some)
        factor = best_factor(repaired.fit.predictor.solver, corrected(repaired, some)[0])
        changes["image"] = {"regularisation": factor} if factor != 1 else {}
    progress("Calibrating", 3, 3)
    return changes, () if rival is None else (order_doubt(rival),)


def _knows_its_instrument(settings: Settings) -> bool:
    """Whether the model was trained on this instrument's readings, faults and all."""
    if settings.model is None:
        return False
    from codedlight.learning.model import load_model
    from codedlight.singlepixel.learned.models import SinglePixelModel

    return SinglePixelModel.from_model(load_model(settings.model)).response is not None


@torch.inference_mode()
def calibrate(
    capture: Capture[SinglePixelSetup], settings: Settings, progress: Progress
) -> Calibration[SinglePixelSetup]:
    """The setup as the readings show it. Back-projection is a raw view, and takes it as stated."""
    setup, used = capture.setup, capture.setup.first(settings.count)
    unchanged = Calibration(setup, Remarks(), "The readings call for no change to the setup.")
    is_raw = settings.method == "back-projection" or not 2 < used.pattern_count <= MOST_PATTERNS
    if is_raw or not len(sample := _sample(capture, used.reading_count)):
        return unchanged
    frames = torch.from_numpy(sample).to(resolve_device(settings.device))
    # A weight that suits one set need not suit the whole cycle.
    is_shared = setup.cycle > 1 or bool(settings.neighbours)
    own = replace(settings, quality="fast") if is_shared else settings
    changes, doubts = _changes(setup.of_set(0), own, frames, progress)
    changes = {name: keys for name, keys in changes.items() if keys}
    if (changes or doubts) and _knows_its_instrument(settings):
        return unchanged
    if not changes:
        return replace(unchanged, remarks=Remarks(doubts=doubts))
    found = changed(setup, changes)
    remarks = Remarks(calibration_notes(found, changes), {"calibration": changes}, doubts)
    keys = ", ".join(key for table in changes.values() for key in table)
    return Calibration(found, remarks, f"Fitted to the readings: {keys}.")
