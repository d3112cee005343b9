"""RGB images: fringes and white on a real smear, and the cost of a large picture and pyramid."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, sobel

import codedlight
from benchmarks.timing import SHARED, table, timed
from codedlight.core.layout import Layout
from codedlight.core.microscope import Destination
from codedlight.core.progress import silent
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm.rgb.engine import RgbEngine, rgb_layout
from codedlight.fpm.rgb.white import find_white
from codedlight.io.ome.results import staged_result, writing

SIDE_PX, BAND_ROWS, WINDOW_PX = 8192, 256, 64


def fringes_px(intensity):
    """How far red and blue lie from green in each window, by Lucas and Kanade's least squares.

    It shares nothing with the cross-correlation that registers the colours.
    """
    planes = gaussian_filter(np.log(np.clip(intensity, 1e-3 * intensity.max(), None)), (0, 1, 1))
    green, found = planes[1], []
    columns = [green, np.ones_like(green), green**2, sobel(green, 0) / 8, sobel(green, 1) / 8]
    for colour, *corner in np.ndindex(2, *(side // WINDOW_PX for side in green.shape)):
        window = tuple(slice(at * WINDOW_PX, (at + 1) * WINDOW_PX) for at in corner)
        design = np.column_stack([column[window].ravel() for column in columns])
        own = planes[2 * colour][window].ravel()
        fit = np.linalg.lstsq(design, own)[0]
        gain = np.linalg.lstsq(design[:, :2], own)[0][0]
        found.append(np.hypot(*fit[3:]) / gain)
    return np.array(found)


def smear():
    """Prints its figures, and returns its setup and complex image."""
    folders = [SHARED / "captures" / f"fpm_blood_{name}" for name in ("red", "green", "blue")]
    calibration, calibrating_s = timed(lambda: codedlight.calibrate(folders), 1)
    options = {"calibration": calibration.setup}
    solved = codedlight.reconstruct(folders, **options)
    picture, solving_s = timed(lambda: codedlight.reconstruct(folders, rgb=True, **options), 1)
    print(
        f"The three real `fpm_blood` captures take {calibrating_s:.0f} s to calibrate, and "
        f"{solving_s:.0f} s to solve as RGB, on one thread. Fringes are the shifts of red and blue "
        f"from green in windows of {WINDOW_PX} pixels, by least squares on the gradient, which "
        f"the product does not use. A pixel is {picture.pixel_um:.2f} µm.\n"
    )
    images = {"Without `--rgb`": solved.amplitude**2, "`--rgb`": picture.image.astype(float)}
    shifts = {name: fringes_px(image) for name, image in images.items()}
    rows = [[name, f"{np.median(own):.2f}", f"{own.max():.2f}"] for name, own in shifts.items()]
    table(["Image", "Median fringe, pixels", "Largest"], rows)
    return calibration.setup, solved


def shading(intensity):
    print(
        "The same smear under simulated light, which falls from a different centre in each colour. "
        "The error is that of the white found, against the light times the white found without it."
        "\n"
    )
    pixels = [np.arange(side) for side in intensity.shape[1:]]
    y, x = np.meshgrid(*(np.linspace(-1, 1, len(along)) for along in pixels), indexing="ij")
    squares = np.stack([(y - a) ** 2 + (x - b) ** 2 for a, b in ((0, 0.3), (0.2, 0), (-0.3, -0.3))])
    even, rows = find_white(intensity).intensity(*pixels), []
    for strength in (0.02, 0.05, 0.2):
        light = 1 / (1 + strength * squares) ** 2
        error = abs(find_white(intensity * light).intensity(*pixels) / (even * light) - 1)
        rows.append([f"{1 - light.min():.0%}", f"{np.median(error):.1%}", f"{error.max():.1%}"])
    table(["Light lost in the darkest corner", "Median error", "Largest"], rows)


def large(setup, solved):
    print(
        f"The smear's complex image, repeated to {SIDE_PX:,}² pixels and streamed to a file with "
        "no solving. RGB includes finding the white and measuring fringes. Memory is the most that "
        "Python and NumPy hold, in a second run.\n"
    )
    band = np.tile(solved.image[:, :BAND_ROWS], SIDE_PX // solved.image.shape[-1])
    sides, settings = (SIDE_PX, SIDE_PX), Settings(rgb=True)
    three = Layout((3, *sides), ("c",), True, solved.pixel_um, colours=solved.layout.colours)

    def bands(data, destination, progress):
        for top in range(0, SIDE_PX, BAND_ROWS):
            destination.image.write(data, (), (top, 0))
        return Remarks()

    to_rgb = RgbEngine(setup, settings, bands, lambda *_: three)
    jobs = {
        "Amplitude and phase": (Layout(sides, (), True, solved.pixel_um), bands, band[1]),
        "RGB": (rgb_layout(setup, settings, three), to_rgb, band),
    }

    def measured(layout, engine, data, suffix):
        with tempfile.TemporaryDirectory() as folder:
            start, path = time.perf_counter(), Path(folder) / f"a{suffix}"
            with staged_result(path) as scratch, writing(scratch, layout) as writer:
                engine(data, Destination(writer, resume_folder=path), silent)
            files = (file for file in Path(folder).rglob("*") if file.is_file())
            return time.perf_counter() - start, sum(file.stat().st_size for file in files)

    rows = []
    for name, job in jobs.items():
        for suffix in (".ome.tif", ".ome.zarr"):
            seconds, size = measured(*job, suffix)
            tracemalloc.start()
            measured(*job, suffix)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows.append([name, suffix, f"{seconds:.1f}", f"{peak / 1e6:.0f}", f"{size / 1e6:.0f}"])
    table(["Pyramid", "Form", "Seconds", "Memory, MB", "File, MB"], rows)


def main():
    import torch

    torch.set_num_threads(1)
    print("## FPM: colour and pyramids\n")
    setup, solved = smear()
    shading(solved.amplitude**2)
    large(setup, solved)


if __name__ == "__main__":
    main()
