import math
import threading
import time

import numpy as np
import pytest
import tomli_w
from PIL import Image

import codedlight
from codedlight import InputError
from codedlight.api.acquisition import acquire
from codedlight.hardware.config import ProjectorTable
from codedlight.hardware.live import Live, LiveImage
from codedlight.report.live import LiveView
from codedlight.singlepixel.acquisition.mirrors import Pictures, Placement


def correlation(one, other):
    return np.corrcoef(np.ravel(one), np.ravel(other))[0, 1]


def test_a_pattern_and_its_complement_tile_their_place_on_the_mirrors(spi):
    pattern = np.array([[[1, -1], [-1, -1]]])
    setup = spi(image={"shape": (4, 4)}, patterns={"array": pattern})
    placement = Placement.of((4, 4), (20, 30), ProjectorTable(mirrors_per_pixel=3, corner=(7, 2)))
    shown, complement = map(placement.picture, Pictures(setup).levels(0, 2))
    expected, whole = np.zeros((2, 20, 30), bool)
    expected[2:8, 7:13] = whole[2:14, 7:19] = True
    np.testing.assert_array_equal(shown, expected)
    np.testing.assert_array_equal(complement, whole & ~expected)
    with pytest.raises(InputError, match="does not fit"):
        Placement.of((4, 4), (20, 30), ProjectorTable(mirrors_per_pixel=6))


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("grey", [False, True])
def test_readings_are_the_patterns_times_the_specimen(spi, virtual, tmp_path, mode, grey):
    patterns = np.random.default_rng(0).uniform(-1, 1, (30, 8, 8))
    patterns = patterns if grey else np.sign(patterns)
    # Sixty pictures must pass through a memory of sixteen.
    setup = spi(
        {"photons": 1e6, "memory": 16}, patterns={"array": patterns}, readings={"mode": mode}
    )
    instrument = virtual(setup)
    acquire(setup, tmp_path, instrument=instrument)
    readings = np.asarray(codedlight.load(tmp_path).data)
    signal = readings[::2] - readings[1::2] if mode == "pairs" else readings
    specimen = instrument.camera.specimen.section(0.0).reshape(8, 2, 8, 2).sum(axis=(1, 3))
    passed = patterns.clip(min=0) if mode == "single" else patterns
    assert correlation(signal, (passed * specimen).sum(axis=(1, 2))) > 0.998


def test_a_virtual_capture_says_so_and_holds_its_dark_rate(spi, tmp_path):
    table = {"mode": "pairs", "unit": "photons", "pattern_us": 200, "dark_counts_per_s": 50_000}
    acquire(spi(readings=table), tmp_path)
    capture = codedlight.load(tmp_path)
    assert capture.setup.readings.dark_counts_per_s == pytest.approx(50_000, rel=0.03)
    assert np.mean(capture.data) == pytest.approx(3000 / 2 + 10, rel=0.03)
    assert "virtual" in codedlight.reconstruct(capture, quality="fast").notes[0]


def test_a_time_lapse_of_z_stacks_is_brightest_in_focus(spi, virtual, tmp_path):
    setup = spi({"specimen": "beads"})
    instrument = virtual(setup)
    plan = {"time_points": 2, "interval_s": 0.2, "z_planes": 3, "z_step_um": 8}
    acquire(setup, tmp_path, instrument=instrument, **plan)
    capture = codedlight.load(tmp_path)
    assert (capture.axis_names, capture.data.shape) == (("t", "z"), (2, 3, 24))
    assert capture.setup.axes.z_step_um == 8
    assert np.asarray(capture.data).sum(axis=2).argmax(axis=1).tolist() == [1, 1]
    assert np.load(tmp_path / "times.npy")[3] >= 0.2
    assert instrument.stage.position_um() == 0


def test_registration_finds_where_the_camera_sees_each_pixel(spi, virtual, tmp_path):
    setup = spi(image={"shape": (32, 32)}, hardware={"mode": "registration"})
    instrument = virtual(setup)
    acquire(setup, tmp_path, instrument=instrument)
    found = np.array(codedlight.load(tmp_path).setup.hardware["confocal"]["registration"])
    corners = np.array([[0, 31, 0, 31], [0, 0, 31, 31], [1, 1, 1, 1]])
    ours, true = found @ corners, instrument.camera.camera_matrix @ corners
    np.testing.assert_allclose(ours[:2] / ours[2], true[:2] / true[2], atol=0.3)


def test_confocal_images_reject_the_haze_that_wide_field_ones_hold(spi, virtual, tmp_path):
    likeness = {}
    for mode, exposure in [("wide-field", "stack"), ("confocal", "stack"), ("confocal", "single")]:
        setup = spi(image={"shape": (32, 32)})
        camera = virtual(setup).camera
        table = {"exposure": exposure, "registration": camera.camera_matrix.tolist()}
        setup = setup.replace(hardware=setup.hardware | {"confocal": table})
        folder = acquire(setup, tmp_path / f"{mode} {exposure}", mode=mode).folder
        image = np.asarray(codedlight.open_result(folder / f"{mode}.ome.tif").image)
        likeness[mode, exposure] = correlation(image, camera.specimen.section(0.0))
    assert min(likeness["confocal", "stack"], likeness["confocal", "single"]) > 0.95
    assert likeness["wide-field", "stack"] < likeness["confocal", "stack"] - 0.01


def test_each_training_pair_is_a_new_field_with_its_own_truth(spi, tmp_path):
    patterns = np.random.default_rng(0).choice([-1, 1], (40, 8, 8))
    setup = spi({"photons": 1e6}, image={"shape": (32, 32)}, patterns={"array": patterns})
    acquire(setup, tmp_path, mode="pairs", time_points=2)
    capture = codedlight.load(tmp_path)
    truth, readings = np.asarray(capture.truth), np.asarray(capture.data)
    predicted = np.einsum("nyx,tyx->tn", patterns.repeat(4, 1).repeat(4, 2), truth)
    measured = readings[:, ::2] - readings[:, 1::2]
    assert min(map(correlation, predicted, measured)) > 0.95
    assert correlation(predicted[0], measured[1]) < 0.8


def test_dark_field_frames_get_longer_exposures_and_their_own_dark_frames(fpm, tmp_path):
    done = acquire(fpm(), tmp_path)
    capture = codedlight.load(tmp_path)
    table, frames = capture.setup.frames, np.asarray(capture.data)
    assert min(table.exposures_ms[at] for at in (0, 2, 6, 8)) >= 4 * table.exposures_ms[4]
    assert 0.3 < frames[4].max() / table.saturation < 1
    assert table.dark_array.shape == frames.shape
    assert table.dark_array.mean() == pytest.approx(100, abs=0.5)
    assert not done.problems


def test_a_multiplexed_frame_is_the_weighted_sum_of_its_leds(fpm, tmp_path):
    weights = np.zeros((2, 9))
    weights[0, [1, 4]], weights[1, [3, 5, 7]] = (1, 0.2), 1
    camera = {"camera": {"exposure_ms": 1}}
    acquire(fpm(hardware=camera), tmp_path / "single")
    acquire(fpm(hardware=camera, patterns={"array": weights}), tmp_path / "mixed")
    single, mixed = (
        codedlight.load(tmp_path / name).data[:] - 100.0 for name in ("single", "mixed")
    )
    np.testing.assert_allclose(mixed, np.tensordot(weights, single, 1), rtol=0.15, atol=30)


def test_a_colour_time_lapse_of_z_stacks_has_every_axis(fpm, tmp_path):
    setup = fpm(wavelength_nm=[630, 520, 460], hardware={"camera": {"exposure_ms": 1}})
    acquire(setup, tmp_path, time_points=2, z_planes=2, z_step_um=5)
    capture = codedlight.load(tmp_path)
    assert (capture.axis_names, capture.data.shape) == (("t", "z"), (2, 2, 3, 9, 32, 32))


def test_the_live_view_of_a_scan_resembles_the_specimen(fpm, virtual, tmp_path):
    setup, shown = fpm({"misalignment": 0}), []
    instrument = virtual(setup)
    acquire(setup, tmp_path, instrument=instrument, live=shown.append)
    assert correlation(abs(shown[-1].image), abs(instrument.camera.specimen)) > 0.8


def test_a_stuck_display_holds_up_nothing(spi, tmp_path):
    recorded, shown = threading.Event(), []

    def stuck(newest):
        assert recorded.wait(30)
        shown.append(newest.frame)

    def progress(stage, done, total):
        if done == 200:
            recorded.set()

    setup = spi({"real_time": True})
    done = acquire(setup, tmp_path, time_points=200, live=stuck, progress=progress)
    assert done.frames == len(codedlight.load(tmp_path).data) == 200
    assert not done.problems
    assert len(shown) < 100
    assert shown[-1] == 199


def test_a_slow_solver_skips_frames_and_shows_the_newest():
    shown, solved = [], []
    live = Live(lambda newest: shown.append(newest.frame), None, pytest.fail)
    live._solve = lambda frames, _: (solved.append(len(frames)), time.sleep(0.01), frames)[-1]
    for frame in range(100):
        live.submit(frame, np.zeros((1, 2, 2)), np.array([frame / 1000]))
    live.start(None, None)
    assert live.stop(finish=True).reconstructed == sum(solved) < 10
    assert shown[-1] == 99


def test_a_failing_display_is_reported_and_the_recording_goes_on(spi, tmp_path):
    done = acquire(spi(), tmp_path, time_points=50, live=lambda newest: 1 / 0)
    assert done.frames == 50
    assert "live display failed" in done.problems[0]


@pytest.mark.parametrize("kind", ["spi", "fpm"])
def test_an_endless_acquisition_finishes_when_told_to_stop(request, tmp_path, kind):
    setup, stop = request.getfixturevalue(kind)(), threading.Event()

    def progress(*_):
        if (tmp_path / "times.npy").exists():
            stop.set()

    done = acquire(setup, tmp_path, seconds=math.inf, stop=stop, progress=progress)
    capture = codedlight.load(tmp_path)
    assert capture.leading_shape == (done.frames,)
    assert not capture.notes


def test_a_terminal_shows_each_image_over_the_last(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    view, bright_above_dark = LiveView(tmp_path / "live.png"), np.repeat([[1.0], [0.0]], 3, axis=1)
    for frame in range(2):
        view(LiveImage(bright_above_dark, frame))
    row = "\x1b[38;5;255;48;5;232m▀" * 3 + "\x1b[0m\n"
    assert capsys.readouterr().err == f"{row}image 1\n\x1b[2F{row}image 2\n"


def test_the_command_records_shows_and_replaces_only_its_own_files(spi, cli, tmp_path):
    keys = spi().model_dump(mode="json", exclude_none=True)
    (tmp_path / "setup.toml").write_text(tomli_w.dumps(keys))
    out = tmp_path / "out"
    assert "virtual" in cli("acquire", tmp_path, "-o", out, "--frames", 9, "--live").out
    with Image.open(out / "live.png") as picture:
        assert picture.size == (16, 16)
    assert "--overwrite" in cli("acquire", tmp_path, "-o", out).err
    assert "replace an input" in cli("acquire", out, "-o", out, "--overwrite").err
    (out / "notes.txt").write_text("mine")
    assert cli("acquire", tmp_path, "-o", out, "--overwrite").code == 0
    assert codedlight.load(out).data.shape == (24,)
    assert (out / "notes.txt").exists()


@pytest.mark.parametrize(
    ("hardware", "cause"),
    [
        ({"projecter": {}}, "Did you mean 'projector'"),
        ({"counter": {"driver": "ni"}}, "needs device"),
        ({"projector": {"driver": "alp"}}, r"\[hardware.counter\] driver is missing"),
        ({"z_planes": 3}, "spacing"),
    ],
)
def test_a_mistaken_plan_is_refused_before_anything_is_written(spi, tmp_path, hardware, cause):
    with pytest.raises(InputError, match=cause):
        acquire(spi(hardware=hardware), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("stated", "rate"), [({}, 200), ({"dark_counts_per_s": 0}, 0)])
def test_the_usual_dark_rate_applies_only_where_none_is_stated(spi, tmp_path, stated, rate):
    setup = spi(readings={"mode": "pairs"} | stated)
    acquire(setup.replace(readings=setup.readings.replace(pattern_us=100)), tmp_path)
    found = codedlight.load(tmp_path).setup.readings.dark_counts_per_s
    assert found == pytest.approx(rate, rel=0.5)


def test_a_setup_that_states_its_noise_gets_photon_counts(spi, tmp_path):
    acquire(spi(readings={"mode": "pairs", "noise": 2}), tmp_path)
    table = codedlight.load(tmp_path).setup.readings
    assert (table.unit, table.noise) == ("photons", None)
