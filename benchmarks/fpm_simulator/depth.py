"""Specimens that do not lie in one plane: stacks of layers, and a thin one on an uneven surface.

Depths and heights are distances from the plane in focus, towards the LEDs. Both imagers work out,
for each source point, the thin specimen in that plane that would send the same light on.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import fft

from benchmarks.fpm_simulator.optics import Imager

STEP_RAD = 0.1
"""A surface is cut into terraces, each with so much more defocus at the aperture's edge."""
REACH = 2.0
"""In apertures, around an LED's own. No slope below 45° turns light from beyond that into it."""


def _turned(phase):
    phase = phase.astype(np.float32)
    return np.cos(phase) + 1j * np.sin(phase)


class _Deep(Imager):
    def _sines(self, source_na):
        """For each frequency of the slide along y and x, the direction in which its light goes."""
        step_um = self.optics.pixel_um / self.slide.zoom
        sides = zip(self.slide.transmission.shape, source_na[::-1], strict=True)
        return [fft.fftfreq(n, step_um) * self.optics.wavelength_um - sine for n, sine in sides]

    def _lag(self, squared_sine, source_na):
        """The phase that a micrometre adds to such light, over what it adds to the source's."""
        cosine = np.sqrt(np.maximum(1 - squared_sine, 0))
        return 2 * np.pi / self.optics.wavelength_um * (cosine - np.sqrt(1 - source_na @ source_na))


class Layers(_Deep):
    """``slides`` by their depths. The light crosses them all on the slides' whole grid."""

    def __init__(self, optics, slides):
        self._depths = sorted(slides, reverse=True)
        super().__init__(replace(optics, defocus_um=self._depths[-1]), slides[self._depths[0]])
        self._first, self._layers = (self._surround, self._spectrum), []
        for depth in self._depths[1:]:
            surround, lit = Imager(optics, slides[depth])._split()
            flat = Imager(replace(optics, wavefront_radius_um=np.inf), slides[depth])._split()[1]
            self._layers.append((surround, lit, surround + fft.ifft2(flat, norm="forward")))

    def _field(self, source_na, edge):
        y, x = self._sines(source_na)
        lag, (direct, rest) = self._lag(y[:, None] ** 2 + x**2, source_na), self._first
        for (far, near), (surround, lit, layer) in zip(
            pairwise(self._depths), self._layers, strict=True
        ):
            rest = fft.fft2(fft.ifft2(rest * _turned((far - near) * lag)) * layer) + direct * lit
            direct = direct * surround
        self._surround, self._spectrum = direct, rest
        return super()._field(source_na, edge)


class Surface(_Deep):
    """A thin slide at ``heights_um``, which are on its own grid."""

    def __init__(self, optics, slide, heights_um):
        super().__init__(optics, slide)
        self._rest, self._heights_um = fft.ifft2(self._spectrum, norm="forward"), heights_um
        self._slopes = np.gradient(heights_um, optics.pixel_um / slide.zoom)

    def _field(self, source_na, edge):
        optics, heights, sines = self.optics, self._heights_um, self._sines(source_na)
        middle = self._lag(optics.na**2 / 2, source_na)
        spectrum = fft.fft2(self._rest * _turned(middle * heights), norm="forward")
        steps = [abs(along[1] - along[0]) for along in sines]
        picks = [
            (abs(along).argmin() + np.arange(count) - count // 2) % len(along)
            for along, step in zip(sines, steps, strict=True)
            for count in [len(along) // max(1, int(len(along) * step / (2 * REACH * optics.na)))]
        ]
        block, (y, x) = np.ix_(*picks), (along[at] for along, at in zip(sines, picks, strict=True))
        coarse = heights[thinned := np.s_[:: len(sines[0]) // len(y), :: len(sines[1]) // len(x)]]
        field, lag = fft.ifft2(spectrum[block]), self._lag(y[:, None] ** 2 + x**2, source_na)
        # Kirchhoff's factor: a slope meets more or less light, on its way in and on its way out.
        for slopes, leaving, sine in zip(
            self._slopes, (y[:, None], x), source_na[::-1], strict=True
        ):
            field = field + slopes[thinned] * fft.ifft2(spectrum[block] * (leaving - sine) / 2)
        step_um, total = STEP_RAD * optics.wavelength_um / (np.pi * optics.na**2) * 2, 0
        for level in np.arange(heights.min(), heights.max() + step_um, step_um):
            share = np.maximum(1 - abs(coarse - level) / step_um, 0).astype(np.float32)
            total = total + fft.fft2(field * share) * _turned(level * (lag - middle))
        self._spectrum = np.zeros_like(spectrum)
        self._spectrum[block] = total
        return super()._field(source_na, edge)
