"""What lies under the virtual single-pixel microscope's objective.

It is a few layers, each a sum of parts (y, x). A part has one spectrum and one lifetime, so its
light is divided among the detector's channels and bins by one table of shares.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.hardware.config import Hardware
from codedlight.hardware.virtual import VirtualStage, drifted, users_specimen
from codedlight.singlepixel import specimens
from codedlight.singlepixel.acquisition.resolving import Split
from codedlight.singlepixel.sectioning import ThickSpecimen
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.specimens.living import NUCLEI, Culture, Event

LAYER_UM, OTHER_LAYERS = 6.0, 0.5
"""Above and below the cells in focus lie others, this far away and this bright. They keep still."""
PINHOLE_PITCH_PX = 4
"""The counter sees the section that a scan of pinholes so far apart would give."""

OTHER_LIFETIMES_NS = (2.5, 0.8)
"""Of the second and the third dye. A lifeless specimen has the second alone."""
RESPONSE_DELAY_NS, RESPONSE_WIDTH_NS = 1.0, 0.15
"""The instrument response, which is that of a photomultiplier: 0.35 ns wide at half its height."""


class Specimen:
    """The fluorescent volume, as it is after ``step`` steps of its motion."""

    shares: Array
    """How each part's light is divided, (parts, channels, bins)."""

    def __init__(
        self, setup: SinglePixelSetup, hardware: Hardware, split: Split, folder: Path
    ) -> None:
        self._setup, self._hardware, self._split, self._folder = setup, hardware, split, folder
        self.stage, self.step, self._field = VirtualStage(), 0, 0
        self._pinhole_blur = cache(self._thick(np.zeros((1, 1, 1))).pinhole_blur)
        self._draw()

    def _draw(self) -> None:
        table, shape = self._hardware.virtual, self._setup.image.shape
        seed, side = np.random.default_rng([table.seed, self._field]), min(shape)
        self._others: list[Array] = []
        if self._hardware.mode == "registration":
            self._still(np.ones(shape, np.float32))
        elif table.specimen == "beads":
            self._still(specimens.microspheres(1, shape, diameter_px=side * 36 / 128, seed=seed)[0])
        elif table.specimen not in (None, "nuclei", "living"):
            self._still(users_specimen(self._folder, str(table.specimen), self._field, shape))
        else:
            diameter_px = max(side * 28 / 128, 3)
            events: dict[int, Event] | None = None if table.events else {}
            self._living(
                [Culture(shape, diameter_px, seed, table.speed_px, events) for _ in range(3)]
            )

    def _still(self, image: Array) -> None:
        speed_px = self._hardware.virtual.speed_px
        self._set(lambda step: drifted(image, step * speed_px).clip(min=0)[None])
        self.shares = self._shares([1], OTHER_LIFETIMES_NS[:1])

    def _living(self, cultures: list[Culture]) -> None:
        """Parts that the counter cannot tell apart are drawn as one."""
        middle, joint = cultures[0], self._split.axes.joint
        cells = np.eye(middle.count) if "h" in joint else np.ones((1, middle.count))
        weights, dyes = cells[..., None] * NUCLEI, [0] * len(cells)
        lifetimes_ns = middle.lifetimes_ns[: len(cells)]
        if "c" in joint:
            others = np.eye(3)[1:, None].repeat(middle.count, axis=1)
            weights, dyes = np.concatenate([weights, others]), [*dyes, 1, 2]
            lifetimes_ns = np.append(lifetimes_ns, OTHER_LIFETIMES_NS)
        self._set(lambda step: middle.image(step, weights))
        self._others = [OTHER_LAYERS * other.image(0, weights) for other in cultures[1:]]
        self.shares = self._shares(dyes, lifetimes_ns)

    def _set(self, middle: Callable[[int], Array]) -> None:
        self._middle, self.parts = lru_cache(1)(middle), lru_cache(1)(self._parts)

    def _shares(self, dyes: list[int], lifetimes_ns: Array | tuple[float, ...]) -> Array:
        wavelengths_nm = self._split.axes.wavelengths_nm
        spectra = specimens.dye_spectra(wavelengths_nm) if wavelengths_nm else np.ones((3, 1))
        if spectra[dyes].max() < 1e-3:
            raise InputError(
                "the virtual specimen's dyes give no light at these [axes] wavelengths_nm. Give "
                "some between 450 and 650."
            )
        return np.asarray(spectra[dyes, :, None] * self.arrivals(np.array(lifetimes_ns)).T[:, None])

    def arrivals(self, lifetimes_ns: Array) -> Array:
        """The share of each lifetime's photons in each of the counter's bins, (bins, lifetimes)."""
        axes = self._split.axes
        if axes.bin_ns is None:
            return np.ones((1, len(lifetimes_ns)))
        return specimens.decays(
            lifetimes_ns,
            self._split.bins,
            axes.bin_ns,
            period_ns=axes.period_ns,
            delay_ns=RESPONSE_DELAY_NS,
            width_ns=RESPONSE_WIDTH_NS,
        )

    def move(self, number: int, time_s: float) -> None:
        """Take a step, or go to a new field where training pairs are being collected."""
        if self._hardware.mode != "pairs":
            self.step = number
        elif number != self._field:
            self._field = number
            self._draw()

    def _layers(self, step: int) -> list[Array]:
        """From the lowest, each (parts, y, x)."""
        return [*self._others[:1], self._middle(step), *self._others[1:]]

    def _thick(self, volume: Array) -> ThickSpecimen:
        return ThickSpecimen(
            volume, pixel_um=self._setup.image.pixel_um or 0.65, z_step_um=LAYER_UM
        )

    def seen(self, pictures: Array) -> Array:
        """The light that returns through each of (pictures, y, x), summed."""
        volume = np.sum(self._layers(self.step), axis=1)
        focus = len(volume) // 2 + self.stage.z_um / LAYER_UM
        return np.asarray(self._thick(volume).frames(pictures, focus).sum(axis=0))

    def _parts(self, z_um: float, step: int) -> Array:
        """The confocal image of each part at one depth, (parts, y, x)."""
        layers, shape = self._layers(step), self._setup.image.shape
        pitch_px = PINHOLE_PITCH_PX if min(shape) >= PINHOLE_PITCH_PX else 1
        total = np.zeros_like(layers[0])
        for z, layer in enumerate(layers):
            away = z - len(layers) // 2 - z_um / LAYER_UM
            down, across = (self._pinhole_blur(away, side, pitch_px) for side in shape)
            total += down @ layer @ across.T
        return total

    def section(self, z_um: float, step: int = 0) -> Array:
        """The confocal image (y, x) of all the light that the counter takes."""
        shares = self.shares.sum(axis=(1, 2), dtype=np.float32)
        return np.tensordot(shares, self.parts(z_um, step), 1)
