"""Whether an FPM image is wrong, given the specimen and the LEDs that lit it.

Both images are cut to the band that the lit LEDs bring into the aperture. The image's gain, phase
offset, tilt and shift are fitted, and a tenth of each side is dropped. Phase is *slow* if it varies
more slowly than the LED nearest the aperture's edge can show, or over more than about two thirds
of the frame. The image is wrong if any of three errors passes its limit.

- ``structure`` is the RMS complex error without slow phase, over that of a blank image. So 1 is no
  better than an empty slide, whatever the specimen's contrast. At 0.3 the pair look alike but for
  haze or grain. Past 0.5, objects are hollow, doubled or lost.
- ``detail`` is the same for frequencies beyond the objective's own NA/λ, which FPM is there to
  add. Leaving them out scores 1, and false gratings score more. Detail fainter than a quarter of
  the specimen's contrast counts as that strong. Up to 0.9, the image is only soft or grainy.
- ``clouds_rad`` is the RMS error of the slow phase, less the specimen's own slow phase in
  quadrature. To miss what the LEDs cannot show is forgiven, and to invent it is not. At 0.2 rad,
  blank glass has clouds of about ±0.5 rad.

The limits were set by viewing pairs from seeds 1000 to 1015, so the line is model-labelled.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter
from skimage.registration import phase_cross_correlation

from benchmarks.fpm_scores import MARGIN, inner, less_plane, unwrapped

LIMITS = {"structure": 0.5, "detail": 0.9, "clouds_rad": 0.2}
EDGE_REACH = 1.05
"""In apertures. An LED this near still shows slow phase, as a dark-field frame."""
HALF_WIDTH = np.sqrt(np.log(2) / 2) / np.pi
"""A Gaussian blur of deviation σ halves the frequency HALF_WIDTH / σ."""
WIDEST_BLUR = 1 / 8
"""Of the side. Phase that is slower still counts as clouds, whatever the LEDs."""
FAINTEST_DETAIL = 0.25
"""Of the specimen's contrast. Fainter detail is hardly seen, so errors are set against this."""
LIT_SHARE = 0.1
"""Where less of the light passes, as under chrome, the phase means nothing."""


class Errors(NamedTuple):
    structure: float
    detail: float
    clouds_rad: float

    @property
    def worst(self):
        """The largest error over its limit."""
        return max(getattr(self, name) / limit for name, limit in LIMITS.items())

    @property
    def wrong(self):
        return not self.worst <= 1


class Comparison(NamedTuple):
    """The image and the truth as they were compared: aligned, in one band, without the margin."""

    errors: Errors
    image: np.ndarray
    truth: np.ndarray


def _rms(values):
    return float(np.sqrt(np.mean(abs(values) ** 2)))


def _spectrum(image):
    """After fading to the mean within the outer half of the margin, so that nothing wraps."""
    rim = np.minimum(np.arange(len(image)), np.arange(len(image))[::-1]) / (len(image) * MARGIN / 2)
    fade = np.sin(np.pi / 2 * np.minimum(rim, 1)) ** 2
    return fft.fft2(image.mean() + (image - image.mean()) * np.outer(fade, fade))


def _slow_phase(image, truth, blur):
    return np.angle(gaussian_filter(image * truth.conj(), blur))


def _levelled(image, truth):
    """The image without its tilt and phase offset against the truth."""
    ratio, padded = image * truth.conj(), 2 * len(image)
    peak = np.unravel_index(abs(fft.fft2(ratio, (padded, padded))).argmax(), (padded, padded))
    y, x = (np.exp(-2j * np.pi * order / padded * np.arange(len(image))) for order in peak)
    image = image * np.outer(y, x)
    slow = unwrapped(_slow_phase(image, truth, WIDEST_BLUR * len(image) / 4))
    image = image * np.exp(-1j * (slow - less_plane(slow)))
    return image * np.exp(-1j * np.angle(np.vdot(truth, image)))


def _shift(image, truth, blur):
    """In pixels along y and x, from the structure that is left without slow phase."""
    flattened = (z * np.exp(-1j * np.angle(gaussian_filter(z, blur))) for z in (truth, image))
    views = [_spectrum(z - z.mean()) for z in flattened]
    options = {"space": "fourier", "upsample_factor": 20, "normalization": None}
    return phase_cross_correlation(*views, **options)[0]


def _residual(image, truth, blur):
    """What differs apart from slow phase."""
    return image * np.exp(-1j * _slow_phase(image, truth, blur)) - truth


def _with_gain(image, truth):
    return image * (inner(abs(truth)).mean() / inner(abs(image)).mean())


def _measurable(truth):
    """The lit LEDs' band, the frequencies beyond NA/λ, and the blur that leaves only slow phase."""
    optics, side = truth.rig.optics, len(truth.image)
    lit = truth.rig.led_na[truth.rig.weights.any(axis=0)] / optics.na
    apertures_per_cycle = optics.wavelength_um / (optics.na * truth.pixel_um)
    x = fft.fftfreq(side) * apertures_per_cycle
    y, band = x[:, None], np.zeros((side, side), bool)
    for led_x, led_y in lit:
        band |= (x - led_x) ** 2 + (y - led_y) ** 2 <= 1
    radii = np.hypot(*lit.T)
    gap = abs(1 - radii[radii < EDGE_REACH]).min(initial=1) / apertures_per_cycle
    return band, np.hypot(x, y) > 1, HALF_WIDTH / max(gap, HALF_WIDTH / (WIDEST_BLUR * side))


def compare(image, truth):
    """Judge a square complex image, on any grid over the frame, against a ``Truth``."""
    band, beyond, blur = _measurable(truth)
    side, cycles = len(band), fft.fftfreq(len(band))
    wanted = fft.ifft2(_spectrum(truth.image) * band)
    image = fft.idctn(fft.dctn(np.nan_to_num(image)), s=(side, side))
    if not image.any():
        image = np.ones_like(wanted)
    image = _levelled(image, wanted)
    ramps = (np.exp(-2j * np.pi * shift * cycles) for shift in _shift(image, wanted, blur))
    image = fft.ifft2(_spectrum(image) * np.outer(*ramps) * band)
    image, blank = (_with_gain(z, wanted) for z in (_levelled(image, wanted), np.ones_like(wanted)))

    def fine(residual):
        return _rms(inner(fft.ifft2(fft.fft2(residual) * beyond)))

    def swell(found):
        slow = unwrapped(inner(_slow_phase(found, wanted, blur)))
        weights = inner(gaussian_filter(abs(wanted) ** 2, blur))
        bright = weights > LIT_SHARE * weights.max()
        return _rms(less_plane(slow, bright)[bright])

    error, null = _residual(image, wanted, blur), _residual(blank, wanted, blur)
    contrast = _rms(inner(null))
    errors = Errors(
        _rms(inner(error)) / contrast,
        fine(error) / max(fine(null), FAINTEST_DETAIL * contrast),
        max(swell(image) ** 2 - swell(blank) ** 2, 0) ** 0.5,
    )
    return Comparison(errors, inner(image), inner(wanted))
