"""The setup of half discs and half rings."""

import numpy as np
import pytest

import codedlight
from codedlight.core.errors import InputError
from codedlight.fpm.physics.leds import illumination_na, pattern_weights

OPTICS = {
    "wavelength_nm": 520,
    "numerical_aperture": 0.4,
    "magnification": 20,
    "camera_pixel_um": 5,
}
HALVES = {"family": "half-discs", "angles_deg": [90, 270, 0, 180]}


def setup_of(**patterns):
    return codedlight.FpmSetup(optics=OPTICS, patterns=HALVES | patterns)


@pytest.mark.parametrize("inner_na", [0, 0.3])
def test_virtual_leds_have_the_centroid_of_a_half_ring(inner_na):
    setup = setup_of(inner_na=inner_na)
    centroids = pattern_weights(setup) @ illumination_na(setup.leds)
    radius = 4 / (3 * np.pi) * (0.4**3 - inner_na**3) / (0.4**2 - inner_na**2)
    assert centroids / radius == pytest.approx(
        np.array([[0, 1], [0, -1], [1, 0], [-1, 0]]), abs=0.03
    )


def test_virtual_leds_follow_a_change_of_the_ring():
    narrow = setup_of().replace(patterns=HALVES | {"outer_na": 0.2})
    assert np.hypot(*narrow.leds.na.T).max() == pytest.approx(0.2, rel=0.01)


def test_half_discs_of_a_real_array_leave_the_dividing_line_dark():
    leds = {"layout": "grid", "shape": [3, 3], "pitch_mm": 4, "distance_mm": 50}
    setup = codedlight.FpmSetup(optics=OPTICS, leds=leds, patterns=HALVES)
    assert pattern_weights(setup)[0].tolist() == [0] * 6 + [1] * 3


def test_half_discs_are_saved_and_loaded_with_no_led_table(tmp_path):
    setup = setup_of(inner_na=0.3)
    path = codedlight.save_setup(setup, tmp_path / "setup")
    assert "leds" not in path.read_text()
    assert [file.name for file in path.parent.glob("*.csv")] == []
    assert codedlight.load_setup(path) == setup


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        ({"angles_deg": None}, "need angles_deg"),
        ({"angles_deg": list(range(9))}, "up to 8"),
        ({"inner_na": 0.5}, "no light within"),
        ({"inner_na": 0.3, "outer_na": 0.2}, "not below"),
        ({"family": None}, "need family"),
        ({"family": "half discs"}, "half-discs"),
        ({"array": np.ones((4, 9))}, "both"),
    ],
)
def test_impossible_half_discs_are_refused_by_name(patterns, words):
    with pytest.raises(InputError, match=words):
        setup_of(**patterns)


def test_the_operator_gives_what_simulate_does():
    setup, random = setup_of(), np.random.default_rng(0)
    specimen = np.exp(0.1j * random.normal(size=(32, 32)))
    frames = codedlight.simulate(setup, specimen, photons=None).data
    assert frames.mean() == pytest.approx(1, abs=0.05)
    assert np.allclose(codedlight.operator(setup).forward(specimen).numpy(), frames, atol=1e-4)


def test_verbs_that_need_real_leds_say_so():
    with pytest.raises(InputError, match="needs real LEDs"):
        codedlight.design(setup_of(), count=4)
