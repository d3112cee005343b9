"""A large mosaic from the stitcher alone, for ``fpm_slides`` to time: ``SIDE OUT.ome.tif``."""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.fpm_fields import instrument
from benchmarks.fpm_simulator.stage import snake_um
from codedlight.core.microscope import Destination
from codedlight.core.progress import silent
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm.slides.engine import SlideEngine
from codedlight.io.ome.results import writing
from codedlight.io.result import provenance_of

FRAME_PX, ZOOM, PERIOD_PX = 512, 4, 2500


def main(side, out):
    random, setup = np.random.default_rng(0), instrument(11)
    corners = snake_um(side, side, 0.85 * FRAME_PX * ZOOM).round().astype(int)
    stated_um = corners * setup.optics.pixel_um / ZOOM + random.normal(0, 2, corners.shape)
    setup = setup.replace(axes={"positions_um": stated_um})
    grain = gaussian_filter(random.standard_normal((PERIOD_PX,) * 2, np.float32), 3, mode="wrap")
    texture = np.exp((2j - 1) * grain).astype(np.complex64)

    def solve(frames, destination, progress):
        """Every value of a field's frames is its number."""
        x, y = corners[frames[0, 0, 0], :, None] + np.arange(FRAME_PX * ZOOM)
        destination.image.write(texture[y % PERIOD_PX][:, x % PERIOD_PX])
        return Remarks(misfit=1.0)

    settings = Settings("bright-field", count=1, stitch=True)  # This method seeks no focus.
    engine = SlideEngine(setup, settings, None)
    engine.field_engine = lambda change_um: solve
    numbers = np.arange(side**2, dtype=np.uint8).reshape(-1, 1, 1, 1)
    data = np.broadcast_to(numbers, (side**2, 121, FRAME_PX, FRAME_PX))
    layout = setup.microscope.layout(setup, settings, data.shape)
    with writing(out, layout) as writer:
        remarks = engine(data, Destination(writer), silent)
        writer.provenance |= provenance_of(setup, settings, remarks)
    centres = np.array([field["centre_px"] for field in remarks.details["mosaic"]["fields"]])
    assert remarks.verdict == "fits"
    assert np.ptp(centres - corners, axis=0).max() < 0.5


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
