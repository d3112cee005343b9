"""The plugin in a real window, driven through its buttons, the mouse and dropped files."""

from threading import Event

import numpy as np
import pytest

import codedlight
from codedlight.api.simulation import demo_capture
from codedlight.singlepixel.specimens import nuclei

# napari's own use of deprecated parts of its libraries is not ours to mend.
pytestmark = pytest.mark.filterwarnings(r"ignore::DeprecationWarning:(?!codedlight)")

CAMERA_UM = 6.5 / 4


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Three time points of 32 × 32 pixels, half a micrometre each, fully sampled without noise."""
    setup = codedlight.SinglePixelSetup(
        image={"shape": (32, 32), "pixel_um": 0.5},
        patterns={"family": "hadamard", "order": "sequency"},
        axes={"names": ["t"], "interval_s": 0.01},
    )
    capture = codedlight.simulate(setup, nuclei(3, seed=1)[:, ::4, ::4])
    folder = tmp_path_factory.mktemp("captures") / "series"
    codedlight.save_capture(capture, folder)
    return folder, capture


def drop(viewer, path):
    from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
    from qtpy.QtGui import QDropEvent

    dragged = QMimeData()
    dragged.setUrls([QUrl.fromLocalFile(str(path))])
    keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    event = QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, dragged, *keys)
    viewer.window._qt_viewer.dropEvent(event)


def run(panel, wait):
    panel.run_button.click()
    wait(lambda: not panel.jobs.busy)
    assert panel.jobs.message.text() == ""


def test_a_dropped_series_gives_the_shown_time_point_at_its_place(viewer, panel, wait, series):
    folder, capture = series
    drop(viewer, folder / "setup.toml")
    assert viewer.layers["series raw"].data.shape == (3, 32, 32)
    viewer.dims.set_point(0, 0.02)
    run(panel, wait)
    layer = viewer.layers["series image"]
    np.testing.assert_allclose(layer.data[0], capture.truth[2], atol=0.02 * capture.truth.max())
    np.testing.assert_allclose(layer.scale, (0.01, 0.5, 0.5))
    np.testing.assert_allclose(layer.data_to_world((0, 0, 31)), (0.02, 0.25, 15.75))
    # Only the time point that was solved shows it.
    assert layer.thumbnail[..., :3].any()
    viewer.dims.set_point(0, 0.01)
    assert not layer.thumbnail[..., :3].any()
    panel.series.setChecked(True)
    run(panel, wait)
    assert viewer.layers[-1].data.shape == (3, 32, 32)


def test_the_count_slider_redraws_the_same_layer_and_saving_keeps_it(viewer, panel, wait, tmp_path):
    viewer.open_sample("codedlight", "single-pixel")
    panel.model.setCurrentText("nuclei")
    panel.intervals.setChecked(True)
    panel.calibrate.setChecked(False)
    run(panel, wait)
    layer = viewer.layers["simulated nuclei image"]
    assert not layer.metadata["codedlight"].result.settings.calibrate
    before = layer.data
    assert panel.verdict.text().startswith("The image fits its data")
    assert not viewer.layers["simulated nuclei interval of image"].visible
    panel.count.setValue(64)
    wait(lambda: layer.data is not before)
    expected = codedlight.reconstruct(demo_capture("single-pixel"), model="nuclei", count=64).image
    np.testing.assert_allclose(layer.data[...], expected, atol=1e-4)
    assert len(viewer.layers) == 3

    for write, name in ((panel.save, "kept.ome.tif"), (panel.report, "kept.html")):
        write(str(tmp_path / name))
        wait(lambda: not panel.jobs.busy)
    assert "64 patterns of 32 × 32" in (tmp_path / "kept.html").read_text(encoding="utf-8")
    viewer.layers.clear()
    assert not panel.run_button.isEnabled()
    viewer.open(tmp_path / "kept.ome.tif", plugin="codedlight")
    np.testing.assert_allclose(viewer.layers["kept image"].data[...], expected, atol=1e-4)
    assert panel.verdict.isVisibleTo(panel)


def test_a_drawn_region_is_solved_over_its_frames_and_refocused(viewer, panel, wait):
    viewer.open_sample("codedlight", "fpm")
    frames = viewer.layers["simulated cells frames"]
    panel.quality.setCurrentText("fast")
    panel.draw_button.click()
    # Camera pixels 8 to 31 down and 40 to 71 across, by their outer edges.
    viewer.layers["region"].add_rectangles(np.array([[7.5, 39.5], [31.5, 71.5]]))
    run(panel, wait)
    amplitude, phase = (viewer.layers[f"simulated cells {part}"] for part in ("amplitude", "phase"))
    corners = [
        amplitude.data_to_world(np.subtract(at, 0.5)) for at in ((0, 0), amplitude.data.shape)
    ]
    np.testing.assert_allclose(corners, np.array([[8, 40], [32, 72]]) * CAMERA_UM)
    zoom = amplitude.data.shape[0] // 24
    binned = amplitude.data[...].reshape(24, zoom, 32, zoom).mean((1, 3))
    assert np.corrcoef(binned.ravel() ** 2, frames.data[40, 8:32, 40:72].ravel())[0, 1] > 0.85

    result, before = amplitude.metadata["codedlight"].result, phase.data
    panel.refocus.setValue(30)
    wait(lambda: phase.data is not before)
    np.testing.assert_allclose(phase.data[...], result.refocus(30).phase, atol=1e-5)


@pytest.mark.parametrize("by_closing", [False, True])
def test_cancelling_or_closing_the_panel_ends_its_job(viewer, panel, wait, monkeypatch, by_closing):
    began, pause = Event(), Event()

    def endless(capture, settings, progress, *_):
        while not pause.wait(0.01):
            progress("tiles", 1, 4)
            began.set()

    monkeypatch.setattr("codedlight.napari.requests.reconstruct", endless)
    viewer.open_sample("codedlight", "single-pixel")
    panel.run_button.click()
    wait(lambda: began.is_set() and panel.jobs.bar.text() == "tiles 25%")
    if by_closing:
        viewer.window.remove_dock_widget("all")
    else:
        panel.jobs.cancel_button.click()
    wait(lambda: not panel.jobs.busy)
    assert panel.jobs.message.text() == "Cancelled."
    assert len(viewer.layers) == 1


def test_mistakes_are_told_in_the_panel_as_plain_text(viewer, panel, wait):
    from qtpy.QtCore import Qt

    viewer.open_sample("codedlight", "single-pixel")
    panel.region.setChecked(True)
    panel.run_button.click()
    assert "No region is drawn" in panel.jobs.message.text()
    panel.region.setChecked(False)
    panel.model.setCurrentText("<b>mine</b>")
    panel.run_button.click()
    wait(lambda: not panel.jobs.busy)
    assert "model '<b>mine</b>' is neither" in panel.jobs.message.text()
    assert panel.jobs.message.textFormat() == Qt.TextFormat.PlainText


def test_live_acquisition_shows_images_until_stopped_then_opens_them(viewer, wait, tmp_path):
    setup = codedlight.save_setup(demo_capture("single-pixel").setup, tmp_path / "instrument")
    panel = viewer.window.add_plugin_dock_widget("codedlight", "Acquire")[1]
    panel.setup.setText(str(setup))
    panel.folder.setText(str(tmp_path / "run"))
    panel.start_button.click()
    wait(lambda: "live image" in viewer.layers or not panel.jobs.busy)
    assert panel.jobs.busy, panel.jobs.message.text()
    panel.stop_button.click()
    wait(lambda: not panel.jobs.busy)
    recorded = codedlight.load(tmp_path / "run")
    assert viewer.layers["run raw"].data.shape == (*recorded.leading_shape, 128, 128)
    live = viewer.layers["live image"]
    np.testing.assert_allclose(live.scale, (0.65, 0.65))
    last = codedlight.prepare(recorded.setup, quality="fast")(recorded.data[-1]).image
    assert np.corrcoef(live.data[...].ravel(), last.ravel())[0, 1] > 0.99

    panel.start_button.click()
    wait(lambda: not panel.jobs.busy)
    assert "run" in panel.jobs.message.text()
    assert codedlight.load(tmp_path / "run").data.shape == recorded.data.shape
