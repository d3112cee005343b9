"""Cycling patterns, spectra and arrival times on the virtual instruments, and their live view."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import codedlight
from codedlight import InputError
from codedlight.api.acquisition import acquire
from codedlight.core.settings import Settings
from codedlight.hardware.live import Live
from codedlight.singlepixel import specimens
from codedlight.singlepixel.acquisition import counting
from codedlight.singlepixel.confocal import pinholes
from codedlight.singlepixel.microscope import SinglePixel

SETS = np.random.default_rng(0).choice([-1, 1], (4, 10, 16, 16))
CYCLING = {"array": SETS.reshape(-1, 16, 16), "per_frame": 10}
BRIGHT = {"photons": 1e8}
SPECTRUM = {"names": ["c"], "wavelengths_nm": list(range(450, 660, 30))}
BINS = {"names": ["h"], "bin_ns": 0.39, "period_ns": 12.5}


@pytest.fixture(autouse=True)
def _brief_dark(monkeypatch):
    monkeypatch.setattr(counting, "DARK_S", 0.02)


def sets_shown(capture, images):
    """For each frame, the set under which its image best gives its readings."""
    readings = np.asarray(capture.data, float).reshape(len(images), -1)
    measured = readings[:, ::2] - readings[:, 1::2]
    predicted = np.einsum("snyx,tyx->tsn", SETS, images)
    likeness = np.einsum("tsn,tn->ts", predicted, measured) / np.linalg.norm(predicted, axis=2)
    assert (likeness.max(axis=1) > 0.95 * np.linalg.norm(measured, axis=1)).all()
    return likeness.argmax(axis=1).tolist()


@pytest.mark.parametrize("stepped", [False, True])
def test_time_points_take_the_sets_in_turn_of_a_moving_specimen(spi, virtual, tmp_path, stepped):
    table = {"mode": "pairs", "pattern_us": 1000}
    setup = spi(BRIGHT | {"speed_px": 1}, patterns=CYCLING, readings=table)
    instrument = virtual(setup)
    if stepped:
        mirrors = instrument.projector
        one_by_one = SimpleNamespace(shape=mirrors.shape, show=mirrors.show, off=mirrors.off)
        instrument = replace(instrument, projector=one_by_one)
    acquire(setup, tmp_path, instrument=instrument, time_points=6)
    images = [instrument.camera.specimen.section(0.0, step) for step in range(6)]
    assert np.corrcoef(images[0].ravel(), images[2].ravel())[0, 1] < 0.9
    assert sets_shown(codedlight.load(tmp_path), images) == [0, 1, 2, 3, 0, 1]


def test_the_planes_of_each_stack_go_on_where_the_last_stack_ended(spi, virtual, tmp_path):
    setup = spi(BRIGHT, patterns=CYCLING)
    instrument = virtual(setup)
    acquire(setup, tmp_path, instrument=instrument, time_points=2, z_planes=3, z_step_um=2)
    images = [instrument.camera.specimen.section(z, t) for t in range(2) for z in (-2, 0, 2)]
    assert sets_shown(codedlight.load(tmp_path), images) == [0, 1, 2, 3, 0, 1]


def test_training_pairs_take_the_sets_in_turn(spi, virtual, tmp_path):
    matrix = virtual(spi()).camera.camera_matrix.tolist()
    table = {"registration": matrix, "exposure": "single"}
    setup = spi(BRIGHT, {"confocal": table, "mode": "pairs"}, patterns=CYCLING)
    instrument, images = virtual(setup), []

    def move(*when):
        instrument.before_time_point(*when)
        images.append(instrument.camera.specimen.section(0.0))

    acquire(setup, tmp_path, instrument=replace(instrument, before_time_point=move), time_points=5)
    assert sets_shown(codedlight.load(tmp_path), images) == [0, 1, 2, 3, 0]


def test_bitmaps_hold_every_set_in_playing_order(spi, tmp_path):
    setup = spi(patterns=CYCLING)
    setup.microscope.bitmap_writer(setup, "16x16")(setup, tmp_path)
    bitmaps = np.array([np.array(Image.open(path)) for path in sorted(tmp_path.iterdir())])
    np.testing.assert_array_equal(bitmaps[::2], CYCLING["array"] > 0)
    np.testing.assert_array_equal(bitmaps[1::2], CYCLING["array"] < 0)


def test_the_counter_sees_what_a_scan_of_pinholes_would(spi, virtual):
    specimen = virtual(spi(image={"shape": (16, 32)})).camera.specimen
    specimen.move(7, 0)
    specimen.stage.move_to(2.0)
    scanned = specimen.seen(pinholes((16, 32), "points", 4))
    np.testing.assert_allclose(specimen.section(2.0, 7), scanned, atol=1e-5)


def test_a_spectrum_is_three_dyes_on_different_structures(spi, tmp_path):
    setup = spi(BRIGHT, patterns={"family": "hadamard"}, axes=SPECTRUM)
    acquire(setup, tmp_path)
    capture = codedlight.load(tmp_path)
    assert (capture.axis_names, capture.setup.axes) == (("c",), setup.axes)
    readings = np.asarray(capture.data, float)
    assert readings.sum() / 256 == pytest.approx(1e8, rel=0.01)
    measured, spectra = (
        readings[:, ::2] - readings[:, 1::2],
        specimens.dye_spectra(setup.axes.wavelengths_nm),
    )
    dyes, errors, *_ = np.linalg.lstsq(spectra.T, measured, rcond=None)
    assert errors.sum() < 1e-5 * (measured**2).sum()
    assert abs(np.corrcoef(dyes[:, 1:])[np.triu_indices(3, 1)]).max() < 0.7


def test_arrival_times_follow_the_stored_response_and_wrap(spi, tmp_path):
    acquire(spi(BRIGHT | {"specimen": "beads"}, axes=BINS), tmp_path, time_points=3)
    capture = codedlight.load(tmp_path)
    assert (capture.axis_names, capture.data.shape) == (("t", "h"), (3, 32, 24))
    decay, response = np.sum(capture.data, axis=(0, 2)), capture.setup.readings.response_array
    # At the laser's frequency, a decay lags its response by the angle atan(ωτ).
    wave = np.exp(2j * np.pi * np.arange(32) * 0.39 / 12.5)
    lag = np.angle((decay @ wave) / (response @ wave))
    assert np.tan(lag) * 12.5 / (2 * np.pi) == pytest.approx(2.5, rel=0.02)
    assert decay[0] / decay[-1] == pytest.approx(np.exp(-0.39 / 2.5), rel=0.02)


@pytest.mark.parametrize("names", ["ch", "hc"])
def test_channels_and_bins_come_after_time_and_depth(spi, tmp_path, names):
    table = {"mode": "pairs", "unit": "photons", "pattern_us": 100, "dark_counts_per_s": 1e5}
    axes = SPECTRUM | BINS | {"names": list(names), "bin_ns": 2.0}
    shown, setup = [], spi(axes=axes, readings=table)
    acquire(setup, tmp_path, time_points=2, z_planes=2, z_step_um=1, live=shown.append)
    capture = codedlight.load(tmp_path)
    assert capture.axis_names == ("t", "z", *names)
    assert capture.leading_shape == (2, 2, *({"c": 7, "h": 6}[name] for name in names))
    assert capture.setup.readings.dark_counts_per_s == pytest.approx(1e5, rel=0.03)
    assert (shown[-1].frame, shown[-1].image.shape) == (3, (16, 16))


@pytest.mark.parametrize(
    ("axes", "mode", "cause"),
    [
        ({"names": ["h"], "bin_ns": 0.4}, None, "period_ns"),
        (BINS | {"bin_ns": 0.001}, None, "over the limit"),
        (SPECTRUM | {"wavelengths_nm": [1000, 1100]}, None, "give no light"),
        (SPECTRUM, "pairs", "training pairs have no channels"),
    ],
)
def test_channels_or_bins_that_cannot_be_recorded_are_refused(spi, tmp_path, axes, mode, cause):
    with pytest.raises(InputError, match=cause):
        acquire(spi(axes=axes), tmp_path / "out", mode=mode)
    assert not (tmp_path / "out").exists()


def test_a_live_solver_gets_frame_numbers_and_forgets_what_was_not_kept(spi, monkeypatch):
    solvers, solved = [], threading.Semaphore(0)

    def live_solver(self, setup, settings):
        solvers.append(seen := [])
        return lambda data, numbers: (seen.extend(numbers), np.zeros((len(data), 2, 2)))[1]

    monkeypatch.setattr(SinglePixel, "live_solver", live_solver)
    live = Live(lambda newest: solved.release(), Settings(), pytest.fail)
    live.start(spi(patterns=CYCLING), np.zeros(20))
    for first, frames in ((0, 3), (5, 2), (2, 1)):
        if first == 2:
            live.take_back()
        live.submit(first, np.zeros((frames, 20)), np.zeros(frames))
        assert solved.acquire(timeout=30)
    live.stop(finish=True)
    assert solvers == [[0, 1, 2, 3], [0, 1, 2, 5, 6], [2]]


def test_without_neighbours_a_live_image_is_of_its_own_frame_and_set(spi, tmp_path):
    shown = []
    acquire(spi(patterns=CYCLING), tmp_path, time_points=7, live=shown.append, neighbours=0)
    capture = codedlight.load(tmp_path)
    alone = codedlight.prepare(capture.setup.of_set(6), quality="fast")(capture.data[6]).image
    np.testing.assert_allclose(shown[-1].image, alone, atol=0.02 * alone.max())


@pytest.mark.parametrize("stated", [(), (1, 2, 1, 1, 2, 1)], ids=["metered", "for every row"])
def test_scans_take_the_sets_of_leds_in_turn(fpm, tmp_path, stated):
    weights, still = np.eye(9)[[4, 0, 1, 2, 3, 7]], {"speed_px": 0}
    acquire(fpm(still, {"camera": {"exposure_ms": 2}}), tmp_path / "each")
    setup = fpm(still, patterns={"array": weights, "per_frame": 2}, frames={"exposures_ms": stated})
    done = acquire(setup, tmp_path / "out", time_points=2, z_planes=2, z_step_um=0.01)
    capture, each = codedlight.load(tmp_path / "out"), codedlight.load(tmp_path / "each").data[:]
    for number, scan in enumerate(capture.data[:].reshape(4, 2, 32, 32)):
        own = capture.setup.of_set(number)
        light = (scan - 100.0) / np.reshape(own.frames.exposures_ms, (-1, 1, 1))
        errors = abs(light[:, None] - (each - 100.0) / 2).mean(axis=(2, 3))
        assert errors.argmin(axis=1).tolist() == [[4, 0], [1, 2], [3, 7]][number % 3]
    # The last set has a bright-field LED where the others have a dark-field one.
    assert any("underexposed" in line for line in done.problems) == (not stated)


def test_the_living_cells_under_the_leds_are_transparent_and_grow(fpm, virtual, tmp_path):
    setup = fpm({"specimen": "living", "speed_px": 3}, {"camera": {"exposure_ms": 1}})
    instrument = virtual(setup)
    first = instrument.camera.specimen
    acquire(setup, tmp_path, instrument=instrument, time_points=4)
    last = instrument.camera.specimen
    np.testing.assert_allclose(abs(last), 1, atol=1e-6)
    assert np.angle(last).sum() / np.angle(first).sum() == pytest.approx(1.01**3, rel=2e-3)
    bright = np.asarray(codedlight.load(tmp_path).data[:, 3], float)
    assert abs(bright[3] - bright[0]).max() > 6 * np.sqrt(2 * 3000)
