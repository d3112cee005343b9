"""The sections of a report on a phase-contrast image."""

import numpy as np

from codedlight.core.capture import Capture
from codedlight.core.pictures import span
from codedlight.core.progress import Progress
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics import instrument_report
from codedlight.fpm.diagnostics.evidence import examined_plane
from codedlight.fpm.dpc import verdict
from codedlight.fpm.dpc.engine import DpcEngine
from codedlight.fpm.dpc.frames import middle_window, read_frames
from codedlight.fpm.dpc.solver import Solution
from codedlight.fpm.dpc.sources import directions_deg, slowest_period_um
from codedlight.fpm.dpc.spectra import squared
from codedlight.fpm.dpc.transfer import RADIUS_PX, direct_light, transfer_of
from codedlight.fpm.physics.pupil import stated_terms
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.result import solved_setup
from codedlight.fpm.setup import FpmSetup
from codedlight.io.preview import field_panels
from codedlight.io.result import Result
from codedlight.report import parts
from codedlight.report.parts import ScaleBar, Section, picture
from codedlight.report.profiles import busiest_line, profile, with_line

EXAMINED_PX = 512
"""The side of the part of the field that is shown in detail, in camera pixels."""


def sections(
    capture: Capture[FpmSetup], result: Result, settings: Settings, progress: Progress
) -> list[Section]:
    """Everything between the verdict and the provenance."""
    progress("report", 0, 1)
    engine = DpcEngine(capture.setup, settings, solved_setup(result, capture.setup))
    plane, region = examined_plane(result), Window.of(*settings.crop(capture.data.shape[-2:]))
    index, channel = (plane[:-1], plane[-1]) if capture.setup.channels > 1 else (plane, 0)
    window, setup = middle_window(region, EXAMINED_PX), engine.colours[channel]
    field, bar = (
        engine.field(window, capture.data.shape[-2:]),
        parts.scale_bar(window.width, setup.optics.pixel_um),
    )
    frames = read_frames(engine.fitted, capture.data, index, channel, field)
    solution = engine.solve(frames, channel) if frames.solvable else None
    progress("report", 1, 1)

    key = (*plane, *window.scaled(engine.zoom).inside(region.scaled(engine.zoom)))
    image, stored = np.asarray(result.image[key]), result.stored_phase
    phase = np.angle(image) if stored is None else np.asarray(stored[key])
    if result.layout.is_rgb and solution is not None:  # It has kept no phase.
        image, phase = (a[window.inside(field)] for a in (solution.amplitude, solution.phase))
    row = [
        picture("Amplitude", abs(image), bar),
        picture("Phase", phase, bar, None, "cividis", "rad"),
    ]
    raw = zip(frames.lit, frames.intensities[:, *window.inside(field)], strict=True)
    rows = [
        ("pictures", row),
        ("pictures", [picture(f"Raw: frame {n + 1}", f, bar) for n, f in raw]),
    ]
    if in_part := window != region or len(plane) > 0:
        whole = parts.scale_bar(region.width, setup.optics.pixel_um)
        overview = [
            parts.levels(f"Whole field: {n}", v, whole) for n, v in field_panels(result).items()
        ]
        rows.insert(0, ("wide", overview))
    scope = (
        "The verdict covers the whole result. The rest examines the middle "
        f"{window.width} × {window.height} camera pixels of one image."
    )
    line, pixel_um = busiest_line(image), setup.optics.pixel_um * window.width / image.shape[1]
    profiles = [
        profile("Amplitude", line, {"result": abs(image)}, pixel_um, "Amplitude", None),
        profile("Phase", line, {"result": phase}, pixel_um, "Phase (rad)", None),
        with_line(picture("", phase, bar, None, "cividis", "rad"), line, phase.shape),
    ]
    return [
        Section("Image", scope * in_part, "Solved by differential phase contrast.", rows),
        Section("Line profiles", rows=[("plots", profiles)]),
        _held_out(solution, window.inside(field), bar),
        _source(setup),
        instrument_report.pupil(setup, stated_terms(setup.optics)),
    ]


def _held_out(solution: Solution | None, shown: tuple[slice, slice], bar: ScaleBar) -> Section:
    if solution is None or len(solution.fine.contrast) < 3:
        return Section("Held-out frames", "There are too few frames to spare one.")
    measured, predicted = solution.fine.contrast[0][shown], solution.fine.first_from_others()[shown]
    predicted += np.mean(measured - predicted)
    low, high = limits = span(measured)
    row = [
        picture("The first frame's contrast", measured, bar, limits),
        picture("Predicted from the others", predicted, bar, limits),
        parts.difference("Measured less predicted", measured - predicted, bar, (high - low) / 2),
    ]
    explanation = (
        "A good difference looks like noise. Outlines of the specimen in it point to motion "
        "between the frames, a thick specimen or wrong patterns."
    )
    return Section(
        "Held-out frames", verdict.prediction(solution).sentence, explanation, [("pictures", row)]
    )


def _source(setup: FpmSetup) -> Section:
    lights = zip(directions_deg(setup), direct_light(setup, RADIUS_PX), strict=True)
    row = [
        picture(f"{n}: {a:.0f}°", own, None, (0, own.max())) for n, (a, own) in enumerate(lights, 1)
    ]
    strengths = zip(
        ("Absorption", "Phase"), squared(transfer_of(setup).values).mean(axis=1), strict=True
    )
    transfers = [
        picture(f"{name}'s transfer", np.sqrt(own), None, None, "magma") for name, own in strengths
    ]
    period_um = slowest_period_um(setup)
    finding = "The source reaches the aperture's edge, so slow phase is measured."
    if period_um is not None:
        finding = (
            "The source stops short of the aperture's edge, so periods over "
            f"{period_um:.3g} µm are not measured."
        )
    explanation = (
        "Each frame's light within the aperture, then how strongly the frames show each frequency."
    )
    return Section("Patterns", finding, explanation, [("thumbnails", row), ("pictures", transfers)])
