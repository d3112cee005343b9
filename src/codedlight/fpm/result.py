"""What an FPM result has beyond its pixels: its instrument as calibrated, and other foci."""

from dataclasses import replace
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm import dpc
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.setup import FpmSetup, Leds, Optics, Patterns
from codedlight.io.result import InMemory, Result

RECORD = "calibrated_setup"
"""The key of ``Result.details`` that holds the instrument as it was solved with."""


def record_of(setup: FpmSetup) -> dict[str, Any]:
    """The tables that calibration changes, with the content of any LED table."""
    whole = setup.record()
    record = {table: whole[table] for table in ("optics", "leds", "frames")}
    for key in ("positions_mm", "na"):
        if (table := getattr(setup.leds, key)) is not None:
            record["leds"][key] = table.tolist()
    if setup.patterns is not None and dpc.suits(setup):  # Calibration may have reordered them.
        array = setup.patterns.array
        record["patterns"] = whole["patterns"] | {
            "array": None if array is None else array.tolist()
        }
    return record


def solved_setup(result: Result, stated: FpmSetup) -> FpmSetup:
    """The setup that ``result`` was solved with: ``stated`` as corrected, for the frames in use."""
    setup, record = stated.first(result.settings.count), result.details.get(RECORD)
    if record is None:
        return setup
    for _, offset in result.details.get("set_offsets", ()):
        setup = setup.starting_with(offset)
    directions = None if "positions_mm" in record["leds"] else setup.leds.na
    leds = Leds(**{"na": directions} | record["leds"])
    frames = setup.frames.replace(**record["frames"])
    patterns = Patterns(**record["patterns"]) if "patterns" in record else setup.patterns
    optics = Optics(**record["optics"])
    return setup.replace(optics=optics, leds=leds, patterns=patterns, frames=frames)


class FpmResult(Result):
    """``Result`` describes each of these."""

    @property
    def _tables(self) -> dict[str, Any]:
        """The instrument as solved. From ``prepare``, release 0.1.0 stored only the stated one."""
        tables: dict[str, Any] = self.details.get(RECORD) or self.provenance["setup"]
        return tables

    @property
    def _optics(self) -> Optics:
        return Optics.model_construct(**self._tables["optics"])

    @property
    def corner_px(self) -> tuple[float, float]:
        assert self.pixel_um is not None
        stated = Optics.model_construct(**self.provenance["setup"]["optics"])
        (y, x), zoom = super().corner_px, round(stated.pixel_um / self.pixel_um)
        return y * zoom, x * zoom

    @property
    def depth_of_field_um(self) -> float | None:
        return self._optics.depth_of_field_um

    @property
    def pupil(self) -> Array:
        from codedlight.fpm.physics.pupil import pupil_phase, stated_terms

        optics, pupils = Optics(**self._tables["optics"]), []
        for channel, fit in enumerate(self.details["fit"]):
            terms = fit.get("pupil_terms") or stated_terms(optics, channel)
            phase = pupil_phase(optics, np.array(terms), channel)
            pupils.append(np.where(np.isnan(phase), 0, np.exp(1j * np.nan_to_num(phase))))
        return np.array(pupils if len(pupils) > 1 else pupils[0], np.complex64)

    @property
    def led_na(self) -> Array:
        try:
            setup = FpmSetup(optics=self._tables["optics"], leds=self._tables["leds"])
            found = [illumination_na(setup.channel(c).leds) for c in range(setup.channels)]
        except InputError:
            raise InputError(
                "release 0.1.0 did not store this result's LED table. Reconstruct it again."
            ) from None
        return np.array(found if len(found) > 1 else found[0])

    def refocus(self, distance_um: float) -> Result:
        return self._postprocessed(distance_um, self.settings.unwrap)

    def unwrap(self) -> Result:
        return self._postprocessed(0.0, unwrap=True)

    def _postprocessed(self, distance_um: float, unwrap: bool) -> Result:
        from codedlight.fpm.solvers.postprocessing import Postprocessing

        assert self.pixel_um is not None
        optics, sink = self._optics, InMemory(self.layout)
        for index in np.ndindex(self.layout.shape[:-2]):
            plane = np.asarray(self.image[index])
            wavelength_um = optics.wavelength_nm[index[-1] if self.layout.colours else 0] / 1000
            steps = Postprocessing(self.pixel_um, wavelength_um, optics.index, distance_um, unwrap)
            slow = (
                None
                if self.stored_phase is None
                else np.asarray(self.stored_phase[index]).__getitem__
            )
            for top, band, phase in steps.bands(plane.__getitem__, plane.shape, slow):
                sink.write(band, index, (top, 0), phase)
        interval = None if distance_um else self.interval
        settings = replace(
            self.settings,
            refocus_um=self.settings.refocus_um + distance_um,
            unwrap=unwrap,
            intervals=interval is not None,
        )
        provenance = self.provenance | {"options": settings.record()}
        return replace(
            self,
            image=sink.image,
            stored_phase=sink.phase,
            provenance=provenance,
            interval=interval,
        )
