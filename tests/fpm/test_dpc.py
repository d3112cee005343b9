"""Phase contrast from half discs, against an Abbe sum in plain NumPy."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from scipy import fft, ndimage

import codedlight
from codedlight.core.errors import InputError
from codedlight.fpm import dpc
from codedlight.fpm.dpc.transfer import transfer_of

NA, WAVELENGTH_UM, PIXEL_UM = 0.4, 0.52, 0.3
OPTICS = {
    "wavelength_nm": 520,
    "numerical_aperture": NA,
    "magnification": 20,
    "camera_pixel_um": 6,
}
ANGLES = (90, 270, 0, 180)
SIDE, MARGIN = 96, 16
CELLS = ((24, 28, 26, 3.0), (30, 70, 20, 1.5), (70, 42, 30, 2.5))
"""y, x and width in pixels, and thickness in radians."""
Y, X = np.indices((SIDE + 2 * MARGIN,) * 2) - MARGIN
INSIDE = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def texture(seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=Y.shape), 1.5)
    return values / values.std()


def specimen(kind):
    """The logarithm of the transmission."""
    if kind == "cells":
        domes = (
            h * (1 - ((Y - y) ** 2 + (X - x) ** 2) * 4 / w**2).clip(0) ** 1.5
            for y, x, w, h in CELLS
        )
        return 1j * sum(domes) * (1 + 0.04 * texture(0))
    return 0.08 * texture(1) + {"mixed": 0.15j, "stain": 0}[kind] * texture(2)


def grid_of_leds(pitch):
    steps = np.arange(-12, 13) * pitch
    spots = (steps + 1j * steps[:, None]).ravel()
    return spots[abs(spots) < NA]


def halves(spots, angles):
    return np.array([(spots * np.exp(-1j * np.radians(a))).real > 1e-9 for a in angles], float)


@cache
def clean_frames(kind, angles, inner, defocus_um, pitch, outer=1):
    steps = np.arange(700) + 0.5
    spots = NA * np.sqrt(inner**2 + (outer**2 - inner**2) * steps / 700) * np.exp(2.399963j * steps)
    spots = grid_of_leds(pitch) if pitch else spots
    spectrum = fft.fft2(np.exp(specimen(kind))).astype(np.complex64)
    na = fft.fftfreq(len(Y), PIXEL_UM) * WAVELENGTH_UM
    images = []
    for spot in spots:
        square = (na - spot.real) ** 2 + (na[:, None] - spot.imag) ** 2
        pupil = square <= NA**2
        if defocus_um:
            axial = np.sqrt(1 - square * pupil)
            pupil = pupil * np.exp(2j * np.pi * defocus_um / WAVELENGTH_UM * axial)
        images.append(abs(fft.ifft2(spectrum * pupil)[INSIDE]) ** 2)
    lit = halves(spots, angles)
    return np.tensordot(lit / lit.sum(axis=1, keepdims=True), images, 1)


def record(kind="cells", angles=ANGLES, inner=0, defocus_um=0, pitch=0, light=1.0, outer=1):
    clean = clean_frames(kind, angles, inner, defocus_um, pitch, outer)
    return np.random.default_rng(0).poisson(clean * light * 10_000).astype(np.float32)


def setup_of(angles=ANGLES, optics=(), **patterns):
    patterns |= {"family": "half-discs", "angles_deg": angles}
    return codedlight.FpmSetup(optics=OPTICS | dict(optics), patterns=patterns)


def solved(frames, setup=None, **options):
    return codedlight.reconstruct(codedlight.Capture(setup or setup_of(), frames), **options)


def phase_error(result, kind="cells"):
    """RMS, after offset and tilt."""
    error = (result.phase - specimen(kind).imag[INSIDE]).ravel()
    plane = np.column_stack([np.ones(SIDE**2), Y[INSIDE].ravel(), X[INSIDE].ravel()])
    return (error - plane @ np.linalg.lstsq(plane, error)[0]).std()


def masses(result):
    """Each cell's integrated phase over the truth's."""
    truth = specimen("cells").imag[INSIDE]
    cells = [np.hypot(Y - y, X - x)[INSIDE] < 0.54 * width for y, x, width, _ in CELLS]
    return np.array([result.phase[cell].sum() / truth[cell].sum() for cell in cells])


def test_a_half_discs_slow_transfer_is_four_over_pi_times_the_frequency():
    frequencies = np.array([1e-4, 0.02, 0.1])
    absorption, phase = transfer_of(setup_of()).at(np.zeros(1), frequencies)[:, 2, 0]
    assert phase / frequencies == pytest.approx(4j / np.pi, rel=0.03)
    assert absorption[0] == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("inner", [0, 0.8])
def test_simulate_gives_the_frames_of_a_continuous_source(inner):
    setup = setup_of(inner_na=inner * NA)
    frames = codedlight.simulate(setup, np.exp(specimen("cells")), photons=None).data[INSIDE]
    expected = clean_frames("cells", ANGLES, inner, 0, 0)
    assert (frames - expected).std() < 0.1 * expected.std()


@pytest.mark.parametrize(
    ("angles", "inner"),
    [(ANGLES, 0), (ANGLES, 0.8), ((0, 120, 240), 0), ((0, 60, 120, 180, 240, 300), 0)],
)
def test_thick_cells_keep_their_phase_and_do_not_absorb(angles, inner):
    result = solved(record(angles=angles, inner=inner), setup_of(angles, inner_na=inner * NA))
    assert result.verdict == "fits"
    assert masses(result) == pytest.approx(1, abs=0.08)
    assert result.amplitude.std() < 0.02 * result.amplitude.mean()
    assert result.amplitude.mean() == pytest.approx(100, rel=0.02)
    assert result.details["fit"][0]["pupil_terms"] == [0] * 15


def test_absorption_and_phase_are_separated():
    result = solved(record("mixed"))
    assert phase_error(result, "mixed") < 0.03
    assert (np.log(result.amplitude) - specimen("mixed").real[INSIDE]).std() < 0.015


def test_a_stain_has_no_phase_and_fits():
    result = solved(record("stain"))
    assert result.verdict == "fits"
    assert result.phase.std() < 0.02


def test_uneven_light_leaves_the_background_flat():
    y, x = (axis[INSIDE] / SIDE - 0.5 for axis in (Y, X))
    light = np.exp([0.2 + 0.2 * y, -0.2 * y - 0.3 * x**2, 0.2 * x + 0.2 * x * y, -0.3 - 0.1 * x])
    result = solved(record(light=light))
    assert result.phase[specimen("cells").imag[INSIDE] == 0].std() < 0.04
    assert masses(result) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("defocus_um", [-3, 2])
def test_defocus_is_found_with_its_sign(defocus_um):
    result = solved(record("mixed", defocus_um=defocus_um))
    assert result.details["fit"][0]["defocus_um"] == pytest.approx(defocus_um, abs=0.5)
    assert phase_error(result, "mixed") < 0.04


def test_a_turned_camera_is_found():
    capture = codedlight.Capture(setup_of(), record("mixed", angles=(105, 285, 15, 195)))
    angles = codedlight.calibrate(capture).setup.patterns.angles_deg
    assert angles == pytest.approx((105, 285, 15, 195), abs=1.5)


HALF_TURN = (1, 0, 3, 2)


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 3, 1, 0), (2, 3, 0, 1), (1, 2, 3, 0)])
def test_a_wrong_order_is_repaired_in_one_line(order):
    result = solved(record()[list(order)], quality="fast")
    [note] = [note for note in result.notes if "lit from" in note]
    assert ", ".join(f"{ANGLES[frame]}°" for frame in order) + ", not from" in note
    assert "sign" in note
    assert result.verdict == "fits"
    assert masses(result).min() > 0.7


def test_every_wrong_order_but_the_half_turn_is_doubted_when_the_setup_is_trusted():
    frames, solve = record(), codedlight.prepare(setup_of(), quality="fast")
    fitting = [o for o in permutations(range(4)) if solve(frames[list(o)]).verdict == "fits"]
    assert fitting == [(0, 1, 2, 3), HALF_TURN]


def test_half_a_turn_keeps_the_setups_sign_and_says_that_cells_are_thicker():
    result = solved(record()[list(HALF_TURN)])
    assert masses(result) == pytest.approx(-1, abs=0.08)
    assert any("half a turn" in note for note in result.notes)


def test_a_repaired_order_is_doubted_if_the_specimen_does_not_show_the_sign():
    [doubt] = solved(record("mixed")[[1, 0, 2, 3]]).doubts
    assert "wrong sign" in doubt


def test_frames_of_a_specimen_that_moved_far_are_doubted():
    frames = np.stack([np.roll(frame, 9 * n, 1) for n, frame in enumerate(record())])
    assert solved(frames).verdict == "doubtful"


def test_two_frames_give_a_phase_that_cannot_be_checked():
    result = solved(record(), count=2)
    assert result.verdict == "unchecked"
    assert masses(result) == pytest.approx(1, abs=0.25)
    with pytest.raises(InputError, match="two frames"):
        solved(record(), count=1)


def test_a_dead_frame_is_left_out():
    result = solved(record() * np.reshape([1, 1, 0, 1], (4, 1, 1)))
    assert result.details["fit"][0]["left_out_frames"] == [2]
    assert phase_error(result) < 0.1


def test_a_source_inside_the_aperture_says_what_it_misses():
    setup = setup_of(outer_na=0.3)
    assert "5.2 µm" in codedlight.check(setup).facts["Slow phase"]
    assert solved(record("mixed", outer=0.75), setup).verdict == "fits"
    [doubt] = solved(record(outer=0.75), setup).doubts
    assert "hollow" in doubt


def test_a_repeated_frame_is_left_out():
    assert solved(record()[[0, 1, 1, 3]]).details["fit"][0]["left_out_frames"] == [2]


def test_defocus_is_not_mistaken_for_the_thickness_of_cells():
    result = solved(record(defocus_um=-2.5))
    assert result.details["fit"][0]["defocus_um"] == pytest.approx(-2.5, abs=0.5)
    assert masses(result) == pytest.approx(1, abs=0.1)


def test_a_field_of_a_few_resolution_elements_is_solved():
    frames = ndimage.zoom(record()[:, 20:26, 12:18], (1, 8, 8), order=3)
    assert np.isfinite(solved(frames, setup_of(optics={"camera_pixel_um": 0.75})).image).all()


def table_setup(pitch, angles=ANGLES):
    spots = grid_of_leds(pitch)
    leds = {"layout": "file", "na": np.column_stack([spots.real, spots.imag])}
    return codedlight.FpmSetup(optics=OPTICS, leds=leds, patterns={"array": halves(spots, angles)})


@pytest.mark.parametrize(("true_pitch", "continuous"), [(0, True), (0.09, False)])
def test_a_table_of_leds_is_taken_for_what_the_frames_show(true_pitch, continuous):
    capture = codedlight.Capture(table_setup(0.09), record("mixed", pitch=true_pitch))
    assert codedlight.calibrate(capture).setup.leds.virtual == continuous
    assert phase_error(codedlight.reconstruct(capture), "mixed") < 0.04


def test_a_calibration_brings_its_order_to_later_captures(tmp_path):
    capture = codedlight.Capture(table_setup(0.055), record()[[1, 2, 3, 0]])
    path = codedlight.save_setup(codedlight.calibrate(capture).setup, tmp_path / "calibration")
    result = codedlight.reconstruct(capture, calibration=path)
    assert result.verdict == "fits"
    assert masses(result) == pytest.approx(1, abs=0.1)


def test_designs_with_dark_field_frames_stay_with_ptychography(bench):
    assert not any(dpc.suits(codedlight.design(bench.setup(), count=n)) for n in (5, 6, 8))
    whole_array = halves(bench.spots_mm(), ANGLES)
    assert dpc.suits(bench.setup(patterns={"array": whole_array}))


def test_a_series_with_a_blank_image_a_region_and_a_report(tmp_path):
    frames = np.stack([np.zeros((4, SIDE, SIDE)), record()[[1, 2, 3, 0]]])
    paths = {"out": tmp_path / "cells.ome.tif", "report": tmp_path / "cells.html"}
    result = solved(frames, region=(8, 4, 60, 50), **paths)
    assert result.details["blank_indices"] == [[0]]
    assert (result.phase[1] - specimen("cells").imag[INSIDE][4:54, 8:68]).std() < 0.08
    assert "Predicted from the others" in paths["report"].read_text("utf-8")
    assert result.pupil.shape == (201, 201)
    assert result.led_na.shape[1] == 2


def test_each_colour_is_solved_at_its_own_wavelength():
    setup = setup_of(optics={"wavelength_nm": [520, 630]})
    field = np.exp(specimen("mixed"))[INSIDE]
    result = codedlight.reconstruct(codedlight.simulate(setup, field, photons=1e4))
    assert result.verdict == "fits"
    assert (result.phase - np.angle(field)).std(axis=(1, 2)).max() < 0.05


@pytest.mark.parametrize("method", ["bright-field", "ptychography"])
def test_other_methods_take_half_discs_too(method):
    result = solved(record("stain")[:, :32, :32], method=method, quality="fast")
    truth = specimen("stain").real[INSIDE][:32, :32]
    assert np.corrcoef(result.amplitude.ravel(), truth.ravel())[0, 1] > 0.9


def test_napari_shows_the_frames_and_the_result():
    layers = pytest.importorskip("codedlight.napari.layers")
    capture = codedlight.Capture(setup_of(), record())
    result = codedlight.reconstruct(capture, quality="fast")
    [(frames, _, _)] = layers.capture_layers(layers.Origin("cells", capture))
    assert frames.shape == (4, SIDE, SIDE)
    assert len(layers.result_layers(layers.Origin("cells", capture, result))) == 2
