"""Checks on a single-pixel setup's patterns, and on its readings."""

import math
from collections.abc import Iterator

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.cycle import CYCLING_AXES
from codedlight.core.findings import Findings, numbered
from codedlight.core.progress import Progress
from codedlight.io.arrays.lazy import batches
from codedlight.singlepixel.diagnostics.views import PatternDrawing
from codedlight.singlepixel.physics.noise import noise_of_sums
from codedlight.singlepixel.setup import SinglePixelSetup

LEAST_RATIO = 0.05
"""With fewer patterns for each pattern pixel, physics alone gives little more than outlines."""

MOST_DEAD_FRACTION = 0.2
"""Beyond this loss, the correction depends on details of the detector that are not modelled."""

LATE_PULSE = 0.8
"""With the pulse at its start, the first bin has more than this share of the brightest's light."""


def examine(
    setup: SinglePixelSetup, data: Sliceable | None, findings: Findings, progress: Progress
) -> None:
    """Add what the setup and the readings show to ``findings``."""
    height, width = setup.image.shape
    pixel = f" of {setup.image.pixel_um:g} µm" if setup.image.pixel_um else ""
    findings.facts["Image"] = f"{height} × {width} pixels{pixel}, zoom {setup.zoom}"
    if not setup.has_patterns:
        findings.facts["Patterns"] = "none yet: 'codedlight design' makes them"
        return
    findings.drawing = drawing = _patterns(setup, findings)
    if data is not None:
        leading = setup.leading_shape(tuple(data.shape))
        lengths = setup.axes.lengths(leading)
        _readings(setup, data, lengths, bool(drawing.patterns.min() < 0), findings, progress)
        _series(setup, lengths, findings)


def _patterns(setup: SinglePixelSetup, findings: Findings) -> PatternDrawing:
    count, table, (rows, columns) = setup.cycle_count, setup.patterns, setup.pattern_shape
    chosen = sorted({*range(min(count, 4)), *np.linspace(0, count - 1, 5, dtype=int)})
    if table.array is None:
        from codedlight.singlepixel.physics.forward import ForwardModel

        model = ForwardModel.from_setup(setup.whole_cycle)
        patterns = np.concatenate([model.patterns(at, at + 1).numpy() for at in chosen])
        kind = " ".join(filter(None, (table.family, table.order)))
        kind += f" in {table.steps} steps" * bool(table.steps)
    else:
        stored = table.stored_as_shown()
        patterns = stored[chosen].astype(np.float32)
        kind = f"values from {float(table.array.min()):g} to {float(table.array.max()):g}"
        if len(empty := np.flatnonzero(~stored.any(axis=(1, 2)))):
            findings.warnings.append(f"Patterns {numbered(empty)} are all zero. Check their file.")
    kind += ", transposed" * table.transposed + ", chosen by indices" * (table.numbers is not None)
    many = (
        f"{setup.cycle} sets of {setup.pattern_count}, each" if setup.cycle > 1 else f"{count} of"
    )
    findings.facts["Patterns"] = f"{many} {rows} × {columns}, {kind}"
    distinct = count if table.numbers is None else _indices(table.numbers[:count], findings)
    ratio = distinct / (table.offered((rows, columns)) if table.steps else rows * columns)
    findings.facts["Sampling"] = (
        f"{ratio / setup.zoom**2:.2%} of the image's pixels, {ratio:.1%} of the patterns'"
        + f" in a whole cycle, and {ratio * count / distinct / setup.cycle:.1%} in a frame"
        * (setup.cycle > 1)
    )
    if pattern_us := setup.readings.pattern_us:
        frame_ms = setup.pattern_count * setup.readings.exposures_per_pattern * pattern_us / 1000
        findings.facts["Timing"] = f"{frame_ms:.4g} ms a frame"
    if table.steps and setup.pattern_count % table.steps and table.numbers is None:
        findings.warnings.append(
            f"{setup.pattern_count} patterns end partway through a frequency's {table.steps} "
            "steps. [patterns] count is the number of fringes, not of frequencies."
        )
    is_natural = table.family == "hadamard" and table.order in (None, "natural")
    if is_natural and table.numbers is None and ratio < 1:
        findings.warnings.append(
            "Undersampled: the first patterns in natural order fold the image's rows together. "
            'If the coarsest were shown first, set order = "sequency" or "cake-cutting".'
        )
    elif ratio < LEAST_RATIO:
        findings.warnings.append(
            f"Undersampled: {count} patterns measure {ratio:.1%} of the pixels, so fine detail is "
            "not in the readings. Reconstruct with --model, or show more or coarser patterns."
        )
    return PatternDrawing(patterns, tuple(int(index) + 1 for index in chosen))


def _indices(numbers: Array, findings: Findings) -> int:
    """Describe the indices, and return how many different patterns they name."""
    distinct = len(np.unique(numbers))
    repeats = f", of which {len(numbers) - distinct} are repeats" * (distinct < len(numbers))
    findings.facts["Indices"] = f"from {numbers.min()} to {numbers.max()}{repeats}"
    if numbers.min() == 1:
        findings.warnings.append(
            "The indices include 1 but not 0. If they were counted from 1, subtract 1 from each."
        )
    return distinct


def _exposures(setup: SinglePixelSetup, data: Sliceable, names: list[str]) -> Iterator[Array]:
    """The data in batches (frames, channels, bins, readings). A frame's parts share its light."""
    joint = [names.index(name) for name in "ch" if name in setup.axes.joint]
    first = min(joint, default=len(names))
    parts = [data.shape[names.index(name)] if name in setup.axes.joint else 1 for name in "ch"]
    for batch in batches(data, len(names) - first + 1):
        moved = np.moveaxis(batch, [at - first + 1 for at in joint], range(-len(joint) - 1, -1))
        yield moved.reshape(-1, *parts, data.shape[-1]).astype(float)


def _readings(
    setup: SinglePixelSetup,
    data: Sliceable,
    lengths: dict[str, int],
    signed: bool,
    findings: Findings,
    progress: Progress,
) -> None:
    table, joint = setup.readings, setup.axes.joint
    frames = math.prod(length for name, length in lengths.items() if name not in joint)
    low, high, top, busiest, fractional = np.inf, -np.inf, 0.0, 0.0, False
    done = at_top = blank = 0
    light = np.zeros((1, 1))
    for values in _exposures(setup, data, list(lengths)):
        counts = table.counts(values)
        if not done and table.mode == "pairs":
            _pairing(values.sum((1, 2)), findings)
        low, high = min(low, values.min()), max(high, values.max())
        light, busiest = light + counts.sum((0, 3)), max(busiest, counts.sum(2).max())
        level = table.saturation or max(high, -low)
        at_top = at_top * (level == top) + int((abs(values) >= level).sum())
        top, done = level, done + len(values)
        blank += int((~values.any(axis=(1, 2, 3))).sum())
        fractional = fractional or bool((values % 1).any())
        progress("Reading frames", done, frames)
    size, total = math.prod(data.shape), light.sum()
    findings.facts["Readings"] = (
        f"{data.shape[-1]} a frame as {table.mode}, from {low:g} to {high:g}"
    )
    least, most = sorted(table.counts(np.array([low, high])))
    if table.unit and table.mode != "differences":
        each = "pair" if table.mode == "pairs" else "pattern"
        findings.facts["Light"] = f"{total / frames / setup.pattern_count:.4g} photons a {each}"
        findings.facts["Light"] += " in all" * bool(joint)
    if "h" in joint:
        _decay(setup, light.sum(0), findings)
    piled_up = at_top > max(3 * size / data.shape[-1], 0.01 * size) and top > 50
    if at_top and (table.saturation or top in table.full_scales or piled_up):
        findings.warnings.append(
            f"Saturated: {at_top} of the readings reach {top:g}, which looks like the detector's "
            "limit. Lower the gain or the light, and give [readings] saturation."
        )
    if blank:
        findings.warnings.append(
            f"{blank} of the frames are all zero. Check the light and detector."
        )
    if table.mode != "differences" and least < -0.2 * abs(most):
        findings.warnings.append(
            f'Readings fall to {least:g}, but light is never negative. Try mode = "differences".'
        )
    if table.mode == "differences" and signed and least > 0 and size >= 30:
        findings.warnings.append(
            "No difference is negative, although the patterns have both signs. "
            'If nothing was subtracted, set mode = "single".'
        )
    if table.unit and fractional:
        findings.warnings.append(
            'unit = "photons", but the readings are not whole numbers. If they were scaled or '
            "averaged, remove unit, and the noise will be estimated."
        )
    if busiest * table.dead_fraction > MOST_DEAD_FRACTION:
        findings.warnings.append(
            f"Saturated: the counter is dead for up to {busiest * table.dead_fraction:.0%} of a "
            "reading. Dim the light."
        )


def _decay(setup: SinglePixelSetup, decay: Array, findings: Findings) -> None:
    """Describe the arrival times. ``decay`` is all the light in each bin."""
    axes, is_measured = setup.axes, setup.readings.response_array is not None
    bin_ns, peak = axes.bin_ns or 0.0, int(decay.argmax())
    period = f"a pulse every {axes.period_ns:.4g} ns" if axes.period_ns else "no period stated"
    findings.facts["Decay"] = (
        f"{len(decay)} bins of {bin_ns:.4g} ns, {period}, brightest from {peak * bin_ns:.3g} ns"
        + ", with a measured response" * is_measured
    )
    is_late = decay[0] < LATE_PULSE * decay[peak] and setup.readings.mode != "differences"
    if is_late and not is_measured:
        findings.warnings.append(
            f"The decay peaks after {peak * bin_ns:.3g} ns, not in the first bin. Measure the "
            "instrument response with a scatterer, and give it as [readings] response."
        )


def _series(setup: SinglePixelSetup, lengths: dict[str, int], findings: Findings) -> None:
    if wavelengths := setup.axes.wavelengths_nm:
        findings.facts["Spectrum"] = (
            f"{len(wavelengths)} channels from {min(wavelengths):g} to {max(wavelengths):g} nm"
        )
    if setup.cycle == 1:
        return
    frames = math.prod(length for name, length in lengths.items() if name in CYCLING_AXES)
    findings.facts["Cycles"] = f"{frames / setup.cycle:.3g}, beginning with set 0"
    if frames < setup.cycle:
        findings.warnings.append(
            f"Only {frames} of the {setup.cycle} sets were read. If every frame was read with all "
            "the patterns, remove [patterns] per_frame."
        )


def _pairing(values: Array, findings: Findings) -> None:
    """A pattern and its complement pass all the light between them, so pairs sum alike."""
    if values.shape[1] < 30:
        return
    sums = values[:, :-1] + values[:, 1:]
    as_stated, shifted = (noise_of_sums(sums[:, start::2]).mean() for start in (0, 1))
    if as_stated > 2 * shifted:
        findings.warnings.append(
            "The readings pair up better when shifted by one. Look for a missing or extra reading "
            "at the start."
        )
