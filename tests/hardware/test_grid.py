"""A stage stepped over a grid: the virtual one, and Micro-Manager's demo."""

from dataclasses import replace
from threading import Event

import numpy as np
import pytest

import codedlight
from codedlight import InputError, acquire

EXPOSED = {"camera": {"exposure_ms": 2, "dark_frames": 1}}
PIXEL_UM = 6.5 / 4


class Stage:
    """It notes each move, and cannot pass ``wall_um`` in x."""

    def __init__(self, wall_um=np.inf):
        self.visited, self.wall_um = [(1000.0, -500.0)], wall_um

    def position_um(self):
        return self.visited[-1]

    def move_to(self, x_um, y_um):
        self.visited.append((min(x_um, self.wall_um), y_um))


@pytest.fixture
def scan(fpm, virtual, tmp_path):
    """Records frames of 16 × 32 pixels with a given stage, and loads them."""

    def run(stage, hardware=None, tables=None, **keys):
        setup = fpm({"frame_shape": (16, 32)}, EXPOSED | (hardware or {}), **tables or {})
        instrument = replace(virtual(setup), xy_stage=stage)
        acquire(setup, tmp_path / "out", instrument=instrument, **{"overlap": 0.25} | keys)
        return codedlight.load(tmp_path / "out")

    return run


def test_the_stage_snakes_about_its_start_and_returns(scan):
    capture = scan(stage := Stage(), grid=(3, 2), time_points=2, z_planes=2, z_step_um=5)
    steps = [(-1, -0.5), (0, -0.5), (1, -0.5), (1, 0.5), (0, 0.5), (-1, 0.5)]
    wanted = stage.visited[0] + np.multiply(steps, (24 * PIXEL_UM, 12 * PIXEL_UM))
    np.testing.assert_allclose(stage.visited[1:], [*wanted, *wanted, stage.visited[0]])
    np.testing.assert_allclose(capture.setup.axes.positions_um, wanted)
    assert (capture.axis_names, capture.leading_shape) == (("t", "p", "z"), (2, 6, 2))


def test_a_swapped_stage_steps_by_the_side_of_the_frame_that_it_moves_along(scan):
    table = {"xy_stage": {"swapped": True, "mirror_y": True}}
    capture = scan(stage := Stage(), table, grid=(2, 1))
    np.testing.assert_allclose(np.diff(stage.visited[1:3], axis=0), [[0, -24 * PIXEL_UM]])
    np.testing.assert_allclose(
        np.diff(capture.setup.axes.positions_um, axis=0), [[24 * PIXEL_UM, 0]]
    )


def test_a_grid_beyond_the_travel_is_refused_before_anything_moves(scan, tmp_path):
    table = {"xy_stage": {"travel_um": [[0, 1030], [-1000, 0]]}}
    with pytest.raises(InputError, match="x from 961 to 1,039 µm"):
        scan(stage := Stage(), table, grid=(3, 1))
    assert len(stage.visited) == 1
    assert not list(tmp_path.rglob("*.t*"))


def test_a_stage_that_is_blocked_ends_the_scan_and_loses_no_field(scan, tmp_path):
    with pytest.raises(InputError, match=r"stopped 29 µm short of field 3.*recorded: 2"):
        scan(stage := Stage(wall_um=1010), grid=(3, 1))
    assert stage.visited[-1] == stage.visited[0]
    capture = codedlight.load(tmp_path / "out")
    assert capture.leading_shape == (2,)
    np.testing.assert_allclose(capture.setup.axes.positions_um, stage.visited[1:3])


@pytest.mark.parametrize("time_points", [1, 2])
@pytest.mark.parametrize("at", [0.5, 1.5, 2.5])
def test_an_interrupted_grid_opens_with_its_whole_fields(scan, tmp_path, at, time_points):
    def interrupt(stage, done, total):
        if stage == "Acquiring" and done > at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan(Stage(), grid=(2, 2), time_points=time_points, progress=interrupt)
    capture = codedlight.load(tmp_path / "out")
    assert len(capture.setup.axes.positions_um) == capture.leading_shape[-1] == max(int(at), 1)


@pytest.mark.parametrize(("at", "shape"), [(0.5, (2,)), (4.5, (3, 2))])
def test_stop_ends_the_first_time_point_after_the_field_in_progress(scan, at, shape):
    stop, stack = Event(), {"z_planes": 2, "z_step_um": 5, "time_points": 2}

    def watch(stage, done, total):
        if stage == "Acquiring" and done > at:
            stop.set()

    assert scan(Stage(), grid=(2, 2), stop=stop, progress=watch, **stack).leading_shape == shape


def test_each_field_begins_a_cycle_with_its_first_set(scan):
    patterns = {"array": np.eye(9)[[4, 0]], "per_frame": 1}  # Bright field, and then dark.
    capture = scan(Stage(), tables={"patterns": patterns}, grid=(2, 1), time_points=2)
    levels = np.asarray(capture.data).reshape(2, 2, -1).mean(axis=2)
    assert levels[0].min() > 3 * levels[1].max()


def test_the_virtual_stage_errs_as_stitching_then_finds(fpm, cli, tmp_path):
    leds = {"layout": "grid", "shape": (5, 5), "pitch_mm": 4, "distance_mm": 60}
    setup = fpm({"frame_shape": (48, 48), "misalignment": 0}, leds=leds)
    perfect = codedlight.save_setup(setup, tmp_path / "scope")
    run = cli("acquire", perfect, "-o", tmp_path / "a", "--grid", "2x1", "--overlap", 0.3)
    assert run.code == 0
    options = {"stitch": True, "calibrate": False, "method": "bright-field"}
    result = codedlight.reconstruct(tmp_path / "a", **options)
    assert abs(np.array(result.details["stage"]["moves_um"])).max() < 0.3
    acquire(
        fpm({"frame_shape": (48, 48), "misalignment": 2}, leds=leds),
        tmp_path / "b",
        grid=(2, 1),
        overlap=0.3,
    )
    result = codedlight.reconstruct(tmp_path / "b", **options)
    first, second = (field["centre_px"] for field in result.details["mosaic"]["fields"])
    # The stage turns round between the two fields, and loses twice 2 µm to backlash.
    assert (second[0] - first[0]) * result.pixel_um == pytest.approx(
        0.7 * 48 * PIXEL_UM - 4, abs=2.5
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--grid", "3"], "such as 4x3"),
        (["--grid", "0x3"], "grid"),
        (["--grid", "2x2", "--overlap", "15"], "such as 0.15"),
        (["--overlap", "0.2"], "Add --grid"),
    ],
)
def test_an_impossible_grid_is_refused(fpm, cli, tmp_path, options, cause):
    setup = codedlight.save_setup(fpm(), tmp_path / "scope")
    run = cli("acquire", setup, "-o", tmp_path / "out", *options)
    assert run.code == 2
    assert cause in run.err
    assert not (tmp_path / "out").exists()


def test_a_single_pixel_microscope_has_no_grid(spi, tmp_path):
    with pytest.raises(InputError, match="only an FPM"):
        acquire(spi(), tmp_path / "out", grid=(2, 2))


def test_micro_managers_stage_visits_each_field_and_returns(fpm, tmp_path, monkeypatch):
    pytest.importorskip("mm_test_adapters")
    from codedlight.hardware.drivers import micromanager

    lines = ["Device,Hub,DemoCamera,DHub", "Device,XY,DemoCamera,DXYStage", "Parent,XY,Hub"]
    lines += ["Property,Core,Initialize,1", "Property,Core,XYStage,XY"]
    (config := tmp_path / "stage.cfg").write_text("\n".join(lines) + "\n")
    settled, move = [], micromanager.XyStage.move_to

    def watched(stage, x_um, y_um):
        move(stage, x_um, y_um)
        settled.append(stage.position_um())

    monkeypatch.setattr(micromanager.XyStage, "move_to", watched)
    devices = {
        "xy_stage": {"driver": "micro-manager", "config": str(config), "settle_ms": 1},
        "leds": {"driver": "virtual"},
        "camera": {"driver": "virtual", "exposure_ms": 2},
    }
    acquire(fpm(hardware=devices), tmp_path / "out", grid=(2, 1), overlap=0.5)
    np.testing.assert_allclose(settled, [(-13, 0), (13, 0), (0, 0)], atol=0.05)
    assert codedlight.load(tmp_path / "out").setup.axes.positions_um == ((-13, 0), (13, 0))
