"""RGB images: their white, their fringes, and the captures that they are made from."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import codedlight
from codedlight import InputError
from codedlight.core.layout import Layout
from codedlight.core.microscope import Destination
from codedlight.core.progress import silent
from codedlight.core.remarks import Remarks, with_frame_verdicts
from codedlight.core.settings import Settings
from codedlight.fpm.physics.camera import correct_frames
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.rgb import engine
from codedlight.fpm.rgb.white import find_white
from codedlight.io.result import InMemory

WAVELENGTHS_NM = (630, 530, 470)
STAIN = np.array([0.3, 0.9, 0.5])[:, None, None]
"""The absorbance in red, green and blue."""
LAMP = np.array([2.0, 1.0, 5.0])[:, None, None]


def density(shape, covered, seed=0, grain=5):
    """Mottled islands of stain that cover this share of the glass."""
    coarse, fine = np.random.default_rng(seed).normal(size=(2, *shape))
    coarse, fine = gaussian_filter(coarse, grain), gaussian_filter(fine, 1.5)
    islands = coarse >= np.quantile(coarse, 1 - covered)
    return gaussian_filter(islands * (1 + 0.25 * fine / fine.std()).clip(min=0.1), 1)


def uneven_light(shape):
    """Each colour falls from a centre of its own, by about 40% to the farthest corner."""
    y, x = np.meshgrid(*(np.linspace(-n, n, n) / max(shape) for n in shape), indexing="ij")
    centres = (0, 0.3), (0.2, 0), (-0.3, -0.3)
    return LAMP / np.stack([1 + 0.1 * ((y - a) ** 2 + (x - b) ** 2) for a, b in centres]) ** 2


def noisy(light):
    return light * np.random.default_rng(1).normal(1, 0.02, light.shape)


def whole(white):
    return white.intensity(*map(np.arange, white.shape))


@pytest.mark.parametrize("covered", [0, 0.7])
def test_white_follows_light_that_is_uneven_in_its_own_way_in_each_colour(covered):
    light = uneven_light((300, 400))
    white = find_white(noisy(light * np.exp(-STAIN * density((300, 400), covered))))
    assert np.quantile(abs(whole(white) / light - 1), 0.99) < 0.025


def test_a_corner_of_glass_whitens_a_whole_section_and_its_pale_side_is_not_bleached():
    stain = density((300, 400), 1) * np.linspace(0.4, 1.2, 400)
    stain[:40, -40:] = 0
    white = find_white(noisy(LAMP * np.exp(-STAIN * stain)))
    np.testing.assert_allclose(whole(white) / LAMP, 1, atol=0.01)
    assert white.glass_share == pytest.approx(40 * 40 / stain.size, rel=0.2)


def pictured(intensity, wavelengths_nm=WAVELENGTHS_NM, remarks=None):
    """What becomes of an engine's images (..., colours, y, x), written in tiles, last first."""
    setup = codedlight.FpmSetup(optics=optics(wavelengths_nm), leds=LEDS)
    axes, names = ("t", "c")[4 - intensity.ndim :], tuple(f"{nm} nm" for nm in wavelengths_nm)
    solved, settings = Layout(intensity.shape, axes, True, colours=names), Settings(rgb=True)

    def inner(data, destination, progress):
        for left in range(0, data.shape[-1], 70)[::-1]:
            destination.image.write(1j * np.sqrt(data[..., left : left + 70]), (), (0, left))
        return remarks or Remarks()

    sink = InMemory(engine.rgb_layout(setup, settings, solved))
    run = engine.RgbEngine(setup, settings, inner, lambda *_: solved)
    return sink.image, run(intensity, Destination(sink), silent)


def test_levels_are_linear_in_the_light_and_one_white_serves_a_series_in_any_order_of_colours():
    passed = np.exp(-STAIN * np.stack([density((96, 160), share) for share in (0.3, 1)])[:, None])
    verdicts = np.array([["fits"] * 3, ["doubtful", "fits", "fits"]])
    doubted = with_frame_verdicts(Remarks(misfit=1), verdicts, "tc")
    image, remarks = pictured((LAMP * passed)[:, [2, 0, 1]], (470, 630, 530), doubted)
    np.testing.assert_allclose(image, 255 * passed, atol=1.1)
    assert remarks.frame_verdicts((2, 3))[1].tolist() == ["fits", "fits", "doubtful"]
    assert remarks.details["rgb"]["white"] == pytest.approx(LAMP.ravel(), rel=0.005)
    assert "stood as 0.40 : 0.20 : 1.00" in remarks.notes[0]


def test_a_field_with_no_glass_a_dark_one_and_false_colours_are_said():
    mottled = gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 6)
    _, remarks = pictured(noisy(np.exp(-STAIN * (1 + 0.25 * mottled / mottled.std()))))
    assert remarks.notes[0].startswith("No clear glass")
    image, remarks = pictured(np.zeros((3, 4, 9)), (850, 630, 530))
    assert not image.any()
    assert "False colour: red, green and blue show 850 nm, 630 nm, 530 nm." in remarks.notes


def test_a_shift_and_a_magnification_between_colours_are_removed_block_by_block(monkeypatch):
    monkeypatch.setattr(engine, "BLOCK_SHAPE", (50, 100))
    spots = np.random.default_rng(0).uniform(-1, 1, (150, 2)) * (128, 192)

    def passed(shifts, sizes):
        """Each colour is drawn afresh, so nothing here is resampled."""
        colours = []
        for shift, size in zip(shifts, sizes, strict=True):
            down, across = (
                np.exp(-(((np.arange(n) - (n - 1) / 2 - at[:, None]) / (3 * size)) ** 2))
                for n, at in zip((256, 384), (spots * size + shift).T, strict=True)
            )
            colours.append(down.T @ across)
        return np.exp(-STAIN * colours)

    fringed, true = passed([(1.5, -2), 0, 0], [1, 1, 1.01]), passed([0] * 3, [1] * 3)
    image, remarks = pictured(LAMP * fringed)
    assert 255 * abs(fringed - true).max() > 40
    assert abs(image - 255 * true)[:, 3:-3, 3:-3].max() < 5
    assert remarks.details["rgb"]["fringe_px"] < 0.15


LEDS = {"layout": "grid", "shape": (5, 5), "pitch_mm": 5, "distance_mm": 90}


def optics(wavelength_nm, **keys):
    lens = {"numerical_aperture": 0.1, "magnification": 4, "camera_pixel_um": 6.5}
    return lens | {"wavelength_nm": wavelength_nm} | keys


@pytest.fixture(scope="module")
def scans(bench, tmp_path_factory):
    """A folder for each colour, each with its own focus and light, and what the specimen passes."""
    folder, folders, passed = tmp_path_factory.mktemp("colours"), [], []
    for name, nm, stain, focus_um in zip("rgb", WAVELENGTHS_NM, STAIN, (-15, 0, 10), strict=True):
        frames, truth = bench.record(
            (40, 40),
            bench.spots_mm(5),
            specimen=lambda shape, stain=stain: np.exp(-stain * density(shape, 0.4, grain=9) / 2),
            wavelength_nm=nm,
            defocus_um=focus_um,
            photons=(nm - 400) * 100,
        )
        leds = LEDS | {"wavefront_curvature": 0}
        setup = codedlight.FpmSetup(optics=optics(nm, defocus_um=focus_um), leds=leds)
        folders.append(folder / f"smear_{name}")
        codedlight.save_capture(codedlight.Capture(setup, frames), folders[-1])
        passed.append(truth**2)
    return folders, np.array(passed)


def error_of(image, passed):
    """In levels, as a root mean square."""
    truth = [
        Image.fromarray(255 * plane).resize(image.shape[:0:-1]) for plane in passed.astype("f4")
    ]
    return np.sqrt(np.mean((np.asarray(image) - np.array(truth))[:, 4:-4, 4:-4] ** 2))


def test_three_folders_in_any_order_become_one_rgb_file_with_preview_and_report(
    scans, cli, tmp_path
):
    (red, green, blue), passed = scans
    options = "--rgb", "--no-calibrate", "--quality", "fast", "--report", tmp_path / "r.html"
    ran = cli("reconstruct", blue, red, green, "-o", tmp_path, *options)
    assert ran.code == 0, ran.err
    assert "White is the blank glass" in ran.out
    result = codedlight.open_result(tmp_path / "smear.ome.tif")
    assert (result.axes, result.image.dtype) == (("c", "y", "x"), np.uint8)
    assert error_of(result.image, passed) < 8
    with tifffile.TiffFile(tmp_path / "smear.ome.tif") as tiff:
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.RGB
    with Image.open(tmp_path / "smear.preview.png") as preview:
        shown = np.asarray(preview)[22:-6, 6:-6]
    np.testing.assert_allclose(shown.mean((0, 1)), np.mean(result.image, (1, 2)), atol=0.01)
    assert "Whole field: colour" in (tmp_path / "r.html").read_text("utf-8")
    assert "uint8" in result._repr_html_()
    np.testing.assert_allclose(255 * result.amplitude**2, result.image, atol=1e-3)
    for needs_phase in (lambda: result.phase, result.unwrap, lambda: result.refocus(5)):
        with pytest.raises(InputError, match="Reconstruct again"):
            needs_phase()
    result.save(tmp_path / "copy.ome.zarr")
    copy = codedlight.open_result(tmp_path / "copy.ome.zarr")
    np.testing.assert_array_equal(copy.image, result.image, strict=True)


def test_a_bayer_cameras_three_scans_give_the_same_picture(scans):
    folders, passed = scans
    captures = [
        codedlight.Capture(own.setup.replace(frames={"bayer": "GRBG"}), own.data)
        for own in map(codedlight.load, folders)
    ]
    result = codedlight.reconstruct(captures, rgb=True, calibrate=False, quality="fast")
    assert error_of(result.image, passed) < 12


def test_joined_colours_keep_their_own_leds_exposures_darks_and_flats(tmp_path):
    frames = np.random.default_rng(0).uniform(50, 60, (3, 25, 8, 8)).astype(np.float32)
    times = np.linspace(1, 3, 25)
    tables = [
        {"dark": 4.0, "flat_array": frames[0, 0], "exposures_ms": times.tolist()},
        {"dark_array": frames[1, 1] / 9, "flat_array": frames[1, 0], "exposures_ms": 7},
        {"flat_array": frames[2, 0]},
    ]
    setups = [
        codedlight.FpmSetup(optics=optics(nm), leds=LEDS | {"offset_mm": (nm / 500, 0)}, frames=own)
        for nm, own in zip(WAVELENGTHS_NM, tables, strict=True)
    ]
    joined = codedlight.load([*map(codedlight.Capture, setups, frames)][::-1])
    codedlight.save_capture(joined, tmp_path / "joined")
    both, window = codedlight.load(tmp_path / "joined"), Window(0, 0, 8, 8)
    np.testing.assert_allclose(both.setup.leds.brightness, [times, [1] * 25, [1] * 25])
    for c, own in enumerate(setups):
        directions = illumination_na(both.setup.channel(c).leds)
        np.testing.assert_allclose(directions, illumination_na(own.leds), atol=1e-5)
        np.testing.assert_allclose(
            correct_frames(both.setup, both.data[c], window, c).intensity,
            correct_frames(own, frames[c].copy(), window).intensity,
            rtol=1e-5,
        )


@pytest.mark.parametrize(
    ("lenses", "options", "message"),
    [
        ([optics(530)], {}, "needs three different colours, and this has 530 nm"),
        ([optics(630), optics(470)], {}, "this has 630, 470 nm"),
        ([optics(nm) for nm in (*WAVELENGTHS_NM, 590)], {}, "needs three"),
        ([optics(nm) for nm in (630, 530, 530)], {}, "at 530 nm, and so is"),
        ([optics(630), optics(530), optics(470, magnification=5)], {}, "in .optics. magnification"),
        (list(map(optics, WAVELENGTHS_NM)), {"unwrap": True}, "no phase to unwrap"),
        (list(map(optics, WAVELENGTHS_NM)), {"method": "dark-field"}, "dark field has none"),
        ([], {}, "Give one for each colour"),
    ],
)
def test_what_cannot_be_rgb_is_refused_before_any_work(tmp_path, lenses, options, message):
    setups = [codedlight.FpmSetup(optics=lens, leds=LEDS) for lens in lenses]
    captures, stages = [codedlight.Capture(own, np.ones((25, 32, 32))) for own in setups], []
    with pytest.raises(InputError, match=message):
        codedlight.reconstruct(
            captures,
            rgb=True,
            out=tmp_path / "r.ome.tif",
            progress=lambda *step: stages.append(step),
            **options,
        )
    assert not stages
    assert not any(tmp_path.iterdir())


def test_phase_contrast_has_no_tiles_and_still_gets_registered_colours_and_a_report(tmp_path):
    discs = {"family": "half-discs", "angles_deg": [90, 270, 0, 180]}
    setup = codedlight.FpmSetup(optics=optics(WAVELENGTHS_NM), patterns=discs)
    specimen = np.exp(-STAIN * density((128, 128), 0.3) / 4).astype(np.complex64)
    frames = np.array(codedlight.simulate(setup, specimen, photons=1e5).data)
    frames[0] = np.roll(frames[0], 2, axis=-1)
    capture, page = codedlight.Capture(setup, frames), tmp_path / "r.html"
    result = codedlight.reconstruct(capture, rgb=True, calibrate=False, report=page)
    red, green, _ = result.image[:, 8:-8, 8:-8].reshape(3, -1)
    assert np.corrcoef(red, green)[0, 1] > 0.98
    assert "Laid red on green" in page.read_text("utf-8")
