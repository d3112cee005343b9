import numpy as np
import pytest
import tifffile

import codedlight
from codedlight.fpm.diagnostics.scoring import score


@pytest.mark.parametrize(
    ("name", "least_db", "most_rad"),
    [("fpm_simulated", 43, 0.05), ("fpm_simulated_misaligned", 45, 0.06)],
)
def test_an_independent_simulation_is_recovered(shared, name, least_db, most_rad):
    amplitude, phase = tifffile.imread(shared / "captures" / name / "truth.tif")
    result = codedlight.reconstruct(shared / "captures" / name)
    found = score(result.image, amplitude * np.exp(1j * phase))
    assert found.psnr_db > least_db
    assert found.phase_rmse_rad < most_rad


def test_the_ring_capture_finds_its_unstated_focus(shared):
    capture = shared / "captures" / "fpm_phase_rings"
    result = codedlight.reconstruct(capture, quality="fast", region=(470, 440, 128, 128))
    # The frames' parallax gives the defocus over the array's distance: 150 µm at 106 mm.
    distance_mm = result.details["calibration"][0]["distance_mm"]
    defocus_um = abs(result.details["fit"][0]["defocus_um"]) * 106 / distance_mm
    assert defocus_um == pytest.approx(150, abs=10)
    assert result.verdict == "fits"
