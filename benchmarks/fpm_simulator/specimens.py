"""Slides to image: unstained cells, bar charts, and stained specimens from photographs."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft
from scipy.ndimage import gaussian_filter

from benchmarks.fpm_simulator.optics import Slide

MARGIN_PX = 40
"""The least that a slide reaches past the frame, in camera pixels."""
DISC_WIDTHS, DISC_EXTRA_UM, RING_UM = 0.54, 3.0, 6.0
"""A cell is weighed within 0.54 widths + 3 µm of its centre, against the next 6 µm."""
PLACING_TRIES = 200
"""Random places that are tried for each cell before it is given up."""
BAR_STEP = 2 ** (-1 / 6)
"""From one element of a USAF chart to the next."""
CHANNELS_UM = {"R": 0.62, "G": 0.53, "B": 0.46}
DARKEST_STAIN = 0.02
"""No stain lets less light through. Darker pixels of a photograph are clipped ones."""


class Canvas(NamedTuple):
    """The grid that a slide is drawn on, around a square frame."""

    frame_px: int
    pixel_um: float
    zoom: int

    @property
    def margin_px(self):
        """Chosen to make the FFTs quick."""
        return fft.next_fast_len(self.frame_px // 2 + MARGIN_PX, real=True) - self.frame_px // 2

    @property
    def side(self):
        return (self.frame_px + 2 * self.margin_px) * self.zoom

    @property
    def step_um(self):
        return self.pixel_um / self.zoom

    def slide(self, amplitude, phase):
        transmission = (amplitude * (np.cos(phase) + 1j * np.sin(phase))).astype(np.complex64)
        return Slide(transmission, self.zoom, self.margin_px)


class Cell(NamedTuple):
    """Its centre is measured from the frame's first corner."""

    x_um: float
    y_um: float
    width_um: float
    peak_rad: float

    @property
    def disc_um(self):
        return DISC_WIDTHS * self.width_um + DISC_EXTRA_UM

    def lies_within(self, side_um):
        """Whether a square frame holds the cell and the ring around it."""
        reach = self.disc_um + RING_UM
        return all(reach <= place <= side_um - reach for place in (self.x_um, self.y_um))


def scatter_cells(side_um, count, random, widths_um=(20, 70), peaks_rad=(1, 4), overhang_um=0.0):
    """Up to ``count`` cells, none in another's ring.

    Without an overhang, the frame holds every cell and its ring. With one, centres may lie that far
    outside the frame, or no nearer its sides if it is negative.
    """
    placed = []
    for width in sorted(random.uniform(*widths_um, count), reverse=True):
        peak = random.uniform(*peaks_rad)
        for x, y in random.uniform(-overhang_um, side_um + overhang_um, (PLACING_TRIES, 2)):
            cell = Cell(x, y, width, peak)
            gaps = (np.hypot(x - c.x_um, y - c.y_um) - c.disc_um - cell.disc_um for c in placed)
            if (overhang_um or cell.lies_within(side_um)) and min(gaps, default=np.inf) > RING_UM:
                placed.append(cell)
                break
    return placed


def _grain(shape, size, random):
    """Smooth noise with unit deviation."""
    grain = gaussian_filter(random.standard_normal(shape, np.float32), size)
    return grain / grain.std()


def _thickness(place, step, random):
    """One cell with a peak of 1, at complex places in half widths.

    The outline is a lobed ellipse. The profile runs from a rounded cell's dome to a spread cell's
    thin skirt, and carries a nucleus, nucleoli and granules.
    """
    place = place * np.exp(2j * np.pi * random.random())
    place = place.real + 1j * place.imag / random.uniform(0.65, 1)
    lobes = sum(
        random.uniform(0, 0.25 / n) * np.cos(n * np.angle(place) + random.uniform(0, 2 * np.pi))
        for n in (3, 4, 5)
    )
    radius = abs(place) * (1 + lobes.max()) / (1 + lobes) / (2 * DISC_WIDTHS)
    body = np.maximum(1 - radius**2, 0) ** random.uniform(0.6, 2)
    centre, size = complex(*random.uniform(-0.2, 0.2, 2)), random.uniform(0.25, 0.45)
    inside = random.uniform(0, 0.5) * np.exp(-((abs(place - centre) / size) ** 4))
    for offset in random.uniform(-0.5, 0.5, (random.integers(4), 2)):
        inside += 0.12 * np.exp(-((abs(place - centre - size * complex(*offset)) / 0.07) ** 2))
    grain = _grain(place.shape, random.uniform(0.03, 0.1) / step, random)
    thickness = body * (1 + inside + random.uniform(0.01, 0.07) * grain)
    return thickness / thickness.max()


def cell_phase(canvas, cells, random):
    """The unwrapped phase of these cells, in radians."""
    phase = np.zeros((canvas.side, canvas.side), np.float32)
    places_um = (np.arange(canvas.side) + 0.5) * canvas.step_um - canvas.margin_px * canvas.pixel_um
    for cell in cells:
        y, x = places_um - cell.y_um, places_um - cell.x_um
        rows, columns = abs(y) < cell.disc_um, abs(x) < cell.disc_um
        half_um = cell.width_um / 2
        place = (x[columns] + 1j * y[rows, None]) / half_um
        shape = _thickness(place, canvas.step_um / half_um, random)
        phase[np.ix_(rows, columns)] += cell.peak_rad * shape
    return phase


def bars(canvas, finest_um, random):
    """The share of each sample that a chart's bars cover.

    Elements of three bars each way shrink from a thirtieth of the frame to ``finest_um``, and
    start again. One solid square lies among them, and the chart is not square to the camera.
    """
    smooth = 3  # Drawn this much finer, so that edges fall between samples.
    side, frame = smooth * canvas.side, smooth * canvas.frame_px * canvas.zoom
    finest, widest = smooth * finest_um / canvas.step_um, frame / 30
    picture, turn = Image.new("L", (side, side)), np.exp(1j * random.uniform(-0.2, 0.2))
    draw, taken = ImageDraw.Draw(picture), []

    def box(corner, width, height):
        corners = (corner + np.array([0, width, width + 1j * height, 1j * height])) * turn
        draw.polygon([(side / 2 + c.real, side / 2 + c.imag) for c in corners], fill=255)

    def free_place(half_width, half_height):
        for x, y in random.uniform(-0.52 * frame, 0.52 * frame, (PLACING_TRIES, 2)):
            if all(
                abs(x - a) > half_width + c or abs(y - b) > half_height + d for a, b, c, d in taken
            ):
                taken.append((x, y, half_width, half_height))
                return complex(x, y)
        return None

    box(free_place(3.5 * widest, 3.5 * widest) - 2.5 * widest * (1 + 1j), 5 * widest, 5 * widest)
    sizes = max(1, round(np.log(finest / widest) / np.log(BAR_STEP)) + 1)
    for width in sorted(widest * BAR_STEP ** (np.arange(max(sizes, 18)) % sizes), reverse=True):
        centre = free_place(7.5 * width, 4 * width)
        if centre is not None:
            for bar in range(3):
                box(centre + width * (2 * bar - 6 - 2.5j), width, 5 * width)
                box(centre + width * (1 + 1j * (2 * bar - 2.5)), 5 * width, width)
    return np.asarray(picture.reduce(smooth), np.float32) / 255


def photograph(canvas, path, picture_pixel_um, wavelength_um, random):
    """A random piece of a colour micrograph, as the share of this light that it lets through.

    The picture is mirrored where it is too small. Its lowest quarter, where some have a pointer,
    is not used.
    """
    channel = min(CHANNELS_UM, key=lambda name: abs(CHANNELS_UM[name] - wavelength_um))
    with Image.open(path) as picture:
        values = np.asarray(picture.getchannel(channel), np.float32)[: picture.height * 3 // 4]
    side = round(canvas.side * canvas.step_um / picture_pixel_um)
    values = np.pad(values, [(0, max(side - n, 0)) for n in values.shape], "symmetric")
    top, left = random.integers(np.subtract(values.shape, side - 1))
    piece = Image.fromarray(values[top : top + side, left : left + side])
    piece = np.asarray(piece.resize((canvas.side, canvas.side), Image.Resampling.LANCZOS))
    return np.clip(piece / np.percentile(values, 99), DARKEST_STAIN, 1)
