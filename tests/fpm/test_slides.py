"""Mosaics, from frames of the benchmarks' simulator, whose stage goes astray."""

import numpy as np
import pytest
import tifffile

import codedlight
from benchmarks.fpm_scores import less_plane
from benchmarks.fpm_simulator import optics, rig, stage
from codedlight import InputError
from codedlight.core.microscope import Destination
from codedlight.core.progress import silent
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.slides.engine import SlideEngine
from codedlight.fpm.slides.store import FieldStore
from codedlight.fpm.specimens import cells
from codedlight.io.formats.positions import stated_positions_um
from codedlight.io.result import InMemory, companion_layout

PIXEL_UM, ZOOM, FRAME = 6.5 / 4, 2, (48, 56)
STEP_UM = 0.7 * PIXEL_UM * np.array(FRAME[::-1])
QUICKLY = {"stitch": True, "quality": "fast", "calibrate": False}


@pytest.fixture(scope="module")
def slide():
    return optics.Slide(cells((440, 440), PIXEL_UM / ZOOM, seed=3), ZOOM, 0)


def recorded(slide, true_um, led_na=None, weights=None, **keys):
    led_na = rig.directions(rig.grid_mm(5, 5), 75) if led_na is None else led_na
    weights = np.eye(len(led_na)) if weights is None else weights
    whole = rig.Rig(optics.Optics(0.52, 0.1, PIXEL_UM), led_na, weights)
    return stage.record(whole, slide, FRAME, np.array(true_um, float), 0, **keys)


def placed(bench, positions_um, names=("p",), **tables):
    axes = {"names": names, "positions_um": positions_um}
    return bench.setup(leds={"shape": (5, 5), "distance_mm": 75}, axes=axes, **tables)


def errors_um(result, true_um):
    centres = np.array([field["centre_px"] for field in result.details["mosaic"]["fields"]])
    errors = centres * result.pixel_um - true_um
    return errors - errors.mean(axis=0)


@pytest.fixture(scope="module")
def pair(bench, slide):
    """Two fields with their true positions. The second is stated 4 µm off, and out of focus."""
    true_um = stage.snake_um(2, 1, STEP_UM)
    frames = recorded(slide, true_um, defocus_um=[0, 90], lamps=[1, 0.7])
    stated_um = true_um + np.array([[0, 0], [2.4, -3.2]]) + (52_000, -31_000)
    return codedlight.Capture(placed(bench, stated_um), frames), true_um


def test_a_misplaced_dimmer_defocused_field_joins_without_a_seam(pair, slide, cli, tmp_path):
    capture, true_um = pair
    codedlight.save_capture(capture, tmp_path / "slide")
    out, page = tmp_path / "a.ome.tif", tmp_path / "a.html"
    options = "--stitch", "--quality", "fast", "--no-calibrate", "--report", page
    run = cli("reconstruct", tmp_path / "slide", "-o", out, *options)
    assert (run.code, run.err) == (0, "")
    result = codedlight.open_result(out)
    assert result.axes == ("y", "x")
    assert result.image.shape == pytest.approx((ZOOM * 48, ZOOM * 56 * 1.7), abs=1.5)
    assert abs(errors_um(result, true_um)).max() < 0.15
    found = score(np.asarray(result.image), stage.piece(slide, np.zeros(2), result.image.shape))
    assert found.psnr_db > 31
    assert found.phase_rmse_rad < 0.09
    first, second = result.details["mosaic"]["fields"]
    assert second["defocus_um"] - first["defocus_um"] == pytest.approx(90, abs=4)
    assert first["gain"] / second["gain"] == pytest.approx(0.7, abs=0.03)
    assert "Moved the fields by up to" in run.out
    assert "Fields and overlaps" in page.read_text("utf-8")
    assert not list(tmp_path.glob("*.partial"))


def test_a_swapped_stage_is_found_beside_a_blank_first_field(bench, slide, monkeypatch):
    told_um = stage.snake_um(2, 2, STEP_UM[::-1])
    true_um = stage.Stage(((0, -1), (1, 0)), turn_deg=1.5)(told_um, np.random.default_rng(0))
    specimen = slide.transmission.copy()
    specimen[:220, 220:] = 1
    frames = recorded(optics.Slide(specimen, ZOOM, 0), true_um)
    capture, seen = codedlight.Capture(placed(bench, told_um), frames), []

    def calibrate(one, settings, progress):
        seen.append(np.asarray(one.data))
        return codedlight.core.microscope.Calibration(one.setup, Remarks(), "")

    monkeypatch.setattr("codedlight.fpm.slides.focus.calibrate", calibrate)
    result = codedlight.reconstruct(capture, stitch=True, quality="fast")
    assert len(seen) == 1
    assert not np.array_equal(seen[0], frames[0])
    assert result.verdict == "fits"
    assert result.details["stage"]["axes"] == [[0, -1], [1, 0]]
    assert "its x runs along the image's +y, and its y along −x" in " ".join(result.notes)
    assert abs(errors_um(result, true_um)).max() < 0.3


def test_fields_that_show_different_things_are_doubted(pair, slide):
    capture, true_um = pair
    elsewhere = recorded(slide, true_um[1:] + np.array([0, 60]))
    frames = np.concatenate([capture.data[:1], elsewhere])
    result = codedlight.prepare(capture.setup, stitch=True, quality="fast")(frames)
    assert "Fields 1 and 2 show different things" in result.doubts[0]


def test_a_stopped_run_solves_only_the_fields_that_are_missing_or_changed(pair, tmp_path):
    capture, out = pair[0], tmp_path / "a.ome.zarr"

    def stop(stage, done, total):
        if stage == "stitching":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        codedlight.reconstruct(capture, out=out, progress=stop, **QUICKLY)
    assert not out.exists()
    frames = capture.data.copy()
    frames[1, 0, 0, 0] += 1
    changed = codedlight.Capture(capture.setup, frames)
    resumed = codedlight.reconstruct(changed, out=out, **QUICKLY)
    assert "Resumed with 1 of 2 fields done." in resumed.notes
    np.testing.assert_allclose(
        resumed.phase, codedlight.reconstruct(changed, **QUICKLY).phase, 0, 1e-5
    )


def test_half_discs_are_stitched_too(bench, slide):
    led_na = rig.directions(rig.grid_mm(6, 3.3), 97)
    led_na = led_na[np.hypot(*led_na.T) < 0.1]
    weights = (np.array([[0, 1], [0, -1], [1, 0], [-1, 0]]) @ led_na.T > 0) / len(led_na)
    true_um = stage.snake_um(1, 2, STEP_UM)
    setup = codedlight.FpmSetup(
        optics=bench.setup().optics,
        patterns={"family": "half-discs", "angles_deg": [90, 270, 0, 180]},
        axes={"positions_um": -true_um + np.array([[0, 0], [3, 2]])},
    )
    capture = codedlight.Capture(setup, recorded(slide, true_um, led_na, weights))
    result = codedlight.reconstruct(capture, **QUICKLY)
    assert result.doubts == ()
    assert abs(errors_um(result, true_um)).max() < 0.2


@pytest.mark.parametrize(
    ("positions_um", "keys", "cause"),
    [
        (None, {}, "needs the stage's positions"),
        ([[0, 0], [0.06, 0]], {}, "Give them in micrometres"),
        ([[0, 0], [640_000, 0]], {}, "Give them in micrometres"),
        ([[0, 0], [64, 0], [128, 0]], {}, "2 fields, but 3 pairs"),
        ([[0, 0, 0], [64, 0, 0]], {}, "an x and a y"),
        ([[0, 0], [np.nan, 0]], {}, "an x and a y"),
        ([[0, 0], [64, 0]], {"region": (0, 0, 32, 32)}, "has no region"),
    ],
)
def test_what_makes_no_mosaic_is_refused(bench, pair, positions_um, keys, cause):
    with pytest.raises(InputError, match=cause):
        codedlight.prepare(placed(bench, positions_um), stitch=True, **keys)(pair[0].data)


def test_a_disk_that_is_too_small_is_refused_before_any_field_is_solved(pair, tmp_path):
    layout = pair[0].setup.microscope.layout(pair[0].setup, Settings(), pair[0].data.shape)
    with pytest.raises(InputError, match="GiB free"):
        FieldStore(tmp_path, {"image": layout}).check_room(10**12, 0)


def joined(bench, truth, corners, stated, spoil=lambda number, image: image, **options):
    """The stitcher alone, on fields of 96² that are cut from ``truth`` at (t, fields, yx).

    Returns the sinks by name, the remarks, and the corners that were found.
    """
    corners, settings = np.array(corners), Settings(stitch=True, **options)
    setup = placed(bench, np.array(stated)[:, ::-1] * PIXEL_UM / ZOOM, ("t", "p"))
    data = np.broadcast_to(
        np.arange(len(stated))[:, None, None, None], (*corners.shape[:2], 25, 48, 48)
    )

    def solve(frames, destination, progress):
        number = frames[0, 0, 0, 0]
        for time, (top, left) in enumerate(corners[:, number]):
            log = spoil(number, truth[top : top + 96, left : left + 96])
            destination.image.write(np.exp(log).astype(np.complex64), (time,), phase=log.imag)
            if destination.height is not None:
                destination.height.write(np.full((96, 96), 10.0 * number), (time,))
        return Remarks(misfit=1.0)

    engine = SlideEngine(setup, settings, None)
    engine.field_engine = lambda change_um: solve
    layout = setup.microscope.layout(setup, settings, data.shape)
    sinks = {"image": InMemory(layout)}
    sinks |= {name: InMemory(companion_layout(layout, name)) for name in settings.companions}
    remarks = engine(data, Destination(**sinks), silent)
    mosaic = remarks.details["mosaic"]
    centres = mosaic.get("centres_px") or [[field["centre_px"] for field in mosaic["fields"]]]
    return sinks, remarks, np.array(centres)[..., ::-1] - 48


@pytest.fixture(scope="module")
def log_slide(slide):
    return np.log(slide.transmission[:300, :300])


GRID = np.array([(y, x) for y in (10, 80, 150) for x in (10, 80, 150)])


def test_gain_vignetting_tilt_and_whole_turns_are_evened_out(bench, log_slide):
    y, x = (np.indices((96, 96)) - 47.5) / 48
    truth = log_slide + 14j * np.exp(-((np.indices((300, 300)) - 130) ** 2).sum(axis=0) / 70**2)
    gains, offsets, tilts = np.random.default_rng(0).normal(0, [[0.1], [1], [0.1]], (3, 9))

    def spoil(n, log):
        phase = offsets[n] + tilts[n] * x + 2 * np.pi * (n == 4)
        return log + gains[n] - 0.08 * (x**2 + y**2) + 1j * phase

    sinks, remarks, _ = joined(bench, truth, [GRID], GRID, spoil)
    wanted = truth[10:246, 10:246]
    assert np.std(np.log(abs(sinks["image"].image[0])) - wanted.real) < 0.01
    assert np.ptp(wanted.imag) > 4 * np.pi
    assert less_plane(sinks["image"].phase[0] - wanted.imag).std() < 0.05
    assert "Evened out vignetting of 26%" in " ".join(remarks.notes)


def test_each_time_point_has_its_own_positions_and_verdict(bench, log_slide):
    corners = np.array([GRID[:2]] * 3)
    corners[1, 1] += 3, -4
    corners[2, 1] += 120, 0
    sinks, remarks, found = joined(bench, log_slide, corners, GRID[:2], all_in_focus=True)
    np.testing.assert_allclose(np.diff(found[:2], axis=1), np.diff(corners[:2], axis=1), atol=0.1)
    assert remarks.frame_verdicts((3,)).tolist() == ["fits", "fits", "doubtful"]
    heights = sinks["height"].image[0, 48]
    assert (heights[0], heights[-1]) == (0, 10)
    assert heights[82:84].mean() == pytest.approx(5, abs=0.01)


def lattice(period_px, stripes=False):
    lines = np.cos(np.pi * np.arange(300) / period_px) ** 4
    return (1j - 0.5) * (lines + lines[:, None] * (not stripes)) / 2


def test_the_rest_of_the_slide_chooses_among_a_lattices_repeats(bench, log_slide):
    truth = log_slide.copy()
    truth[:70, :140] = lattice(8)[:70, :140]
    truth[:110, 70:120] = lattice(8)[:110, 70:120]
    stated = GRID + (np.arange(9) == 0)[:, None] * np.array([0, 6])
    _, remarks, found = joined(bench, truth, [GRID], stated)
    assert np.ptp(found[0] - GRID, axis=0).max() < 0.3
    assert remarks.verdict == "fits"


@pytest.mark.parametrize(
    ("period_px", "error_px", "verdict"),
    [(8, 1, "unchecked"), (8, 4, "doubtful"), (20, 1, "unchecked")],
)
def test_a_lattice_alone_is_never_taken_for_proof(bench, period_px, error_px, verdict):
    stated = GRID[:2] + np.array([[0, 0], [0, error_px]])
    assert joined(bench, lattice(period_px), [GRID[:2]], stated)[1].verdict == verdict


def test_stripes_move_a_field_only_across_them(bench):
    profile = np.log(cells((300, 300), 0.5, seed=1)[100:140]).mean(axis=0)
    noise = 0.002 * np.random.default_rng(0).standard_normal((2, 96, 96))
    stated = GRID[:2] + np.array([[0, 0], [2, 3]])
    truth = np.tile(3 * profile, (300, 1))
    _, remarks, found = joined(bench, truth, [GRID[:2]], stated, lambda n, log: log + noise[n])
    assert not remarks.doubts
    assert np.diff(found[0], axis=0)[0] == pytest.approx([2, 70], abs=1)
    assert found[0, 1, 1] - found[0, 0, 1] == pytest.approx(70, abs=0.2)


def test_a_field_on_bare_glass_goes_where_the_stage_would_put_it(bench, log_slide):
    truth = log_slide.copy()
    truth[140:, 140:] = 0
    stated = (GRID - 80) @ np.array([[0.97, 0.03], [-0.03, 0.97]])
    _, remarks, found = joined(bench, truth, [GRID], stated)
    assert np.ptp(found[0] - GRID, axis=0).max() < 0.6
    assert "Only the stage's positions tie field 9 to the rest." in remarks.notes
    assert remarks.verdict == "fits"


def test_a_field_that_is_stated_far_off_is_looked_for_further_away(bench, log_slide):
    stated = GRID + (np.arange(9) == 8)[:, None] * np.array([30, 35])
    _, remarks, found = joined(bench, log_slide, [GRID], stated)
    assert np.ptp(found[0] - GRID, axis=0).max() < 0.3
    assert remarks.verdict == "fits"


def test_an_ome_tiffs_own_positions_serve_where_the_setup_has_none(bench, pair, tmp_path):
    setup = codedlight.save_setup(placed(bench, None), tmp_path)
    setup.write_text(setup.read_text("utf-8") + '[frames]\nfile = "frames.ome.tif"\n', "utf-8")
    with tifffile.TiffWriter(tmp_path / "frames.ome.tif") as tiff:
        for frames, x_mm in zip(pair[0].data, (12.0, 12.064), strict=True):
            plane = {"PositionX": x_mm, "PositionXUnit": "mm", "PositionY": -7.0}
            planes = {key: [value] * len(frames) for key, value in plane.items()}
            tiff.write(frames, metadata={"axes": "TYX", "Plane": planes})
    assert codedlight.load(tmp_path).setup.axes.positions_um == ((12_000, -7), (12_064, -7))


def test_micro_managers_positions_are_those_of_its_xy_stage(tmp_path, monkeypatch):
    def place(x_um):
        devices = [{"Device": "Z", "Position_um": [3]}, {"Device": "XY", "Position_um": [x_um, 5]}]
        return {"DefaultXYStage": "XY", "DevicePositions": devices}

    summary = {"Summary": {"StagePositions": [place(0), place(700)]}}
    monkeypatch.setattr(tifffile.TiffFile, "micromanager_metadata", summary)
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), np.uint16))
    assert stated_positions_um(tmp_path / "a.tif") == [(0, 5), (700, 5)]
