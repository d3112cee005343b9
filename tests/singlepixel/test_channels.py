"""Spectra and lifetimes, on readings from the benchmarks' own simulator."""

from functools import cache

import numpy as np
import pytest
from scipy.optimize import nnls

import codedlight
from benchmarks import spi_dyes as dyes
from codedlight import Capture, InputError
from codedlight.cli import main
from codedlight.core.schema import Axes
from codedlight.napari.layers import Origin, result_layers
from codedlight.singlepixel.lifetimes.fitting import fit_background, fit_instrument
from codedlight.singlepixel.sharing.channels.noise import directions
from codedlight.singlepixel.unmixing import amounts

NM = np.linspace(450, 700, 24)
SPECTRUM = {"names": ["c"], "wavelengths_nm": NM.tolist()}
BINS = {"names": ["h"], "bin_ns": 12.5 / 32, "period_ns": 12.5}
PATTERNS, SPECTRA = dyes.coarse_patterns(100, 16), dyes.emission([500, 570, 640], NM)
ROWS, COLUMNS = np.indices((32, 32))
DISCS = (
    np.array([np.hypot(ROWS - y, COLUMNS - x) < 6 for y, x in ((8, 9), (23, 8), (15, 24))]) * 1.0
)
CUBE, TRUE_NS, PULSE = np.tensordot(SPECTRA.T, DISCS, 1), np.array([1, 2.2, 3.5]), (1.2, 0.15)
DECAYS = np.tensordot(dyes.decays(TRUE_NS, PULSE).T, DISCS, 1)
RESPONSE = 1e5 * dyes.decays([1e-3], PULSE)[0] + 20


def instrument(axes, **readings):
    return codedlight.SinglePixelSetup(
        image={"shape": (32, 32)},
        patterns={"array": PATTERNS},
        readings={"mode": "pairs", "unit": "photons"} | readings,
        axes=axes,
    )


def counted(cube, photons=5000, **keys):
    return dyes.counted(PATTERNS, cube, photons, np.random.default_rng(0), **keys)


def error(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


def medians(lifetimes):
    return [np.median(lifetimes[disc > 0]) for disc in DISCS]


@cache
def solver():
    return codedlight.prepare(instrument(SPECTRUM))


@cache
def spectral():
    return solver()(counted(CUBE)[0])


def test_noise_adds_no_profile_and_a_faint_one_in_the_brightest_columns_is_kept():
    noise = np.random.default_rng(0).normal(size=(20, 32, 166))
    assert sum(directions(each, each[:, :0], 4)[0].shape[1] for each in noise) <= 1
    signal = np.zeros((32, 166))
    signal[:16, :4], signal[16:, 0] = 20, 3  # The second is far below the edge for all columns.
    assert directions(noise[0] + signal, signal[:, :0], 4)[0].shape[1] == 2


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
def test_channels_together_beat_channels_alone_and_an_empty_one_is_no_fault(mode):
    counts, truth = counted(CUBE, 1500, mode=mode)
    together = codedlight.prepare(instrument(SPECTRUM, mode=mode))(counts)
    alone = codedlight.prepare(instrument({"names": ["c"]}, mode=mode))(counts[4:20])
    assert (together.details["dyes"], together.verdict) == (3, "fits")
    assert error(together.image[4:20], truth[4:20]) < 0.85 * error(alone.image, truth[4:20])


def test_a_dye_that_is_there_for_one_frame_of_many_keeps_its_light():
    counts, _ = counted(np.tensordot(SPECTRA[:1].T, DISCS[:1], 1)[None].repeat(40, 0), 40 * 5000)
    bead = np.zeros((32, 32))
    bead[20:24, 20:24] = 1
    extra, truth = counted(SPECTRA[2][:, None, None] * bead, 300)
    counts[4] += extra  # Not one of the frames that are sampled.
    counts[7] = 0
    run = codedlight.prepare(instrument(SPECTRUM | {"names": ["c", "t"]}), quality="fast")
    result = run(counts.swapaxes(0, 1))
    near = result.image[17:, :, 17:27, 17:27].sum((0, 2, 3)) / truth[17:].sum()
    assert near[4] == pytest.approx(1, abs=0.25)
    assert near[5] < 0.05
    np.testing.assert_array_equal(np.argwhere(result.frame_verdicts == "doubtful")[:, 1], [7] * 24)


def test_faults_that_the_sum_shows_are_undone_in_every_channel():
    counts, truth = counted(CUBE)
    faulty = counts * 0.5 + 40
    faulty[:, 120:-1] = faulty[:, 121:]
    result = codedlight.reconstruct(Capture(instrument(SPECTRUM, unit=None), faulty))
    assert result.details["calibration"]["readings"]["offset"] == pytest.approx(40, abs=3)
    assert (len(result.details["slips"]), result.verdict) == (1, "fits")
    assert error(2 * result.image, truth) < 1.2 * error(spectral().image, truth)


def test_one_channel_out_of_step_is_doubted_although_the_sum_fits():
    counts, _ = counted(CUBE, 50_000)
    counts[8] = np.roll(counts[8], 2)
    assert f"at {NM[8]:g} nm" in " ".join(solver()(counts).doubts)


def test_cycling_patterns_share_a_spectral_movie_between_time_points():
    patterns = {"array": np.concatenate([PATTERNS[np.r_[0, n:100:3]][:33] for n in (1, 2, 3)])}
    setup = instrument(SPECTRUM | {"names": ["t", "c"]}).replace(
        patterns=patterns | {"per_frame": 33}
    )
    capture = codedlight.simulate(setup, np.stack([CUBE] * 6), photons=5000)
    shared, alone = (
        error(codedlight.prepare(setup, neighbours=n, quality="fast")(capture).image, capture.truth)
        for n in (None, 0)
    )
    assert shared < 0.7 * alone


def test_amounts_are_those_of_non_negative_least_squares():
    rng = np.random.default_rng(0)
    spectra, pixels = rng.random((5, 8)), rng.normal(0.3, 1, (8, 50))
    expected = np.transpose([nnls(spectra.T, pixel)[0] for pixel in pixels.T])
    np.testing.assert_allclose(amounts(spectra, pixels), expected, atol=1e-8)


def test_dye_maps_come_from_a_table_or_from_the_purest_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = spectral().unmix()
    np.testing.assert_allclose(list(found.details["spectra"].values()), SPECTRA, atol=0.015)
    spectral().save("cells.ome.tif")
    nm = np.arange(400.0, 750)
    table = np.c_[nm, 100 * dyes.emission([500, 570, 640], nm).T]
    for columns, code in ((4, 0), (3, 3)):
        header = ",".join(["nm", "gfp", "tritc", "cy5"][:columns])
        np.savetxt("dyes.csv", table[:, :columns], delimiter=",", header=header, comments="")
        with pytest.raises(SystemExit, match=str(code)):
            main(["unmix", "cells.ome.tif", "-o", f"{code}.ome.tif", "--spectra", "dyes.csv"])
    given = codedlight.open_result("0.ome.tif")
    assert given.layout.labels == ("gfp", "tritc", "cy5")
    np.testing.assert_allclose(given.image[...].sum((1, 2)), 5000 / 3, rtol=0.1)
    with pytest.raises(InputError, match="cannot tell"):
        spectral().unmix(SPECTRA[[0, 0, 1]])


@pytest.mark.parametrize(("response", "late_ns"), [(RESPONSE, 0), (RESPONSE, -0.2), (None, 0)])
def test_a_late_or_unknown_pulse_and_a_background_are_found_in_the_whole_decay(response, late_ns):
    decays = dyes.decays(TRUE_NS, (PULSE[0] + late_ns, PULSE[1]))
    whole = np.random.default_rng(0).poisson(2e6 * (0.9 * decays.mean(0) + 0.1 / 32))
    model, _ = fit_instrument(Axes(**BINS), response, whole, whole**0.5)
    np.testing.assert_allclose(model.lifetimes_ns(decays @ model.times_ns), TRUE_NS, rtol=0.03)
    background = fit_background(model, whole, whole**0.5).background
    assert background / whole.sum() == pytest.approx(0.1, abs=0.015)


def test_a_long_lifetime_in_one_place_is_no_background_in_the_others():
    true_ns, maps = np.array([0.6, 7.0]), np.zeros((2, *DECAYS.shape[1:]))
    maps[0, 4:14, 4:14] = maps[1, 18:28, 18:28] = 1
    data = counted(np.tensordot(dyes.decays(true_ns, PULSE).T, maps, 1), 100_000)[0]
    result = codedlight.reconstruct(Capture(instrument(BINS, response=RESPONSE), data))
    assert result.details["decays"]["backgrounds"][0] < 0.003
    found = [np.median(result.lifetime_ns[one > 0]) for one in maps]
    np.testing.assert_allclose(found, true_ns, rtol=0.2)


def test_a_period_in_megahertz_is_doubted():
    setup = instrument(BINS | {"period_ns": 80}, response=RESPONSE)
    result = codedlight.reconstruct(Capture(setup, counted(DECAYS, 20_000)[0]))
    assert "runs on from the last bin" in result.doubts[0]


def test_the_dyes_hold_the_light_that_was_counted_and_a_surplus_one_is_doubted():
    data, truth = counted(CUBE, 10_000)
    balanced = instrument(SPECTRUM).replace(patterns={"array": PATTERNS[1:]})
    result = codedlight.reconstruct(Capture(balanced, data[:, 2:]))
    assert result.image.sum() == pytest.approx(truth.sum(), rel=0.02)
    assert "parts of one dye" in result.unmix(count=result.details["profiles"] + 1).doubts[-1]


def test_lifetimes_and_phasors_are_right_through_dark_counts_and_once_reopened(tmp_path):
    capture = Capture(instrument(BINS, response=RESPONSE), counted(DECAYS, 20_000, dark=30)[0])
    codedlight.reconstruct(capture, out=tmp_path / "r.ome.zarr", report=tmp_path / "r.html")
    result = codedlight.open_result(tmp_path / "r.ome.zarr")
    np.testing.assert_allclose(medians(result.lifetime_ns), TRUE_NS, rtol=0.04)
    assert np.isnan(result.lifetime_ns[28:, 20:]).all()
    phasors, turn = result.phasors(), 2 * np.pi / 12.5 * TRUE_NS
    np.testing.assert_allclose(medians(phasors.real), 1 / (1 + turn**2), atol=0.03)
    np.testing.assert_allclose(medians(phasors.imag), turn / (1 + turn**2), atol=0.03)
    assert "Phasor plot at 80 MHz" in (tmp_path / "r.html").read_text("utf-8")
    layers = {
        look["name"]: (data, look) for data, look, _ in result_layers(Origin("r", result=result))
    }
    data, look = layers["r lifetime (ns)"]
    np.testing.assert_array_equal(data[17], result.lifetime_ns)
    assert (look["units"][0], look["scale"][0], len(layers)) == ("ns", 12.5 / 32, 3)


def test_arrival_times_that_run_backwards_are_doubted():
    result = codedlight.prepare(instrument(BINS))(counted(DECAYS)[0][::-1])
    assert "fluorescence decay" in result.doubts[0]


def test_each_dye_of_a_spectrum_with_bins_has_its_own_lifetime_and_intervals_hold():
    cube = np.einsum("dh,dc,dyx->hcyx", dyes.decays(TRUE_NS), SPECTRA[:, ::4], DISCS)
    axes = BINS | {"names": ["h", "c"], "wavelengths_nm": NM[::4].tolist()}
    counts, truth = counted(cube, 20_000)
    result = codedlight.prepare(instrument(axes), model="nuclei", intervals=True)(counts)
    lifetimes = result.unmix(SPECTRA[:, ::4]).lifetime_ns
    np.testing.assert_allclose(np.diag([medians(each) for each in lifetimes]), TRUE_NS, rtol=0.05)
    assert 0.7 < np.mean(abs(result.image - truth) <= result.interval.image) < 0.99
