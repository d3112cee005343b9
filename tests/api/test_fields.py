import numpy as np
import pytest

import codedlight
from codedlight.api.simulation import demo_capture


class KilledError(Exception):
    pass


def die_after_two_tiles(stage, done, total):
    if stage == "tiles" and done == 2:
        raise KilledError


@pytest.fixture(scope="module")
def series():
    capture = demo_capture("fpm")
    frames = np.stack([capture.data[:, at : at + 24, :32] for at in (0, 24, 48)])
    return codedlight.prepare(capture.setup, quality="fast", neighbours=0), frames


@pytest.mark.parametrize("name", ["scan.ome.tif", "scan.ome.zarr"])
def test_a_killed_run_resumes_to_the_same_image(series, tmp_path, name):
    run, frames = series
    with pytest.raises(KilledError):
        run(frames, out=tmp_path / name, progress=die_after_two_tiles)
    assert not (tmp_path / name).exists()
    result = run(frames, out=tmp_path / name)
    assert "Resumed with 2 of 3 tiles done." in result.notes
    assert result.axes == ("t", "y", "x")
    np.testing.assert_allclose(np.asarray(result.image), run(frames).image, atol=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_tiles_of_other_frames_are_not_resumed_from(series, tmp_path):
    run, frames = series
    with pytest.raises(KilledError):
        run(frames, out=tmp_path / "scan.ome.tif", progress=die_after_two_tiles)
    result = run(frames * 2, out=tmp_path / "scan.ome.tif")
    np.testing.assert_allclose(np.asarray(result.image), run(frames * 2).image, atol=1e-3)


def test_a_result_names_no_folder_of_its_makers_machine():
    capture = demo_capture("fpm")
    setup = capture.setup.replace(frames={"file": "C:\\Users\\private\\scan.tif"})
    result = codedlight.reconstruct(codedlight.Capture(setup, capture.data[:, :24, :24]), count=1)
    assert result.provenance["setup"]["frames"]["file"] == "scan.tif"
    assert "private" not in str(result.provenance)


def test_a_saved_result_opens_with_its_verdict_and_unwrapped_phase(series, tmp_path):
    run, frames = series
    result = run(frames[0]).unwrap()
    result.save(tmp_path / "one.ome.tif")
    opened = codedlight.open_result(tmp_path / "one.ome.tif")
    assert (opened.verdict, opened.misfit) == (result.verdict, result.misfit)
    assert opened.pixel_um == pytest.approx(result.pixel_um)
    np.testing.assert_array_equal(opened.phase, result.phase)
    with pytest.raises(codedlight.InputError, match="overwrite"):
        result.save(tmp_path / "one.ome.tif")
