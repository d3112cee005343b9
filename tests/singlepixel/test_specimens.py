import numpy as np
import pytest
from scipy import ndimage

from codedlight import InputError
from codedlight.fpm import specimens as fpm_specimens
from codedlight.singlepixel import specimens

SMALL = {"shape": (64, 64), "diameter_px": 12}


def centres(image):
    labels, count = ndimage.label(image > 0.05)
    return np.array(ndimage.center_of_mass(image, labels, range(1, count + 1)))


def test_each_cell_moves_its_own_way_at_about_the_stated_speed():
    before, after = map(centres, specimens.movie(2, **SMALL, speed_px=0.5, events={}))
    moves = after[np.linalg.norm(before[:, None] - after, axis=2).argmin(axis=1)] - before
    assert np.linalg.norm(moves, axis=1).mean() == pytest.approx(0.5, rel=0.3)
    assert np.linalg.norm(moves.mean(axis=0)) < 0.3


def test_a_flash_lasts_one_frame_and_a_division_keeps_the_light():
    frames = specimens.movie(5, **SMALL, speed_px=0, events={1: "flash", 3: "division"})
    assert np.array_equal(frames[0], frames[2])
    assert (frames[1] / frames[0].clip(min=1e-3)).max() == pytest.approx(2.5, rel=1e-3)
    assert abs(frames[3] - frames[2]).max() > 0.3
    assert frames[3].sum() == pytest.approx(frames[2].sum(), rel=0.02)
    with pytest.raises(InputError, match="no event 'flesh'"):
        specimens.movie(2, events={1: "flesh"})


def test_a_volume_holds_round_nuclei():
    stack = specimens.volume(21, (32, 32), diameter_px=14)
    lit = np.nonzero(stack > 0.3 * stack.max())
    depth, height, width = (np.ptp(axis) for axis in lit)
    assert depth == pytest.approx((height + width) / 2, rel=0.25)


def test_three_dyes_lie_on_different_structures_and_peak_at_their_own_colours():
    maps = specimens.dye_maps(**SMALL).reshape(3, -1)
    assert np.corrcoef(maps)[np.triu_indices(3, 1)].max() < 0.4
    wavelengths_nm = np.arange(430, 700, 10)
    spectra = specimens.dye_spectra(wavelengths_nm)
    assert wavelengths_nm[spectra.argmax(axis=1)].tolist() == [470, 530, 600]
    np.testing.assert_allclose(spectra.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(("lifetime_ns", "width_ns"), [(3.0, 0.2), (0.4, 0.0), (0.0, 0.3)])
def test_decays_are_the_histogram_of_photons_that_wrap_past_the_next_pulse(lifetime_ns, width_ns):
    rng, photons = np.random.default_rng(0), 400_000
    arrivals = rng.normal(0.5, width_ns, photons) + rng.exponential(lifetime_ns, photons)
    counted = np.histogram(arrivals % 8, 16, (0, 8))[0] / photons
    shares = specimens.decays(lifetime_ns, 16, 0.5, period_ns=8, delay_ns=0.5, width_ns=width_ns)
    np.testing.assert_allclose(shares, counted, atol=0.003)


def test_every_nucleus_has_one_lifetime():
    image, lifetime_ns = specimens.lifetime_map(**SMALL)
    labels, count = ndimage.label(image > 0.2)
    cells = range(1, count + 1)
    assert max(ndimage.standard_deviation(lifetime_ns, labels, cells)) < 0.01
    means = ndimage.mean(lifetime_ns, labels, cells)
    assert (min(means), max(means)) == pytest.approx((1, 3.5), abs=0.01)
    assert specimens.decays(lifetime_ns, 8, 1.0).shape == (8, 64, 64)


def test_unstained_cells_do_not_start_on_each_other_in_a_small_field():
    for seed in range(6):
        assert np.angle(fpm_specimens.movie(1, (128, 128), 0.8, seed=seed)).max() <= 1.5


def test_unstained_cells_move_and_gain_the_stated_phase():
    frames = fpm_specimens.movie(6, (160, 160), 0.8, growth=0.04)
    np.testing.assert_allclose(abs(frames), 1, atol=1e-6)
    masses = np.angle(frames).sum(axis=(1, 2))
    np.testing.assert_allclose(masses / masses[0], 1.04 ** np.arange(6), rtol=2e-3)
    still = fpm_specimens.movie(6, (160, 160), 0.8, growth=0.04, speed_um=0)
    assert abs(frames[-1] - still[-1]).max() > 0.1
