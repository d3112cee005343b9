"""Thick and uneven specimens, recorded by the benchmarks' simulator."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import codedlight
from benchmarks.fpm_depth import band_correlation
from benchmarks.fpm_simulator import depth, optics, rig
from codedlight.core.settings import depths_of
from codedlight.fpm.calibration.colours import calibrate_further_colour
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.logarithms import with_slices
from codedlight.fpm.physics.sampling import Window, resampled
from codedlight.fpm.solvers import sectioning
from codedlight.fpm.solvers.rendering import render
from codedlight.fpm.solvers.tile import make_tile
from codedlight.io.preview import panels

SIDE_PX, ZOOM, MARGIN_PX, DEPTHS_UM = 48, 3, 24, (-60, 50)
FINE = ZOOM * (SIDE_PX + 2 * MARGIN_PX)
LENS = optics.Optics(0.52, 0.1, 6.5 / 4)
RIG = rig.Rig(LENS, rig.directions(rig.grid_mm(7, 5), 90), np.eye(49))


def stained(seed):
    grain = gaussian_filter(np.random.default_rng(seed).normal(size=(FINE, FINE)), 2.5)
    density = 0.25 * np.logaddexp(0, 2 * grain / grain.std() - 1)
    return optics.Slide(np.exp((1j - 0.6) * density).astype(np.complex64), ZOOM, MARGIN_PX)


def recorded(slide, imager, instrument=RIG):
    return instrument.camera(instrument.light(slide, imager), np.random.default_rng(0))


@pytest.fixture(scope="module")
def layers(bench):
    slides = {z: stained(seed) for seed, z in enumerate(DEPTHS_UM)}
    frames = recorded(stained(0), depth.Layers(LENS, slides))
    truth = np.stack([slide.in_frame(slide.transmission) for slide in slides.values()])
    return codedlight.Capture(bench.setup(), frames, truth)


@pytest.fixture(scope="module")
def sections(layers):
    return codedlight.reconstruct(layers, depths=[50, -60], calibrate=False)


@pytest.fixture(scope="module")
def tilted(bench):
    """A capture, and its heights, which rise along x and fall a little along y."""
    along, slide = (np.arange(FINE) - (FINE - 1) / 2) * LENS.pixel_um / ZOOM, stained(2)
    heights = 20 + 0.8 * along - 0.2 * along[:, None]
    frames = recorded(slide, depth.Surface(LENS, slide, heights))
    capture = codedlight.Capture(bench.setup(), frames, slide.in_frame(slide.transmission))
    return capture, slide.in_frame(heights)


def likeness(image, truth):
    """(sections, layers)."""
    return np.array([[band_correlation(abs(one), abs(other)) for other in truth] for one in image])


def test_each_section_shows_its_own_layer_and_not_the_other(layers, sections):
    assert (sections.axes, sections.layout.depths_um) == (("z", "y", "x"), (-60, 50))
    assert sections.frame_verdicts.tolist() == ["fits", "fits"]
    found = likeness(sections.image, layers.truth)
    assert found.diagonal().min() > 0.93
    assert abs(found[[0, 1], [1, 0]]).max() < 0.25


def test_sections_of_bare_glass_are_flat_whatever_curvature_the_fit_began_with(bench):
    setup = bench.setup(optics={"depths_um": list(range(8))})
    grid = TileGrid(setup, Window(0, 0, 48, 48), (48, 48), torch.device("cpu"), 8)
    tile = make_tile(grid, torch.ones(49, 48, 48))
    glass = with_slices(tile.initial, torch.zeros(8, *grid.shape, dtype=torch.cfloat))
    assert glass.wavefront_curvature == 0.5
    for section in sectioning.sections(grid, glass):
        assert np.ptp(np.angle(render(tile, section, 1))) < 0.01


def test_the_axial_resolution_is_told_and_so_are_depths_that_are_closer(layers, sections):
    steepest = 15 * 2**0.5 / np.hypot(15 * 2**0.5, 90)
    expected = 0.52 / (2 - (1 - 0.1**2) ** 0.5 - (1 - steepest**2) ** 0.5)
    assert sections.details["axial_resolution_um"] == pytest.approx(expected, rel=1e-3)
    assert not any("closer" in note for note in sections.notes)
    blank = np.zeros_like(layers.data)
    close = codedlight.prepare(layers.setup, depths="0:20:10")(blank)
    assert any("closer than that, at 10 µm" in note for note in close.notes)
    assert close.frame_verdicts.tolist() == ["doubtful"] * 3


@pytest.mark.parametrize("depths", [None, [0], [140, 200]], ids=str)
def test_a_thick_specimen_solved_elsewhere_is_doubted_with_its_depths(layers, depths):
    result = codedlight.reconstruct(layers, depths=depths, calibrate=False, quality="fast")
    (doubt,) = result.doubts
    named = depths_of(doubt.partition("--depths=")[2].partition(", or")[0])
    assert named == pytest.approx(DEPTHS_UM, abs=8)


def test_a_thin_specimen_out_of_focus_is_not_called_thick(bench):
    slide, lens = stained(0), replace(LENS, defocus_um=40, zernike_rad=((2, 2, 0.3),))
    capture = codedlight.Capture(bench.setup(), recorded(slide, optics.Imager(lens, slide)))
    assert codedlight.reconstruct(capture, calibrate=False).verdict == "fits"
    one = codedlight.reconstruct(capture, depths=[40], calibrate=False, quality="fast")
    assert one.details["fit"][0]["defocus_um"] == 40
    assert score(one.image[0], slide.in_frame(slide.transmission)).psnr_db > 33


def test_a_misplaced_array_is_calibrated_through_a_thick_specimen(layers):
    stated = layers.setup.replace(
        leds=layers.setup.leds.replace(rotation_deg=2, offset_mm=(0.6, 0))
    )
    found = codedlight.calibrate(codedlight.Capture(stated, layers.data))
    assert not found.doubts
    assert found.setup.optics.depths_um == ()
    assert abs(found.setup.leds.rotation_deg) < 0.4
    assert found.setup.leds.offset_mm == pytest.approx((0, 0), abs=0.2)


def test_sections_are_saved_drawn_and_reported(layers, tmp_path):
    options = {"depths": "-60,50", "calibrate": False, "quality": "fast"}
    places = {"out": tmp_path / "thick.ome.tif", "report": tmp_path / "thick.html"}
    codedlight.reconstruct(layers, **options, **places)
    result = codedlight.open_result(places["out"])
    assert (result.layout.z_step_um, result.settings.depths) == (110, DEPTHS_UM)
    assert likeness(result.image, layers.truth).diagonal().min() > 0.85
    assert list(panels(result)) == ["amplitude at -60, 50 µm", "phase"]
    assert "Whole field: amplitude at 50 µm" in places["report"].read_text("utf-8")
    with pytest.raises(codedlight.InputError, match="in focus already"):
        result.refocus(5)


def test_sections_come_after_time_and_before_colour(layers):
    setup = layers.setup.replace(
        optics=layers.setup.optics.replace(wavelength_nm=(520, 520.1)), axes={"names": ["t"]}
    )
    dark, corner = np.zeros((49, 32, 32)), layers.data[:, :32, :32]
    data = np.array([[dark, dark], [corner, dark]])
    result = codedlight.prepare(setup, depths=DEPTHS_UM, quality="fast")(data)
    assert result.axes == ("t", "z", "c", "y", "x")
    assert (result.frame_verdicts[1, :, 0] != "doubtful").all()
    assert likeness(result.image[1, :, 0], layers.truth[:, :96, :96]).diagonal().min() > 0.8
    assert not result.image[0].any()
    assert not result.image[1, :, 1].any()


def test_sections_are_joined_into_one_image_with_the_height_of_their_detail(bench):
    left, right = (stained(seed).transmission for seed in (3, 4))
    left[:, FINE // 2 :] = right[:, : FINE // 2] = 1
    slides = {z: optics.Slide(own, ZOOM, MARGIN_PX) for z, own in ((-60, left), (50, right))}
    capture = codedlight.Capture(bench.setup(), recorded(slides[50], depth.Layers(LENS, slides)))
    options = {"depths": DEPTHS_UM, "all_in_focus": True, "calibrate": False}
    result = codedlight.reconstruct(capture, **options)
    assert band_correlation(result.amplitude, abs(slides[50].in_frame(left * right))) > 0.93
    sides = [np.median(half) for half in np.hsplit(result.height_um, 2)]
    assert sides == pytest.approx(DEPTHS_UM, abs=3)


def test_a_tilted_slide_is_sharp_everywhere_and_gives_its_height(tilted, tmp_path):
    capture, heights = tilted
    out = tmp_path / "tilted.ome.tif"
    result = codedlight.reconstruct(capture, all_in_focus=True, calibrate=False, out=out)
    assert result.verdict == "fits"
    assert score(np.asarray(result.image), capture.truth).psnr_db > 38
    stored = codedlight.open_result(out).height_um
    assert np.abs(resampled(stored, heights.shape) - heights).max() < 4
    assert "height, " in " ".join(panels(result))
    plain = codedlight.reconstruct(capture, calibrate=False, out=out, overwrite=True)
    assert "--all-in-focus" in plain.doubts[0]
    assert plain.height_um is None
    assert [path.name for path in tmp_path.glob("*.tif")] == [out.name]


def test_a_tilted_camera_is_followed_too(bench):
    """Each column of the frames has its own defocus, and the LEDs meet a level slide."""
    slide, heights = stained(5), np.linspace(-30, 30, SIDE_PX)
    nodes = np.linspace(-30, 30, 5)
    lights = [replace(RIG, optics=replace(LENS, defocus_um=z)).light(slide) for z in nodes]
    weights = np.vander(heights / 30, 5) @ np.linalg.inv(np.vander(nodes / 30))
    light = np.einsum("xp,pfyx->fyx", weights, lights).clip(min=0)
    capture = codedlight.Capture(bench.setup(), RIG.camera(light, np.random.default_rng(0)))
    result = codedlight.reconstruct(capture, all_in_focus=True, calibrate=False)
    assert score(result.image, slide.in_frame(slide.transmission)).psnr_db > 38
    assert np.abs(resampled(result.height_um, (SIDE_PX, SIDE_PX)) - heights).max() < 4


def test_the_operator_and_simulate_take_sections_as_the_simulator_does(layers):
    setup = layers.setup.replace(optics=layers.setup.optics.replace(depths_um=DEPTHS_UM))
    setup = setup.replace(leds=setup.leds.replace(wavefront_curvature=0))
    image = torch.from_numpy(layers.truth).requires_grad_()
    frames, inner = codedlight.operator(setup).forward(image), np.s_[:, 14:-14, 14:-14]
    simulated = codedlight.simulate(setup, layers.truth, photons=None).data
    np.testing.assert_allclose(frames.detach(), simulated, atol=1e-3)
    pairs = zip(simulated[inner], layers.data[inner], strict=True)
    assert np.median([np.corrcoef(one.ravel(), other.ravel())[0, 1] for one, other in pairs]) > 0.93
    assert (torch.autograd.grad(frames.sum(), image)[0].abs().sum((1, 2)) > 0).all()
    with pytest.raises(codedlight.InputError, match="one picture for each"):
        codedlight.simulate(setup, layers.truth[0])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("55,-55", (-55, 55)),
        (" \N{MINUS SIGN}55, +55", (-55, 55)),
        ("-0.2:0.1:0.1", (-0.2, -0.1, 0, 0.1)),
        ("20:-25:-20", (-20, 0, 20)),
        (np.arange(2), (0, 1)),
    ],
)
def test_depths_are_read_as_people_give_them(given, expected):
    assert depths_of(given) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"depths": "0:10"}, "START:STOP:STEP"),
        ({"depths": "0:10:0"}, "START:STOP:STEP"),
        ({"depths": "10:0:5"}, "START:STOP:STEP"),
        ({"depths": [0, np.nan]}, "not valid"),
        ({"depths": []}, "not valid"),
        ({"depths": "0:1e9:1"}, "more than 64"),
        ({"depths": [5, 5]}, "twice"),
        ({"depths": [0, 55_000]}, "micrometres"),
        ({"depths": [0, 50], "model": "tissue"}, "thin specimens"),
        ({"depths": [0, 50], "method": "dpc"}, "one level plane"),
        ({"all_in_focus": True, "method": "bright-field"}, "one level plane"),
        ({"all_in_focus": True, "refocus_um": 5}, "in focus already"),
    ],
    ids=str,
)
def test_impossible_requests_are_refused_with_their_cause(layers, options, cause):
    with pytest.raises(codedlight.InputError, match=cause):
        codedlight.reconstruct(layers, **options)


def test_a_z_stack_cannot_have_sections_too(layers):
    stack = codedlight.Capture(layers.setup.replace(axes={"names": ["z"]}), layers.data[None])
    with pytest.raises(codedlight.InputError, match="z axis of its own"):
        codedlight.reconstruct(stack, depths=[0, 50])


def test_a_quick_fit_looks_for_a_far_focus_too(bench):
    slide, lens = stained(0), replace(LENS, defocus_um=-130)
    capture = codedlight.Capture(bench.setup(), recorded(slide, optics.Imager(lens, slide)))
    result = codedlight.reconstruct(capture, calibrate=False, quality="fast")
    assert result.details["fit"][0]["defocus_um"] == pytest.approx(-130, abs=4)
    assert result.verdict == "fits"


def test_sections_in_colour_are_not_moved_to_match_the_empty_ones(bench):
    slide, colours = stained(0), (0.46, 0.63, 0.52)
    lenses = [replace(LENS, wavelength_um=um, defocus_um=4 * at) for at, um in enumerate(colours)]
    frames = np.stack([recorded(slide, optics.Imager(lens, slide)) for lens in lenses])
    setup = bench.setup(optics={"wavelength_nm": [1000 * um for um in colours]})
    capture, quick = codedlight.Capture(setup, frames), {"calibrate": False, "quality": "fast"}
    result = codedlight.reconstruct(capture, depths=[-90, 4, 90], rgb=True, **quick)
    truth = abs(slide.in_frame(slide.transmission)) ** 2
    assert min(band_correlation(own.astype(float), truth) for own in result.image[1]) > 0.85
    assert not any("Laid" in note for note in result.notes)
    sharp = codedlight.reconstruct(capture, all_in_focus=True, **quick)
    assert np.median(sharp.height_um) == pytest.approx(8, abs=1.5)


def test_frames_of_another_colour_are_named(bench):
    slide, setup = stained(0), bench.setup(optics={"wavelength_nm": [630, 520, 460]})
    frames = recorded(slide, optics.Imager(replace(LENS, wavelength_um=0.46), slide))
    data = CalibrationData(setup, 0, torch.device("cpu"), frames, (), list(range(49)))
    _, remarks = calibrate_further_colour(data, setup.channel(1))
    assert "light of 460 nm" in remarks.doubts[0]


def test_a_gap_in_a_mosaics_heights_is_drawn_grey(tilted):
    result = codedlight.prepare(tilted[0].setup, all_in_focus=True)(np.zeros((49, 16, 16)))
    result.height.image[:] = np.arange(result.image.shape[1])
    result.height.image[0] = np.nan
    *_, (caption, picture) = panels(result).items()
    assert caption.startswith("height, 0 (blue)")
    assert (picture[0] == 128).all()
