"""Spectral channels and arrival-time bins, in setups, captures and results."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaozarrs

import codedlight
from codedlight import InputError
from codedlight.core.layout import Layout
from codedlight.core.schema import Axes
from codedlight.io.ome.results import read_result, write_result

LENGTHS = {"t": 2, "z": 3, "c": 2, "h": 4, "p": 2}
NM = [510.0, 580.5]


def axes_for(names):
    keys = {"wavelengths_nm": NM} if "c" in names else {}
    return {"names": tuple(names)} | keys | ({"bin_ns": 0.3907} if "h" in names else {})


def setup_with(axes, **readings):
    return codedlight.SinglePixelSetup(
        image={"shape": (8, 8)},
        patterns={"family": "hadamard"},
        readings={"mode": "pairs"} | readings,
        axes=axes,
    )


@pytest.mark.parametrize("names", ["h", "zh", "hct", "hzpct"])
def test_channels_and_bins_come_back_and_other_readers_see_them(tmp_path, names):
    shape = (*(LENGTHS[name] for name in names), 5, 7)
    layout = Layout.of(Axes(**axes_for(names)), shape, 0.5)
    image = np.random.default_rng(0).random(shape, np.float32)
    for path in (tmp_path / "r.ome.tif", tmp_path / "r.ome.zarr"):
        write_result(path, image, layout)
        np.testing.assert_array_equal(read_result(path).image[...], image)
        assert read_result(path).layout == layout
    yaozarrs.validate_zarr_store(path)
    with tifffile.TiffFile(tmp_path / "r.ome.tif") as tiff:
        letters, seen, xml = tiff.series[0].axes.lower(), tiff.asarray(), tiff.ome_metadata
    first = image.take(0, names.index("p")) if "p" in names else image
    order = [(names.replace("p", "") + "yx").index(letter) for letter in letters]
    np.testing.assert_array_equal(seen, first.transpose(order))
    assert '<ModuloAlongT Type="lifetime" TypeDescription="TCSPC" Unit="ps"' in xml
    assert ('EmissionWavelength="580.5"' in xml) == ("c" in names)


@pytest.mark.parametrize(
    ("axes", "leading", "words"),
    [
        ({"wavelengths_nm": NM}, (2,), 'Add "c" to names'),
        ({"names": ["c"], "wavelengths_nm": [0.51, 0.58]}, (2,), "Give nanometres"),
        (axes_for("c"), (3,), "3 channels, but 2 values"),
        ({"names": ["h"]}, (4,), "bin_ns is missing"),
        (axes_for("h") | {"period_ns": 1}, (4,), "last longer than"),
        (axes_for("h"), (), "no h"),
    ],
)
def test_axes_that_do_not_fit_the_data_are_refused(axes, leading, words):
    with pytest.raises(InputError, match=words):
        codedlight.simulate(setup_with(axes), np.ones((*leading, 8, 8)))


@pytest.mark.parametrize("axes", [axes_for("h"), {"wavelengths_nm": NM}])
def test_fpm_refuses_spectra_and_arrival_times(axes):
    with pytest.raises(InputError, match="FPM"):
        codedlight.load_setup(Path(__file__).parents[1] / "fixtures/format1/fpm").replace(axes=axes)


def test_channels_and_bins_share_a_pairs_photons_and_the_dark_counts():
    images = np.ones((4, 2, 2, 8, 8)) * np.array([8, 4, 3, 0])[:, None, None, None, None]
    images[:, 1] *= 5
    dark = {"unit": "photons", "pattern_us": 1e3, "dark_counts_per_s": 4e5}
    capture = codedlight.simulate(setup_with(axes_for("htc"), **dark), images, photons=3e4)
    pairs = capture.data.reshape(4, 2, 2, -1, 2).sum(-1).mean(-1)
    expected = 1000 * np.array([8, 4, 3, 0]) + 2 * 400 / 4
    np.testing.assert_allclose(
        pairs, np.broadcast_to(expected[:, None, None], pairs.shape), atol=40
    )


def test_a_response_is_saved_with_its_capture_and_read_beside_its_times(tmp_path):
    counts = [1, 90, 20, 2]
    capture = codedlight.simulate(setup_with(axes_for("h"), response=counts), np.ones((4, 8, 8)))
    toml = codedlight.save_capture(capture, tmp_path / "c")
    assert codedlight.load(toml).setup.readings.response_array.tolist() == counts
    (toml.parent / "irf.csv").write_text("time (ns),counts\n0,1\n0.4,90\n0.8,20\n1.2,2\n")
    toml.write_text(toml.read_text().replace("response.npy", "irf.csv"))
    assert codedlight.load(toml).setup.readings.response_array.tolist() == counts
    (toml.parent / "irf.csv").write_text("1\n90\n20\n")
    with pytest.raises(InputError, match="same bins"):
        codedlight.load(toml)
