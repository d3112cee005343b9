import os
import sys
import time

import pytest

PATIENCE_S = 300
"""Only a hung job waits this long."""


@pytest.fixture(scope="session")
def window(tmp_path_factory):
    """One real napari window for all the tests, with settings of its own."""
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        pytest.skip("needs a display: run pytest under xvfb-run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        napari = pytest.importorskip("napari", reason="needs the napari extra")
        viewer = napari.Viewer(show=True)
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(window, monkeypatch):
    """The window, empty. An error that Qt would only print fails the test."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield window
    window.window.remove_dock_widget("all")
    window.layers.clear()
    if errors:
        raise errors[0]


@pytest.fixture
def panel(viewer):
    return viewer.window.add_plugin_dock_widget("codedlight", "Reconstruct")[1]


@pytest.fixture
def wait(viewer):
    """Runs the window until a condition holds."""
    from qtpy.QtWidgets import QApplication

    def until(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "the window never got there"
            time.sleep(0.01)
            QApplication.processEvents()

    return until
