"""The light that one LED sends through a thin specimen to the camera's pixels.

With x along columns and y along rows, a point source in the direction s (a pair of sines) lights
the specimen with exp(−2πi s·r/λ) · exp(iπ r²/λR), where R is the wavefront's radius. The image is

    | F⁻¹[ P(g − s/λ) · F[specimen · exp(iπ r²/λR)](g) ] |²

The pupil P is evaluated where the source puts it, so no direction is rounded to the FFT's grid.
All LEDs share one R, which is exact to first order in the angle.

A Fresnel zone √(λR) is as wide as a whole frame, so no affordable grid holds the bright-field
edge. The specimen is therefore split in two. Its even surround goes on for ever, and its image is
Fresnel's straight-edge pattern, in closed form. The rest fades out inside the grid, and goes
through the FFT, which repeats it: frames lit near the edge get a little light from distant
neighbours, as on a real slide. An LED is a disc of source points, whose intensities add.
"""

from dataclasses import dataclass
from math import ceil, comb, inf, sqrt

import numpy as np
from scipy import fft
from scipy.special import fresnel

FADE_PX = 16
"""Camera pixels at the specimen's rim, over which it fades into its surround."""
GUARD_PX = 4
"""Camera pixels imaged beyond the frame, so that integrating its outer pixels is accurate."""
FRINGE_REACH = 10.0
"""In Fresnel units √(λR/2). Farther fringes come from millimetres away, outside a lens's field."""
FRINGE_STEP = 0.004
"""Spacing of the table of fringes, in Fresnel units: fifty samples of the finest fringe."""
POINT_SPACING = 0.4
"""In Fresnel units, between the source points of an LED near the aperture's edge."""
FEWEST_POINTS, MOST_POINTS = 3, 16
"""On an LED that is not taken for a point. The upper limit bounds the time."""
NARROW = 0.05
"""An LED narrower than this share of the NA, and far from the edge, is taken for a point."""
GOLDEN = (sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Optics:
    """The objective and its light. Lengths are at the specimen."""

    wavelength_um: float
    na: float
    pixel_um: float
    wavefront_radius_um: float = inf
    """The LEDs' distance if they are bare, and infinite for plane waves."""
    led_width_na: float = 0.0
    """An LED's diameter over its distance."""
    defocus_um: float = 0.0
    zernike_rad: tuple[tuple[int, int, float], ...] = ()
    """Terms (n, m, RMS phase). Negative m are the sines."""
    fill: float = 1.0
    """The sensitive share of a pixel's width. At 0, pixels sample points."""

    def pupil_phase(self, na_x, na_y):
        """In radians, for light that leaves the specimen in these directions."""
        squared = np.minimum(na_x**2 + na_y**2, 1)
        sag = -squared / (1 + np.sqrt(1 - squared))
        phase = 2 * np.pi * self.defocus_um / self.wavelength_um * sag
        if self.zernike_rad:
            place, radius_squared = (na_x + 1j * na_y) / self.na, squared / self.na**2
            for n, m, rms_rad in self.zernike_rad:
                phase = phase + rms_rad * _zernike(n, m, place, radius_squared)
        return phase


@dataclass(frozen=True)
class Slide:
    """A complex transmission that reaches ``margin_px`` camera pixels past the frame each way."""

    transmission: np.ndarray
    zoom: int
    """Samples across a camera pixel."""
    margin_px: int

    @property
    def frame_shape(self):
        return tuple(side // self.zoom - 2 * self.margin_px for side in self.transmission.shape)

    def in_frame(self, array):
        """The part of an array on this slide's grid that the camera sees."""
        rim = self.margin_px * self.zoom
        return array[rim:-rim, rim:-rim]


def zoom_for(optics, led_na):
    """Samples across a camera pixel that hold all that these LEDs bring into the aperture."""
    reach_na = abs(led_na).max() + optics.led_width_na + 1.2 * optics.na
    return max(2, ceil(2 * reach_na * optics.pixel_um / optics.wavelength_um))


def _zernike(n, m, place, radius_squared):
    """The polynomial with unit RMS over the disc, at complex places x + iy."""
    half, radial = (n - abs(m)) // 2, 0.0
    for k in range(half + 1):
        radial = radial * radius_squared + (-1) ** k * comb(n - k, k) * comb(n - 2 * k, half - k)
    if m == 0:
        return sqrt(n + 1) * radial
    turn = place
    for _ in range(abs(m) - 1):
        turn = turn * place
    return sqrt(2 * n + 2) * radial * (turn.real if m > 0 else turn.imag)


def _phasor(phase):
    phase = np.asarray(phase, np.float32)
    return np.cos(phase) + 1j * np.sin(phase)


def _centres(count, step):
    """Sample positions about the optical axis."""
    return (np.arange(count) - (count - 1) / 2) * step


def _straight_edge(source_spacing):
    """The field behind an edge, tabulated from deep shadow to full light.

    Lit fringes that are too fine for source points this far apart are averaged away.
    """
    depth = np.arange(-2 * FRINGE_REACH, 2 * FRINGE_REACH, FRINGE_STEP)
    sine, cosine = fresnel(depth)
    lit = depth > 0
    fringes = 0.5 + (cosine - 1j * sine) / (1 - 1j) - lit
    blur = lit * (np.pi * depth * source_spacing) ** 2 / 24
    return (lit + fringes * np.exp(-blur - (depth / FRINGE_REACH) ** 4)).astype(np.complex64)


def _disc_points(count, outward):
    """Equally bright points (count, xy) on a disc of unit width, each at its own radial offset."""
    along = np.linspace(-1, 1, 201)
    share = 0.5 + (np.arcsin(along) + along * np.sqrt(1 - along**2)) / np.pi
    radial = np.interp((np.arange(count) + 0.5) / count, share, along)
    across = (2 * ((np.arange(count) * GOLDEN + 0.5) % 1) - 1) * np.sqrt(1 - radial**2)
    points = (radial + 1j * (across - across.mean())) / 2 * np.exp(1j * outward)
    return np.column_stack([points.real, points.imag])


def _pixel_means(pixels, samples_per_pixel, fill):
    """The matrix (pixels, samples) that averages the samples' cosine series over each pixel."""
    span = pixels + 2 * GUARD_PX
    orders = np.arange(span * samples_per_pixel)
    centres = np.arange(pixels) + GUARD_PX + 0.5
    means = np.cos(np.pi * np.outer(centres, orders) / span) * np.sinc(fill * orders / (2 * span))
    return (fft.dct(means, type=3) / len(orders)).astype(np.float32)


class Imager:
    """One slide under one objective. Call it with an LED's direction for that LED's frame."""

    def __init__(self, optics, slide):
        self.optics, self.slide = optics, slide
        self._chirp_rate = np.pi / (optics.wavelength_um * optics.wavefront_radius_um)
        self._fresnel_unit_na = sqrt(optics.wavelength_um / (2 * optics.wavefront_radius_um))
        # Intensity has twice the field's bandwidth.
        self._fine = max(2, ceil(4 * optics.na * optics.pixel_um / optics.wavelength_um))
        self._sides_px = [side // slide.zoom for side in slide.transmission.shape]
        self._surround, self._spectrum = self._split()
        self._places_um = [
            _centres((side + 2 * GUARD_PX) * self._fine, optics.pixel_um / self._fine)
            for side in slide.frame_shape
        ]
        self._means = [_pixel_means(side, self._fine, optics.fill) for side in slide.frame_shape]

    def __call__(self, led_na):
        """The frame (y, x), in units of the light through bare glass."""
        points, edge = self._source(np.asarray(led_na, float))
        intensity = 0
        for point in points:
            field = self._field(point, edge)
            intensity = intensity + field.real**2 + field.imag**2
        return np.maximum(self._means[0] @ intensity @ self._means[1].T, 0) / len(points)

    def _split(self):
        """The surround's transmission, and the spectrum of the rest under the curved wavefront."""
        transmission, zoom = self.slide.transmission, self.slide.zoom
        fades, factors = [], []
        for side in transmission.shape:
            inside = (side / 2 - abs(_centres(side, 1))) / (FADE_PX * zoom)
            fades.append(np.sin(np.pi / 2 * np.minimum(inside, 1)).astype(np.float32) ** 2)
            places_um = _centres(side, self.optics.pixel_um / zoom)
            factors.append(fades[-1] * _phasor(self._chirp_rate * places_um**2))
        rim = 1 - np.outer(*fades)
        surround = np.complex64((transmission * rim).sum() / rim.sum())
        rest = (transmission - surround).astype(np.complex64) * np.outer(*factors)
        return surround, fft.fft2(rest, norm="forward")

    def _source(self, led_na):
        """An LED's source points, and the table of fringes if the edge comes near the frame."""
        optics, unit = self.optics, self._fresnel_unit_na
        width = optics.led_width_na
        sweep = np.hypot(*(places[-1] for places in self._places_um)) / optics.wavefront_radius_um
        near = abs(np.hypot(*led_na) - optics.na) < width + sweep + 1.5 * FRINGE_REACH * unit
        if near and width:
            wanted = width / (POINT_SPACING * unit) if unit else MOST_POINTS
            count = int(np.clip(ceil(wanted), FEWEST_POINTS, MOST_POINTS))
        else:
            count = FEWEST_POINTS if width > NARROW * optics.na else 1
        points = led_na + width * _disc_points(count, np.arctan2(led_na[1], led_na[0]))
        return points, _straight_edge(width / count / unit) if near and unit else None

    def _field(self, source_na, edge):
        """The image's field, less the source's tilt."""
        optics, zoom = self.optics, self.slide.zoom
        orders, leaving_na, ramps = [], [], []
        for side, sine in zip(self._sides_px, source_na[::-1], strict=True):
            step_na = optics.wavelength_um / (side * optics.pixel_um)
            order = np.arange(ceil((sine - optics.na) / step_na), (sine + optics.na) / step_na)
            orders.append(order.astype(int))
            leaving_na.append((order * step_na - sine).astype(np.float32))
            # The slide's first sample and the image's have different centres.
            ramps.append(np.pi * order / side * (1 / self._fine - 1 / zoom))
        na_y, na_x = leaving_na[0][:, None], leaving_na[1]
        phase = optics.pupil_phase(na_x, na_y) + np.add.outer(*ramps)
        field = self._spectrum[np.ix_(*orders)] * _phasor(phase)
        field *= na_x**2 + na_y**2 <= optics.na**2
        skip = (self.slide.margin_px - GUARD_PX) * self._fine
        for order, side in zip(orders, self._sides_px, strict=True):
            padded = np.zeros((field.shape[1], side * self._fine), np.complex64)
            padded[:, order % padded.shape[1]] = field.T
            field = fft.ifft(padded, norm="forward", overwrite_x=True)[:, skip:-skip]
        if edge is None and np.hypot(*source_na) > optics.na:
            return field
        return field + self._direct(source_na, edge)

    def _direct(self, source_na, edge):
        """The surround's image. Its narrow spectrum meets a pupil phase that is locally a plane."""
        optics = self.optics
        leaving = -source_na * optics.na / max(np.hypot(*source_na), optics.na)
        step = 1e-4 * optics.na * np.eye(2)
        ahead, behind = (optics.pupil_phase(*(leaving + sign * step).T) for sign in (1, -1))
        slope = (ahead - behind) / (2 * step[0, 0])
        level = optics.pupil_phase(*leaving) - slope @ (leaving + source_na)
        shifts_um = slope[::-1] * optics.wavelength_um / (2 * np.pi)
        y, x = (places + shift for places, shift in zip(self._places_um, shifts_um, strict=True))
        rows = self._surround * _phasor(level + self._chirp_rate * y**2)
        field = np.outer(rows, _phasor(self._chirp_rate * x**2))
        if edge is None:
            return field
        na_y = (source_na[1] - y / optics.wavefront_radius_um).astype(np.float32)[:, None]
        na_x = (source_na[0] - x / optics.wavefront_radius_um).astype(np.float32)
        depth = (optics.na - np.sqrt(na_x**2 + na_y**2)) / self._fresnel_unit_na
        rank = ((depth + 2 * FRINGE_REACH) / FRINGE_STEP + 0.5).astype(np.int32)
        return field * edge.take(rank, mode="clip")
