"""Random FPM instruments, each with a specimen, its faults and the setup that its owner wrote.

- **Optics.** Catalogue objectives from 2×/0.06 to 20×/0.5, with cameras that sample from 0.85 to
  3.6 times as finely as λ/2NA. Frames are mostly 64 to 128 pixels wide.
- **LEDs.** Odd and even grids of 3 × 3 to 15 × 15 in any order, concentric rings, or one ring near
  the aperture's edge. Neighbours are 0.3 to 0.8 apertures apart. A fifth of the captures are
  multiplexed, by ``design`` or in random groups.
- **Specimens.** H&E sections from the test images, blood smears (there are only training images of
  those, and the default method learns from none), chrome and phase charts, and unstained cells.
- **Faults.** Each of ``FAULT_RATES`` is drawn by itself, and the setup states none of them. Every
  array also has soldering errors, and dims with the fourth power of the cosine.
- **Mistakes.** A quarter have one of ``MISTAKES`` too. An array turned by half a turn is not among
  them: it gives the same frames as the opposite phase, so nothing could notice it.

Each part draws from a stream of its own, so a change to one leaves the others as they were.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import codedlight
from benchmarks.fpm_simulator import specimens
from benchmarks.fpm_simulator.camera import Camera
from benchmarks.fpm_simulator.optics import Optics, zoom_for
from benchmarks.fpm_simulator.rig import Rig, directions, grid_mm, rings_mm
from benchmarks.fpm_simulator.shading import Shading
from benchmarks.timing import SHARED

OBJECTIVES = (
    (2, 0.06), (2, 0.08), (2, 0.1), (4, 0.1), (4, 0.1), (4, 0.1), (4, 0.13), (4, 0.16), (4, 0.2),
    (10, 0.25), (10, 0.25), (10, 0.3), (20, 0.4), (20, 0.5),
)  # fmt: skip
"""Magnification and NA. The commonest are listed more than once."""
WAVELENGTHS_NM = (465, 470, 515, 520, 530, 625, 632)
CAMERA_PIXELS_UM = (1.85, 2.4, 3.45, 4.54, 5.5, 5.86, 6.5, 7.4, 9.0, 11.0, 13.0)
SAMPLING = (0.85, 3.6)
"""Camera pixels across λ/2NA."""
FRAME_SIDES_PX = {64: 0.25, 80: 0.22, 96: 0.25, 112: 0.1, 128: 0.14, 160: 0.02, 256: 0.02}
FEWEST_RESOLVED = 28
"""Times λ/2NA across a frame. A finely sampling camera gets a wider frame."""
PITCHES_MM, DISTANCES_MM = (2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 7.6, 8.0, 10.0), (25, 160)
STEPS = (0.3, 0.8)
"""Between neighbouring LEDs, in apertures. Their spectra overlap by 81% to 50%."""
GRID_SIDES = {3: 0.06, 4: 0.06, 5: 0.13, 6: 0.07, 7: 0.2, 8: 0.16, 9: 0.15, 11: 0.12, 15: 0.05}
LAYOUTS = {"grid": 0.72, "rings": 0.2, "one ring": 0.08}
RING_COUNTS = ((1, 6, 12, 18, 24), (1, 8, 12, 16, 24, 32))
STEEPEST_TANGENT = 1.2
"""Of a row's or ring's last LED. Flat arrays give too little light beyond it."""
MULTIPLEXED, FEWEST_TO_MULTIPLEX = 0.25, 36
SPECIMENS = {"tissue": 0.3, "smear": 0.2, "chrome chart": 0.17, "phase chart": 0.13, "cells": 0.2}
STAIN_DEPTHS = {"tissue": (0.7, 1.4), "smear": (1, 4)}
"""Optical density against the photograph's. The smears were photographed with little contrast."""
CELL_RESOLUTION_UM = 5.2
"""λ/NA of the 4×/0.1 objective. Under another, cells are drawn to the same size against λ/NA."""
FAULT_RATES = {
    "pose": 0.75, "brightness": 0.7, "defocus": 0.7, "aberration": 0.7, "curvature": 0.85,
    "width": 0.8, "vignetting": 0.3, "dust": 0.4, "dark": 0.8, "saturation": 0.2,
}  # fmt: skip
SOLDERING_MM = 0.03
"""The deviation of an LED from its place on the board."""
ABERRATIONS = {(2, -2): 1, (2, 2): 1, (3, -1): 1, (3, 1): 1, (3, -3): 0.3, (3, 3): 0.3, (4, 0): 0.7}
"""Zernike terms (n, m), and their usual size against one another."""
CAMERA_BITS = {8: 0.2, 12: 0.45, 16: 0.35}
SURELY_DARK = 1.25
"""In apertures. Only LEDs beyond it are given longer exposures."""
MISTAKEN = 0.25
MISTAKES = (
    "mirrored", "turned", "wrong order", "shuffled", "amplitudes as intensities",
    "intensities as amplitudes", "wrong pitch", "wrong exposure", "dead LEDs",
)  # fmt: skip


class Truth(NamedTuple):
    image: np.ndarray
    """The complex specimen over the frame, on a finer grid, and not band-limited."""
    pixel_um: float
    rig: Rig
    """The instrument as it is, with the LEDs' real directions in the order of the setup's."""


class Description(NamedTuple):
    instrument: str
    specimen: str
    faults: dict[str, str]
    """The size of each ordinary fault, by its name."""
    mistake: str | None

    def __str__(self):
        faults = ", ".join(f"{name} {size}".strip() for name, size in self.faults.items())
        return f"{self.instrument}, {self.specimen} | {faults} | {self.mistake or 'no mistake'}"


def _pick(random, options):
    """One of a sequence, or one of a dictionary's keys with its value as the chance."""
    chances = list(options.values()) if isinstance(options, dict) else None
    return list(options)[random.choice(len(options), p=chances)]


def _log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _objective(random):
    """The setup's optics, and the frames' side."""
    (magnification, na), wavelength_nm = _pick(random, OBJECTIVES), _pick(random, WAVELENGTHS_NM)
    nyquist_um = magnification * wavelength_nm / 1000 / (2 * na)
    cameras = [p for p in CAMERA_PIXELS_UM if SAMPLING[0] <= nyquist_um / p <= SAMPLING[1]]
    pixel_um = _pick(random, cameras)
    narrowest = min(s for s in FRAME_SIDES_PX if s >= FEWEST_RESOLVED * nyquist_um / pixel_um)
    optics = {
        "wavelength_nm": wavelength_nm,
        "numerical_aperture": na,
        "magnification": magnification,
        "camera_pixel_um": pixel_um,
    }
    return optics, max(_pick(random, FRAME_SIDES_PX), narrowest)


def _scan_order(side, order):
    """For each frame of a grid, its LED's number row by row."""
    numbers = np.arange(side**2).reshape(side, side)
    if order == "snake":
        numbers[1::2] = numbers[1::2, ::-1].copy()
    if order != "spiral":
        return numbers.ravel()
    moves = [1j**leg for leg in range(2 * side) for _ in range(leg // 2 + 1)]
    places = np.cumsum([side // 2 * (1 + 1j), *moves])[: side**2]
    return np.rint(places.imag * side + places.real).astype(int)


def _array(random, na, grid_only):
    """The setup's LEDs, their places (leds, xy), and their spacing in mm."""
    layout, step = "grid" if grid_only else _pick(random, LAYOUTS), random.uniform(*STEPS) * na
    if layout == "one ring":
        count, radius_mm = _pick(random, (12, 16, 24)), _pick(random, (15.0, 20.0, 30.0))
        distance_mm = radius_mm / np.tan(np.arcsin(na * random.uniform(0.8, 0.97)))
        counts, radii_mm, pitch_mm = (1, count), (0.0, radius_mm), 2 * np.pi * radius_mm / count
    else:
        pitches = [p for p in PITCHES_MM if DISTANCES_MM[0] <= p / step <= DISTANCES_MM[1]]
        pitch_mm = _pick(random, pitches)
        distance_mm, most_steps = pitch_mm / step, int(STEEPEST_TANGENT / step)
    leds = {"distance_mm": float(round(distance_mm))}
    if layout == "grid":
        side = min(_pick(random, GRID_SIDES), 2 * most_steps + 1)
        order = _pick(random, ("rows", "rows", "snake", "spiral" if side % 2 else "rows"))
        leds |= {"layout": "grid", "shape": (side, side), "pitch_mm": pitch_mm, "order": order}
        return leds, grid_mm(side, pitch_mm)[_scan_order(side, order)], pitch_mm
    if layout == "rings":
        counts = _pick(random, RING_COUNTS)[: min(random.integers(3, 7), most_steps + 1)]
        radii_mm = tuple(pitch_mm * ring for ring in range(len(counts)))
    leds |= {"layout": "rings", "counts": counts, "radii_mm": radii_mm}
    return leds, rings_mm(counts, radii_mm), pitch_mm


def _multiplexed(random, setup, apertures):
    """The setup with patterns: designed ones, or groups that keep bright and dark field apart."""
    if random.random() < 0.5:
        return codedlight.design(setup, count=_pick(random, (10, 10, 12, 16))), "designed"
    size, rows = _pick(random, (2, 4, 8)), []
    bright = apertures < SURELY_DARK
    for leds, each in ((np.flatnonzero(bright), 2), (np.flatnonzero(~bright), size)):
        shuffled = random.permutation(leds)
        rows += [shuffled[start : start + each] for start in range(0, len(leds), each)]
    patterns = np.array([np.isin(np.arange(len(apertures)), row) for row in rows], float)
    return setup.replace(patterns={"array": patterns}), "grouped"


def _turned(places_mm, degrees):
    places = (places_mm @ [1, 1j]) * np.exp(1j * np.radians(degrees))
    return np.column_stack([places.real, places.imag])


def _mounted(random, places_mm, pitch_mm, distance_mm, faults):
    """The array's real places and distance. Writes the fault's size into ``faults``."""
    places_mm = places_mm + random.normal(0, SOLDERING_MM, places_mm.shape)
    if "pose" not in faults:
        return places_mm, distance_mm
    shift_mm = random.uniform(-1, 1, 2) * min(0.3 * pitch_mm, 1.5)
    turn_deg, farther = random.uniform(-3, 3), random.uniform(-0.05, 0.05)
    faults["pose"] = f"{np.hypot(*shift_mm):.1f} mm {turn_deg:+.1f}° {farther:+.0%}"
    return _turned(places_mm, turn_deg) + shift_mm, distance_mm * (1 + farther)


def _real_optics(random, stated, pitch_mm, distance_mm, faults):
    """The objective and its light as they are. Writes the faults' sizes into ``faults``."""
    wavelength_um, na = stated["wavelength_nm"] / 1000, stated["numerical_aperture"]
    pixel_um = stated["camera_pixel_um"] / stated["magnification"]
    optics = Optics(wavelength_um, na, pixel_um, fill=random.uniform(0.7, 1))
    if "curvature" in faults:
        optics = replace(optics, wavefront_radius_um=1000 * distance_mm)
    if "width" in faults:
        width_mm = min(_log_uniform(random, 0.15, 1.5), 0.4 * pitch_mm)
        optics = replace(optics, led_width_na=width_mm / distance_mm)
        faults["width"] = f"{width_mm:.2f} mm"
    if "defocus" in faults:
        optics = replace(optics, defocus_um=random.normal(0, 0.7) * wavelength_um / na**2)
        faults["defocus"] = f"{optics.defocus_um:+.1f} µm"
    if "aberration" in faults:
        total_rad = _log_uniform(random, 0.05, 0.6)
        sizes = random.normal(0, list(ABERRATIONS.values()))
        sizes = (sizes * total_rad / np.linalg.norm(sizes)).tolist()
        terms = tuple((n, m, size) for (n, m), size in zip(ABERRATIONS, sizes, strict=True))
        optics = replace(optics, zernike_rad=terms)
        faults["aberration"] = f"{total_rad:.2f} rad"
    return optics


def _brightness(random, led_na, na, faults):
    """Against the brightest bright-field LED, which the owner exposes for."""
    spread = random.uniform(0.03, 0.2) * ("brightness" in faults)
    if spread:
        faults["brightness"] = f"±{spread:.0%}"
    brightness = (1 - (led_na**2).sum(axis=1)) ** 2 * random.lognormal(0, spread, len(led_na))
    return brightness / brightness[np.hypot(*led_na.T) < SURELY_DARK * na].max()


def _shading(random, faults):
    depths = {"vignetting": random.uniform(0.1, 0.6), "dust": random.uniform(0.005, 0.04)}
    depths = {name: depth for name, depth in depths.items() if name in faults}
    faults |= {name: f"{depth:.0%}" for name, depth in depths.items()}
    return Shading(**depths, seed=int(random.integers(2**31)))


def _camera(random, faults):
    bits, full_scale = _pick(random, CAMERA_BITS), _log_uniform(random, 6_000, 40_000)
    level = random.uniform(0.85, 1.02) if "saturation" in faults else random.uniform(0.3, 0.65)
    dark = _log_uniform(random, 0.001, 0.03) * ("dark" in faults)
    if "saturation" in faults:
        faults["saturation"] = f"(glass at {level:.0%})"
    if dark:
        faults["dark"] = f"{dark:.1%}"
    return Camera(level * full_scale, full_scale, bits, random.uniform(1.5, 7), dark * 2**bits)


def _exposures(random, patterns, apertures, varied):
    """For each frame, against what one bright-field LED needs. Darker frames may get more."""
    longest = _pick(random, (4, 8, 16, 32))
    ramp = np.where(apertures < SURELY_DARK, 1, np.minimum(apertures**3, longest))
    expected = patterns @ (1 / ramp)
    doublings = np.floor(np.log2(expected.max() / expected)) * varied
    return 2**doublings / expected.max()


def _slide(random, kind, side_px, optics, led_na):
    canvas = specimens.Canvas(side_px, optics.pixel_um, zoom_for(optics, led_na))
    resolution_um = optics.wavelength_um / optics.na
    if kind == "cells":
        canvas = canvas._replace(pixel_um=optics.pixel_um * CELL_RESOLUTION_UM / resolution_um)
        side_um = side_px * canvas.pixel_um
        widths_um, inset_um = (15, min(70, 0.35 * side_um)), 0.15 * side_um
        count = int(np.clip(side_um**2 / 70**2, 4, 60))
        cells = specimens.scatter_cells(side_um, count, random, widths_um, (0.5, 3), -inset_um)
        phase = specimens.cell_phase(canvas, cells, random)
        return canvas.slide(np.exp(-random.uniform(0, 0.02) * phase), phase)
    if kind.endswith("chart"):
        finest_um = 0.5 * optics.wavelength_um / (optics.na + abs(led_na).max())
        bars = specimens.bars(canvas, finest_um, random)
        if kind == "phase chart":
            return canvas.slide(1, random.uniform(0.3, 1.5) * bars)
        chrome = bars if random.random() < 0.7 else 1 - bars
        return canvas.slide(1 - random.uniform(0.8, 0.97) * chrome, 0.0)
    paths = sorted(SHARED.glob(f"images/{'test/tissue' if kind == 'tissue' else 'train/blood'}/*"))
    scale = resolution_um * random.uniform(1 / 20, 1 / 8), optics.wavelength_um
    stain = specimens.photograph(canvas, _pick(random, paths), *scale, random)
    other = specimens.photograph(canvas, _pick(random, paths), *scale, random)
    # Thickness follows the stain, but a section also has structure that takes up none.
    thickness = -np.log(stain) - random.uniform(0, 0.7) * (kind == "tissue") * np.log(other)
    spread = np.ptp(np.percentile(thickness, [1, 99]))
    amplitude = stain ** (random.uniform(*STAIN_DEPTHS[kind]) / 2)
    return canvas.slide(amplitude, random.uniform(0.3, 1.8) * thickness / spread)


def _misplaced(random, mistake, leds, places_mm):
    """Where the frames' LEDs really are, if the mistake is about that."""
    if mistake == "mirrored":
        return _pick(random, (places_mm * [-1, 1], places_mm * [1, -1], places_mm[:, ::-1]))
    if mistake == "turned":
        return _turned(places_mm, _pick(random, (-1, 1)) * _pick(random, (90, 90, 45, 20)))
    if mistake == "wrong pitch":
        return places_mm * random.uniform(1.2, 1.6) ** _pick(random, (-1, 1))
    if mistake == "wrong order":
        side = leds["shape"][0]
        others = [o for o in ("rows", "snake", "spiral")[: 2 + side % 2] if o != leds["order"]]
        return grid_mm(side, leds["pitch_mm"])[_scan_order(side, _pick(random, others))]
    return places_mm


def _shuffle(random, count):
    """Any order, that of unpadded numbers sorted as text, or one that is late by a frame."""
    orders = [random.permutation(count), np.roll(np.arange(count), 1)]
    by_text = sorted(range(count), key=lambda number: str(number + 1))
    return _pick(random, orders + [by_text] * (count > 10))


def instrument(seed, cache=None):
    """One seed's ``Capture``, ``Truth`` and ``Description``."""
    streams = np.random.default_rng(seed).spawn(9)
    plan, lens, board, coding, mount, flaws, sensor, stage, blunder = streams
    mistake = _pick(plan, MISTAKES) if plan.random() < MISTAKEN else None
    kind = _pick(plan, SPECIMENS)
    faults = {name: "" for name, rate in FAULT_RATES.items() if plan.random() < rate}

    stated, side_px = _objective(lens)
    na = stated["numerical_aperture"]
    leds, places_mm, pitch_mm = _array(board, na, grid_only=mistake == "wrong order")
    setup, coded = codedlight.FpmSetup(optics=stated, leds=leds), "single"
    patterns = np.eye(len(places_mm))
    if len(places_mm) >= FEWEST_TO_MULTIPLEX and coding.random() < MULTIPLEXED:
        nominal = np.hypot(*directions(places_mm, leds["distance_mm"]).T) / na
        setup, coded = _multiplexed(coding, setup, nominal)
        patterns = np.asarray(setup.patterns.array, float)

    places_mm = _misplaced(blunder, mistake, leds, places_mm)
    places_mm, distance_mm = _mounted(mount, places_mm, pitch_mm, leds["distance_mm"], faults)
    led_na = directions(places_mm, distance_mm)
    optics = _real_optics(flaws, stated, pitch_mm, distance_mm, faults)
    brightness, shading = _brightness(flaws, led_na, na, faults), _shading(flaws, faults)
    camera = _camera(sensor, faults)
    varied = sensor.random() < 0.4 or camera.bits == 8 or mistake == "wrong exposure"
    exposures = _exposures(sensor, patterns, np.hypot(*led_na.T) / na, varied)
    told = {"exposures_ms": tuple(10 * exposures)} if np.ptp(exposures) else {}

    if mistake == "dead LEDs":
        dead = blunder.integers(1, max(2, len(led_na) // 10), endpoint=True)
        brightness[blunder.choice(len(led_na), dead, replace=False)] = 0
    elif mistake == "wrong exposure" and told:
        told = {}
    elif mistake == "wrong exposure":  # The camera chose each by itself.
        exposures = exposures * blunder.uniform(0.4, 1.2, len(exposures))
    elif mistake == "amplitudes as intensities":
        camera = replace(camera, saves_amplitudes=True)
    elif mistake == "intensities as amplitudes":
        told["values"] = "amplitude"

    rig = Rig(optics, led_na, exposures[:, None] * patterns * brightness, camera, shading)
    slide = _slide(stage, kind, side_px, optics, led_na)
    frames = rig.record(slide, seed, cache)
    if mistake == "shuffled":
        frames = frames[_shuffle(blunder, len(frames))]
    layout = "×".join(map(str, leds["shape"])) if "shape" in leds else f"{len(led_na)} in rings"
    sampling = optics.wavelength_um / (2 * na * optics.pixel_um)
    summary = (
        f"{stated['magnification']}×/{na}, {sampling:.1f}× Nyquist, {layout} to "
        f"{np.hypot(*led_na.T).max() / na:.1f} NA, {len(frames)} {coded} × {side_px}², "
        f"{camera.bits} bits"
    )
    return (
        codedlight.Capture(setup.replace(frames=told), frames),
        Truth(slide.in_frame(slide.transmission), optics.pixel_um / slide.zoom, rig),
        Description(summary, kind, faults, mistake),
    )
