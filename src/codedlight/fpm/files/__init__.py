"""An FPM capture's files: frames, LED tables, darks and flats, in whatever form they were saved."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.fpm.files import leds, third_party
from codedlight.fpm.files.aperture import estimate_aperture
from codedlight.fpm.files.dark_flat import read_dark_or_flat
from codedlight.fpm.files.frames import READ_AS_COLOURS, open_frames, scans_of
from codedlight.fpm.files.names.implied import completed, lacks_lighting
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.frames import band_of
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Finite, Stacked, Unflattened, polar, squeeze, take
from codedlight.io.captures import CaptureFiles, SmallFile
from codedlight.io.description import Description
from codedlight.io.formats import containers, folders
from codedlight.io.formats.kinds import HDF5_SUFFIXES
from codedlight.io.formats.stacks import Expected, planes_last
from codedlight.io.images import open_truth, read_specimens

if TYPE_CHECKING:
    from codedlight.io.survey import Item, Survey


class FpmFiles(CaptureFiles[FpmSetup]):
    data_table, data_name = "frames", "frames.tif"

    def read_setup(self, description: Description) -> FpmSetup:
        keys = dict(description.keys)
        if lacks_lighting(keys) and (scans := scans_of(description)):
            keys = completed(keys, scans[0])
        # These keys only steer the reading, and the setup does not keep them.
        variables = {}
        for table in ("leds", "patterns"):
            if isinstance(description.table(table).get("variable"), str):
                keys[table] = dict(keys[table])
                variables[table] = keys[table].pop("variable")
        for key in ("dark", "flat"):  # Nor a list of files, one for each colour.
            names = description.table("frames").get(key)
            if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
                keys["frames"] = keys["frames"] | {key: None}
        if path := description.named("leds"):
            keys["leds"] = keys["leds"] | leds.read_leds(path, variables.get("leds"))
        unread = "patterns" if description.named("patterns") and "leds" in keys else None
        unpatterned = FpmSetup(**{key: value for key, value in keys.items() if key != unread})
        frame_count = unpatterned.frame_count
        if path := description.named("patterns"):
            counts = (unpatterned.leds.count, unpatterned.leds.total)
            weights = leds.read_led_patterns(path, variables.get("patterns"), counts)
            keys["patterns"] = keys["patterns"] | {"array": weights}
            with blaming(path):
                frame_count = FpmSetup(**keys).frame_count
        for key in ("dark", "flat"):
            if paths := description.listed("frames", key):
                image = read_dark_or_flat(key, paths, unpatterned, frame_count)
                keys["frames"] = keys["frames"] | {f"{key}_array": image}
        with blaming(path):
            setup = FpmSetup(**keys)
        if setup.frames.bayer_colour and not setup.frames.bayer:
            raise InputError("[frames] bayer_colour needs bayer. Add that, or leave both out.")
        return setup

    def read_data(self, description: Description, setup: FpmSetup) -> tuple[FpmSetup, LazyArray]:
        setup, data, notes = open_frames(description, setup)
        description.notes += notes
        if any(note.startswith(READ_AS_COLOURS) for note in notes):
            # Three dark or flat images beside such frames are its colours too.
            own = [band_of(wavelength) for wavelength in setup.optics.wavelength_nm]
            setup = setup.with_references(lambda a: a[own, None] if a.shape[:-2] == (3,) else a)
        if description.unfinished:
            # The first scan itself may have been cut short.
            scanned = setup.channels > 1 and not setup.frames.bayer
            if scanned and data.shape[-4] < setup.channels:
                setup = setup.channel(0).with_references(lambda a: a[:1] if a.ndim == 4 else a)
                data = take(data, -4, 0)
            if data.shape[-3] < setup.frame_count:
                setup = setup.select(range(data.shape[-3]))
            leading = setup.leading_shape(data.shape)
            names = setup.axes.named(len(leading))
            if (positions := setup.axes.positions_um) and "p" in names:  # And so may the grid.
                kept = positions[: leading[names.index("p")]]
                setup = setup.replace(axes=setup.axes.replace(positions_um=kept))
        return setup, data

    def read_truth(
        self, path: Path, description: Description, setup: FpmSetup, leading: tuple[int, ...]
    ) -> LazyArray:
        """Saved as complex numbers, or as amplitude and phase planes before (y, x)."""
        leading += (setup.channels,) if setup.channels > 1 else ()
        expected = Expected(description.table("truth").get("variable"), (2, 4))
        truth = planes_last(open_truth(path, expected, description.notes), path, (2, *leading))
        truth = squeeze(truth, len(leading) + 3, protected=2)
        if truth.dtype.kind == "c" and truth.shape[:-2] == leading:
            return truth
        if leading and truth.shape[:-2] == (*leading[:-1], 2 * leading[-1]):
            truth = _paired(truth, leading)
        if truth.shape[:-2] != (*leading, 2):
            raise InputError(
                f"this is shaped {truth.shape}, but an FPM truth needs amplitude and phase, "
                f"{(*leading, 2)} images. Save both, or one complex array.",
                path,
            )
        truth = Finite(truth, path)
        return polar(take(truth, -3, 0), take(truth, -3, 1))

    def read_specimens(self, path: Path, setup: FpmSetup) -> Array:
        return read_specimens(path, colour=setup.channels > 1, polar=setup.channels == 1)

    def small_files(self, setup: FpmSetup) -> list[SmallFile]:
        table, header = None if setup.leds.virtual else setup.leds.na, "na_x,na_y"
        if table is None and (table := setup.leds.positions_mm) is not None:
            header = ",".join(["x_mm", "y_mm", "z_mm"][: table.shape[1]])
        weights = setup.patterns.array if setup.patterns else None
        return [
            SmallFile("leds", "file", "leds.csv", table, header + "\n"),
            SmallFile("patterns", "file", "patterns.csv", weights),
            SmallFile("frames", "dark", "dark.tif", setup.frames.dark_array),
            SmallFile("frames", "flat", "flat.tif", setup.frames.flat_array),
        ]

    def describe(self, path: Path) -> Description | None:
        if path.is_dir():
            stores = [f for f in folders.listing(path) if f.suffix.lower() in HDF5_SUFFIXES]
            if len(stores) != 1 or "ptychogram" not in containers.variables(stores[0]):
                return None
            path = stores[0]
        keys = third_party.setup_keys(path)
        if keys is None:
            return None
        self.complete_optics(description := Description(path, keys))
        return description

    def complete_optics(self, description: Description) -> None:
        """Find the aperture that a PtyLab file may omit. Anything else needs a setup file."""
        optics, path = description.table("optics"), description.source
        needed = ("wavelength_nm", "magnification", "camera_pixel_um")
        if lacking := [key for key in needed if key not in optics]:
            raise InputError(
                f"this file does not give {', '.join(lacking)}. Run 'codedlight init' on its "
                "folder, and fill in the setup.toml.",
                path,
            )
        if "numerical_aperture" not in optics:
            optics["numerical_aperture"] = 0.1  # Any value lets the LEDs be worked out.
            setup = self.load_setup(description)
            with blaming(path):
                _, stack, _ = open_frames(description, setup)
                optics["numerical_aperture"] = aperture = estimate_aperture(
                    stack[(0,) * (stack.ndim - 3)] if stack.ndim > 3 else stack,
                    np.asarray(illumination_na(setup.leds)),
                    setup.optics.pixel_um,
                    setup.optics.wavelength_nm[0] / 1000,
                )
            note = f"The file gives no NA. {aperture:g} was found from the frames."
            description.notes.append(note)

    def survey_file(self, path: Path) -> "Survey | None":
        from codedlight.fpm.files.survey import survey_file

        return survey_file(path)

    def survey(self, folder: Path, items: "list[Item]") -> "Survey | None":
        from codedlight.fpm.files.survey import survey

        return survey(folder, items)


def _paired(truth: LazyArray, leading: tuple[int, ...]) -> LazyArray:
    """Channels that run amplitude, phase, amplitude, ... with the pairs on an axis of their own."""
    if truth.ndim == 3:
        return Unflattened(truth, (*leading, 2))
    return Stacked([_paired(take(truth, 0, at), leading[1:]) for at in range(len(truth))])
