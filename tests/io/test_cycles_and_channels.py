"""Cycling patterns, spectra and decays load as people save them."""

import numpy as np
import pytest
import scipy.io
from PIL import Image

import codedlight
from codedlight import InputError
from codedlight.singlepixel.files.response import read_response
from codedlight.singlepixel.files.spectra import read_spectra

RANDOM = np.random.default_rng(0)
SETS = RANDOM.choice(np.int8([-1, 1]), (3, 10, 4, 6))
MOVIE = RANDOM.integers(50, 999, (7, 20))
NM = [500, 520, 540, 560, 580]
SPECTRA = RANDOM.poisson(np.array([1, 4, 9, 5, 2])[:, None] * RANDOM.uniform(50, 99, (3, 1, 20)))
RANDOM_10 = {"family": "random", "count": 10}


def saved(folder, name, values, header=""):
    if name.endswith(".csv"):
        np.savetxt(folder / name, values, "%g", ",", header=header, comments="")
    elif name.endswith(".mat"):
        scipy.io.savemat(folder / name, {"values": values})
    else:
        np.save(folder / name, values)
    return {"file": name}


def readings(folder, *arguments):
    return saved(folder, *arguments) | {"mode": "pairs", "unit": "photons"}


@pytest.mark.parametrize(
    ("name", "values", "keys"),
    [
        ("p.npy", SETS.reshape(30, 4, 6), {"per_frame": 10}),
        ("p.npy", SETS, {}),
        ("p.npy", SETS.reshape(3, 10, 24), {"per_frame": 10}),
        ("p.mat", SETS.transpose(2, 3, 1, 0), {}),
        ("p.csv", SETS.reshape(30, 24).T, {"per_frame": 10}),
    ],
)
def test_sets_of_patterns_come_in_their_order(name, values, keys, tmp_path, spi):
    spi(patterns=saved(tmp_path, name, values) | keys, readings=readings(tmp_path, "r.npy", MOVIE))
    codedlight.save_capture(codedlight.load(tmp_path), tmp_path / "copy")
    setup = codedlight.load(tmp_path / "copy").setup
    assert setup.cycle == 3
    np.testing.assert_array_equal(setup.of_set(2).patterns.stored_as_shown(), SETS[2])


def test_a_folder_of_bitmaps_for_each_set(tmp_path, spi):
    for number, picture in np.ndindex(3, 20):
        folder = tmp_path / "patterns" / f"set{number}"
        folder.mkdir(parents=True, exist_ok=True)
        lit = SETS[number, picture // 2] == (-1) ** picture
        Image.fromarray(lit).save(folder / f"{picture}.png")
    spi(patterns={"file": "patterns"}, readings=readings(tmp_path, "r.npy", MOVIE))
    setup = codedlight.load(tmp_path).setup
    np.testing.assert_array_equal(setup.of_set(1).patterns.stored_as_shown(), SETS[1])
    run = readings(tmp_path, "r.npy", MOVIE[:2].ravel())
    spi(patterns={"file": "patterns/set0"}, readings=run, axes={"names": ["t"]})
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, MOVIE[:2])


@pytest.mark.parametrize("name", ["r.csv", "r.npy"])
@pytest.mark.parametrize("shape", [(7, 20), (140,), (1, 140), (140, 1)])
def test_cycling_readings_are_cut_into_frames_or_ask_for_per_frame(name, shape, tmp_path, spi):
    table, patterns = readings(tmp_path, name, MOVIE.reshape(shape)), RANDOM_10 | {"count": 30}
    with pytest.raises(InputError, match=r"3 sets in turn, set \[patterns\] per_frame = 10"):
        codedlight.load(spi(patterns=patterns, readings=table))
    capture = codedlight.load(spi(patterns=patterns | {"per_frame": 10}, readings=table))
    np.testing.assert_array_equal(capture.data, MOVIE)


def test_init_and_check_see_the_cycle(tmp_path):
    saved(tmp_path, "patterns.npy", SETS.reshape(30, 4, 6))
    saved(tmp_path, "readings.csv", MOVIE)
    assert any("per_frame" in guess for guess in codedlight.init(tmp_path).guessed)
    facts = codedlight.check(tmp_path).facts
    assert facts["Patterns"].startswith("3 sets of 10, each 4 × 6")
    assert "125.0% of the patterns' in a whole cycle, and 41.7% in a frame" in facts["Sampling"]


@pytest.mark.parametrize(
    ("names", "name", "values", "header"),
    [
        ("c", "r.npy", SPECTRA[0].T, ""),
        ("c", "r.npy", SPECTRA[0].ravel(), ""),
        ("c", "r.csv", SPECTRA[0].T.ravel(), ""),
        ("c", "r.csv", SPECTRA[0].T, "a,b,c,d,e"),
        ("c", "r.csv", SPECTRA[0].T, "500,520,540,560,580"),
        ("c", "r.csv", np.c_[range(20), SPECTRA[0].T], "reading,500,520,540,560,580"),
        ("c", "r.csv", np.c_[range(20), SPECTRA[0].T], ",500,520,540,560,580"),
        ("c", "r.csv", SPECTRA[0, [1, 2, 0, 3, 4]].T, "520 nm,540 nm,500 nm,560 nm,580 nm"),
        ("c", "r.csv", np.c_[NM, SPECTRA[0]], ""),
        ("tc", "r.npy", SPECTRA.swapaxes(1, 2), ""),
        ("tc", "r.npy", SPECTRA.swapaxes(0, 1), ""),
        ("tc", "r.mat", SPECTRA.T, ""),
        ("tc", "r.csv", SPECTRA.swapaxes(1, 2).reshape(60, 5), "a,b,c,d,e"),
    ],
)
def test_channels_may_be_saved_first_last_or_as_columns(names, name, values, header, tmp_path, spi):
    axes = {"names": [*names], "wavelengths_nm": NM}
    spi(patterns=RANDOM_10, readings=readings(tmp_path, name, values, header), axes=axes)
    expected = SPECTRA if "t" in names else SPECTRA[0]
    np.testing.assert_array_equal(codedlight.load(tmp_path).data, expected)
    light = codedlight.check(tmp_path).facts["Light"]
    assert light == f"{expected.sum() / (expected.size / 10):.4g} photons a pair in all"


def test_as_many_bins_as_readings_are_told_apart_and_a_late_pulse_is_warned_of(tmp_path, spi):
    decays = RANDOM.poisson(np.roll(np.exp(-np.arange(20) / 6), 3)[:, None] * MOVIE[0])
    for values in (decays, decays.T):
        table, axes = readings(tmp_path, "r.npy", values), {"names": ["h"], "bin_ns": 0.5}
        capture = codedlight.load(spi(patterns=RANDOM_10, readings=table, axes=axes))
        np.testing.assert_array_equal(capture.data, decays)
    assert any("peaks after 1.5 ns" in line for line in codedlight.check(capture).warnings)


@pytest.mark.parametrize(
    ("name", "values", "header", "axes"),
    [
        ("r.csv", SPECTRA[0].T, ",".join(f"{nm} nm" for nm in NM), {"wavelengths_nm": (*NM,)}),
        ("r.csv", SPECTRA[0].T, "500,520,540,560,580", {"wavelengths_nm": (*NM,)}),
        (
            "r.csv",
            np.c_[range(20), SPECTRA[0].T],
            ",500,520,540,560,580",
            {"wavelengths_nm": (*NM,)},
        ),
        ("r.csv", SPECTRA[0].T, "0 ns,0.4 ns,0.8 ns,1.2 ns,1.6 ns", {"bin_ns": 0.4}),
        ("r.csv", SPECTRA[0].T, "a,b,c,d,e", {"names": ("c",)}),
        ("spectra.npy", SPECTRA, "", {"names": ("t", "c")}),
    ],
)
def test_init_drafts_the_channels_that_names_and_headers_tell(name, values, header, axes, tmp_path):
    saved(tmp_path, "patterns.npy", SETS[0])
    saved(tmp_path, name, values, header)
    codedlight.init(tmp_path)
    capture = codedlight.load(tmp_path)
    assert axes.items() <= vars(capture.setup.axes).items()
    assert capture.data.shape[-2:] == (5, 20)


def test_init_does_not_invent_the_width_of_a_bin(tmp_path):
    saved(tmp_path, "patterns.npy", SETS[0])
    saved(tmp_path, "decays.npy", SPECTRA[0])
    assert codedlight.init(tmp_path).missing == ("[axes] bin_ns",)
    with pytest.raises(InputError, match="bin_ns"):
        codedlight.load(tmp_path)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_wavelengths_and_times_may_be_any_column(tmp_path, order):
    def saved(header, *columns):
        rows = np.array([header, *zip(*columns, strict=True)])[:, order]
        np.savetxt(path := tmp_path / "table.csv", rows, "%s", ",")
        return path

    spectra = read_spectra(saved(["nm", "mCherry"], [500, 520, 540], [0, 4, 2]), [510, 530], 2)
    assert {name: list(values) for name, values in spectra.items()} == {"mCherry": [2, 3]}
    path = saved(["time (ps)", "counts"], [0, 500, 1000, 1500], [1, 9, 4, 2])
    right, wrong = (
        codedlight.SinglePixelSetup(image={"shape": (8, 8)}, axes={"names": ["h"], "bin_ns": ns})
        for ns in (0.5, 0.25)
    )
    assert read_response(path, right, {"h": 4}).tolist() == [1, 9, 4, 2]
    with pytest.raises(codedlight.InputError, match=r"rise by 0\.5 ns a bin"):
        read_response(path, wrong, {"h": 4})
