"""A setup that is trusted, on request or because it came from ``calibrate``."""

from pathlib import Path

import numpy as np
import pytest

import codedlight

STORED = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture
def no_fitting(monkeypatch):
    def fit(*_):
        raise AssertionError("the instrument was fitted")

    monkeypatch.setattr("codedlight.fpm.microscope.Fpm.calibrate", fit)
    monkeypatch.setattr("codedlight.fpm.diagnostics.evaluation.calibrate", fit)


def test_a_trusted_setup_gives_the_image_that_prepare_does(no_fitting):
    capture = codedlight.load(STORED / "fpm")
    result = codedlight.reconstruct(capture, quality="fast", calibrate=False)
    np.testing.assert_array_equal(
        result.image, codedlight.prepare(capture.setup, quality="fast")(capture.data).image
    )
    assert result.settings.calibrate is False


def test_a_given_calibration_is_kept_even_where_the_frames_disagree(no_fitting):
    capture = codedlight.load(STORED / "fpm")
    known = capture.setup.replace(leds=capture.setup.leds.replace(offset_mm=(1.5, 0)))
    result = codedlight.reconstruct(capture, quality="fast", calibration=known)
    assert result.details["calibrated_setup"]["leds"]["offset_mm"][0] == 1.5
    assert "The given calibration was used as it is." in result.notes


def test_a_batch_of_both_microscopes_trusts_its_setups(cli, tmp_path, no_fitting):
    captures = STORED / "fpm", STORED / "single-pixel"
    cli("reconstruct", *captures, "-o", tmp_path, "--quality", "fast", "--no-calibrate")
    for capture in captures:
        assert not codedlight.open_result(tmp_path / f"{capture.name}.ome.tif").settings.calibrate


def test_evaluate_and_the_report_trust_the_setup(cli, tmp_path, no_fitting):
    options = STORED / "fpm", "--quality", "fast", "--no-calibrate"
    assert cli("evaluate", *options, "-o", tmp_path / "scores", "--method", "dpc").code == 0
    cli("reconstruct", *options, "-o", tmp_path / "a.ome.tif", "--report", tmp_path / "a.html")
    assert "options.calibrate" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_result_from_before_the_option_counts_as_calibrated():
    assert codedlight.open_result(STORED / "fpm.ome.tif").settings.calibrate


def test_a_folder_given_as_calibrate_is_refused():
    with pytest.raises(codedlight.InputError, match="as calibration"):
        codedlight.reconstruct(STORED / "fpm", calibrate="known")
