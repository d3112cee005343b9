"""FPM of thick and tilted specimens: sections, all-in-focus images, and their times.

Simulations have the optics of ``fpm_simulated`` and its 121 LEDs, at 20,000 photons a pixel through
bare glass. Each layer is a stained section, whose phase follows its absorption. Even seeds have an
exact setup and plane waves. Odd ones have bare LEDs, an array that is turned, shifted and 2% off
its distance, and aberrations, none of which the setup states.

- Two layers lie at ±55 µm. A section's score is the correlation of its amplitude with its layer's,
  both band-passed by Gaussians of 1.5 and 8 px on a 512² grid, without a margin of a tenth.
- A slide rises from −100 to +100 µm across the field, in a direction that changes with the seed.
  A wavy one has hills of ±30 µm. Both are compared with the same slide when it is level.

Seeds below 1000 are for scoring, and draw on the test images. Tune on seeds from 1000.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import codedlight
from benchmarks import fpm_cells
from benchmarks.fpm_simulator import depth, specimens
from benchmarks.fpm_simulator.optics import Optics
from benchmarks.fpm_simulator.rig import Rig, directions, grid_mm
from benchmarks.timing import SHARED
from codedlight.fpm.physics.sampling import resampled

DEPTHS_UM, ZOOM, PIXEL_UM = (-55, 55), 4, 6.5 / 4


def instrument(seed, count=121):
    """The setup as stated, and the instrument as it is."""
    setup, led_na = fpm_cells.square_array(470, 0.1, 6.5, 11, 5, 97)
    optics, random = Optics(0.47, 0.1, PIXEL_UM), np.random.default_rng(seed)
    if seed % 2:
        spots = grid_mm(11, 5) @ [1, 1j] * np.exp(1j * random.uniform(-0.03, 0.03))
        spots += complex(*random.uniform(-0.7, 0.7, 2))
        distance_mm = 97 * random.choice([0.98, 1.02])
        led_na = directions(np.column_stack([spots.real, spots.imag]), distance_mm)
        terms = tuple((n, m, random.normal(0, 0.15)) for n, m in ((2, 2), (2, -2), (3, 1), (4, 0)))
        optics = replace(optics, wavefront_radius_um=1000 * distance_mm, zernike_rad=terms)
    rig = Rig(optics, led_na, np.eye(len(led_na)))
    if count < len(led_na):
        setup = codedlight.design(setup, count=count)
        rig = fpm_cells.under(rig, setup.patterns.array)
    return setup, rig


def stained(canvas, seed, number=0):
    """One of a seed's sections."""
    random = np.random.default_rng([seed, number])
    paths = sorted(SHARED.glob(f"images/{'test' if seed < 1000 else 'train'}/tissue/*"))
    path = paths[(2 * seed + number) % len(paths)]
    stain = specimens.photograph(canvas, path, canvas.step_um, 0.53, random)
    density = -np.log(stain)
    return canvas.slide(stain**0.5, density / np.ptp(np.percentile(density, [1, 99])))


def recorded(rig, slide, imager, seed, path):
    """The frames, from ``path`` if they were simulated before."""
    if path is not None and path.exists():
        return np.load(path)
    frames = rig.camera(rig.light(slide, imager()), np.random.default_rng(seed))
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, frames)
    return frames


def layers(seed, count=121, depths_um=DEPTHS_UM, side_px=128, cache=None):
    """A capture, and its layers (depths, y, x) over the frame."""
    (setup, rig), canvas = instrument(seed, count), specimens.Canvas(side_px, PIXEL_UM, ZOOM)
    slides = {z: stained(canvas, seed, number) for number, z in enumerate(depths_um)}
    path = cache and Path(cache) / f"layers-{seed}-{count}-{depths_um}-{side_px}.npy"
    first = slides[depths_um[0]]
    frames = recorded(rig, first, lambda: depth.Layers(rig.optics, slides), seed, path)
    truth = np.stack([slide.in_frame(slide.transmission) for slide in slides.values()])
    return codedlight.Capture(setup, frames), truth


def heights_um(shape, canvas, seed):
    """A level, tilted or wavy surface on the canvas."""
    along = (np.arange(canvas.side) - (canvas.side - 1) / 2) / (canvas.frame_px * canvas.zoom / 2)
    places = (along + 1j * along[:, None]) * np.exp(1j * np.pi / 4 * (seed // 2))
    if shape == "wavy":
        return 30 * np.cos(2.5 * places.real + seed) * np.cos(2 * places.imag)
    highest = np.sqrt(2) if seed // 2 % 2 else 1
    return places.real * 100 / highest * (shape == "tilted")


def uneven(seed, shape, side_px=256, count=121, cache=None):
    """A capture, and its specimen and heights over the frame."""
    (setup, rig), canvas = instrument(seed, count), specimens.Canvas(side_px, PIXEL_UM, ZOOM)
    slide, heights = stained(canvas, seed), heights_um(shape, canvas, seed)
    path = cache and Path(cache) / f"{shape}-{seed}-{count}-{side_px}.npy"
    frames = recorded(rig, slide, lambda: depth.Surface(rig.optics, slide, heights), seed, path)
    truth = slide.in_frame(slide.transmission), slide.in_frame(heights)
    return codedlight.Capture(setup, frames), *truth


def band_correlation(section, layer):
    """Of two real images over the same field."""
    margin = len(layer) // 10
    bands = [
        (gaussian_filter(each, 1.5) - gaussian_filter(each, 8))[margin:-margin, margin:-margin]
        for each in (resampled(section, layer.shape), layer)
    ]
    return np.corrcoef(bands[0].ravel(), bands[1].ravel())[0, 1]
