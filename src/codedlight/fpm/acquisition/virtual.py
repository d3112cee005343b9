"""A virtual LED-array microscope, whose array is not quite where its setup says."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm import specimens
from codedlight.fpm.acquisition import slide
from codedlight.fpm.acquisition.scans import colours_of
from codedlight.fpm.physics import camera, simulation
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.setup import FpmSetup, Frames
from codedlight.hardware.config import Hardware, VirtualTable
from codedlight.hardware.devices import Colour, Instrument
from codedlight.hardware.virtual import (
    ORIGIN,
    VirtualStage,
    VirtualXyStage,
    drifted,
    take_time,
    users_specimen,
)

OFFSET_MM, ROTATION_DEG, DEFOCUS_UM, BRIGHTNESS_SPREAD = (0.3, -0.2), 0.6, 4.0, 0.04
"""The errors of a carefully built instrument. ``misalignment`` multiplies them."""

DARK_LEVEL, READ_NOISE = 100.0, 1.5
"""In counts, as a scientific CMOS camera has them."""

GROWTH = 0.01
"""The share by which a living cell's integrated phase rises in each time point."""


def _moving_specimen(
    table: VirtualTable, shape: tuple[int, int], pixel_um: float, folder: Path
) -> Callable[[int], Array]:
    """The complex specimen at each time point."""
    if table.specimen == "living":
        return specimens.Colony(shape, pixel_um, table.speed_px * pixel_um, GROWTH, table.seed).at
    if table.specimen is None:
        still = specimens.cells(shape, pixel_um, table.seed)
    else:
        still = specimens.from_picture(users_specimen(folder, table.specimen, 0, shape))
    return lambda number: drifted(still, number * table.speed_px)


class VirtualFpm:
    """An ``LedArray`` and a ``Camera`` around one specimen. ``true_setup`` is how it really is."""

    steps = 255
    full_scale = 2**14 - 1

    def __init__(self, setup: FpmSetup, hardware: Hardware, folder: Path) -> None:
        self._table = table = hardware.virtual
        self._random = np.random.default_rng(table.seed)
        error, leds = table.misalignment, setup.leds
        spread = np.exp(error * BRIGHTNESS_SPREAD * self._random.normal(size=leds.count))
        self.true_setup = setup.replace(
            optics=setup.optics.replace(
                defocus_um=[z + error * DEFOCUS_UM for z in setup.optics.defocus_um]
            ),
            leds=leds.replace(
                offset_mm=np.add(leds.offset_mm, np.multiply(error, OFFSET_MM)).tolist(),
                rotation_deg=leds.rotation_deg + error * ROTATION_DEG,
                brightness=(np.array(leds.brightness or [[1.0]]) * spread).tolist(),
            ),
            patterns=None,
            frames=Frames(
                bayer=setup.frames.bayer, bayer_colour=setup.frames.bayer_colour, dark=DARK_LEVEL
            ),
        )
        self._hardware, self._zoom = hardware, (zoom := upsampling(setup))
        shape = slide.slide_shape(hardware, zoom)
        self._specimen_at = _moving_specimen(table, shape, setup.optics.pixel_um / zoom, folder)
        self.specimen, self._step = self._specimen_at(0), 0
        self.levels = np.zeros(leds.count)
        self._colour: Colour = "white"
        self._stage, self._exposure_ms = VirtualStage(), 1.0
        self.xy_stage = VirtualXyStage(table)
        self._rendered: dict[int, tuple[tuple[float, ...], Array]] = {}
        self.instrument = Instrument(
            leds=self,
            camera=self,
            stage=self._stage,
            origin=ORIGIN,
            before_time_point=self._move,
            xy_stage=self.xy_stage,
        )

    def _move(self, number: int, time_s: float) -> None:
        if number != self._step:
            self.specimen, self._step = self._specimen_at(number), number

    def light(self, levels: Array, colour: Colour) -> None:
        self.levels, self._colour = levels, colour

    def off(self) -> None:
        self.levels = np.zeros_like(self.levels)

    def expose(self, exposure_ms: float) -> float:
        self._exposure_ms = exposure_ms
        return exposure_ms

    def _each_led(self, channel: int) -> Array:
        """The clean frame of every LED alone, (leds, y, x). LEDs are incoherent, so these add."""
        state = (self._stage.z_um, self._step, *self.xy_stage.place_um.tolist())
        if self._rendered.get(channel, [None])[0] != state:
            self._rendered[channel] = state, self._render(channel)
        return self._rendered[channel][1]

    def _render(self, channel: int) -> Array:
        optics, place_um, specimen = self.true_setup.optics, self.xy_stage.place_um, self.specimen
        rim = slide.MARGIN_PX * bool(self._hardware.grid)
        height, width = shape = np.add(self._table.frame_shape, 2 * rim).tolist()
        if self._hardware.grid:
            centre_px = place_um[::-1] / optics.pixel_um * self._zoom
            specimen = slide.view(specimen, centre_px, np.multiply(shape, self._zoom))
        away_um = self._stage.z_um + slide.height_um(self.true_setup, self._hardware, place_um)
        focused = optics.replace(defocus_um=[z + away_um for z in optics.defocus_um])
        setup = self.true_setup.replace(optics=focused)
        frames = simulation.render(setup, specimen, (height, width), channel)
        return frames[:, rim : height - rim, rim : width - rim]

    def snap(self) -> Array:
        began, setup, lit = time.perf_counter(), self.true_setup, np.flatnonzero(self.levels)
        at_once = setup.channels // setup.colour_scans
        clean = np.zeros((at_once, 1, *self._table.frame_shape), np.float32)
        if len(lit):
            channels = (
                range(at_once) if setup.frames.bayer else [colours_of(setup).index(self._colour)]
            )
            for out, channel in zip(clean, channels, strict=True):
                out[0] = np.tensordot(
                    self.levels[lit] / self.steps, self._each_led(channel)[lit], 1
                )
        photons = self._table.photons * self._exposure_ms
        (frame,) = camera.record(setup, clean, photons, self._random)
        frame += self._random.normal(0, READ_NOISE, frame.shape)
        take_time(self._table, began, self._exposure_ms / 1000)
        return np.asarray(frame.round().clip(0, self.full_scale), np.uint16)
