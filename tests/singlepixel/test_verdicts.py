import numpy as np
import pytest

from codedlight import SinglePixelSetup, design, load, open_result, prepare, simulate
from codedlight.singlepixel.specimens import nuclei

CELLS = nuclei(12, (64, 64), diameter_px=14)
SEQUENCY = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": 120}
RANDOM = {"family": "random", "shape": (32, 32), "count": 200}


def instrument(patterns, mode="pairs", **readings):
    return SinglePixelSetup(
        image={"shape": (64, 64)}, patterns=patterns, readings={"mode": mode, **readings}
    )


def record(patterns, mode="pairs", images=CELLS, photons=3000):
    capture = simulate(instrument(patterns, mode), images, photons=photons)
    return capture.setup, capture.data


def solve(setup, readings, **options):
    return prepare(setup, quality="fast", **options)(readings)


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM, {"family": "fourier", "count": 120}])
def test_a_good_capture_fits_within_its_noise(patterns, mode):
    result = solve(*record(patterns, mode, photons=2e4))
    assert result.verdict == "fits"
    assert 0.2 < result.misfit < 1.2


@pytest.mark.parametrize("photons", [3000, 1e7])
def test_excess_noise_flicker_and_bleaching_raise_no_doubt(photons):
    setup, readings = record(SEQUENCY, photons=photons)
    rng = np.random.default_rng(0)
    readings = abs(readings + rng.normal(size=readings.shape) * np.sqrt(2 * readings))
    readings *= rng.normal(1, 0.01, readings.shape) * np.linspace(1, 0.9, readings.shape[1])
    assert solve(setup, readings).verdict == "fits"


@pytest.mark.parametrize("unit", ["photons", None])
@pytest.mark.parametrize("by", [1, -1])
def test_back_projection_repairs_nothing_and_doubts_pairs_that_are_out_of_step(by, unit):
    _, readings = record(RANDOM)
    setup, moved = instrument(RANDOM, unit=unit), np.roll(readings[0], by) * (1 if unit else 1e-9)
    assert "complements" in solve(setup, moved, method="back-projection").doubts[0]


@pytest.mark.parametrize(
    ("shown", "stated"),
    [
        (SEQUENCY, SEQUENCY | {"order": "cake-cutting"}),
        (SEQUENCY, RANDOM | {"count": 120}),
        (RANDOM | {"count": 120}, SEQUENCY),
        (RANDOM, RANDOM | {"seed": 1}),
    ],
)
def test_the_wrong_patterns_are_doubted(shown, stated):
    _, readings = record(shown, photons=2e4)
    assert solve(instrument(stated, unit="photons"), readings).verdict == "doubtful"


@pytest.mark.parametrize("stated", ["natural", "sequency", "cake-cutting"])
def test_a_complete_hadamard_set_in_the_wrong_order_is_doubted(stated):
    hadamard = {"family": "hadamard", "shape": (32, 32)}
    _, readings = record(hadamard | {"order": "walsh"}, "differences", CELLS[0], 1e5)
    assert solve(instrument(hadamard | {"order": stated}, "differences"), readings).doubts


@pytest.mark.parametrize("unit", ["photons", None])
@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM | {"count": 400}])
def test_one_bad_frame_in_a_long_series_is_named_and_the_rest_stand(patterns, mode, unit, tmp_path):
    _, readings = record(patterns, mode, np.resize(CELLS, (120, 64, 64)), 3e4)
    readings[37] = np.random.default_rng(0).permutation(readings[37])
    solve(instrument(patterns, mode, unit=unit), readings).save(tmp_path / "series.ome.tif")
    result = open_result(tmp_path / "series.ome.tif")
    assert result.verdict == "doubtful"
    assert result.frame_verdicts.tolist() == ["fits"] * 37 + ["doubtful"] + ["fits"] * 82
    assert "In doubt: 1 of 120 images (t = 38, counted from 1). The rest stand." in result.notes


def test_frame_verdicts_have_the_shape_of_the_leading_axes():
    setup, readings = record(SEQUENCY, images=CELLS.reshape(3, 4, 64, 64))
    readings[2, 1] = 0
    assert np.argwhere(solve(setup, readings).frame_verdicts != "fits").tolist() == [[2, 1]]
    assert solve(setup, readings[0, 0]).frame_verdicts.tolist() == "fits"


@pytest.mark.parametrize("mode", ["differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM])
def test_readings_of_unknown_noise_are_checked_against_each_other(patterns, mode):
    _, readings = record(patterns, mode, photons=2e4)
    assert solve(instrument(patterns, mode), readings[0]).verdict == "fits"


@pytest.mark.parametrize("count", [5, 120])
def test_a_black_image_of_lit_readings_never_fits(count):
    setup, readings = record(SEQUENCY | {"count": count}, "differences")
    assert solve(setup, -readings[0]).verdict == "doubtful"


@pytest.mark.parametrize(
    ("patterns", "mode", "unit", "method", "words"),
    [
        (SEQUENCY | {"count": 5}, "pairs", "photons", "auto", "fewer than 32"),
        (SEQUENCY, "pairs", "photons", "back-projection", "another method"),
    ],
)
def test_without_redundancy_the_result_says_it_cannot_be_checked(
    patterns, mode, unit, method, words
):
    _, readings = record(patterns, mode)
    result = solve(instrument(patterns, mode, unit=unit), readings, method=method)
    assert (result.verdict, result.misfit) == ("unchecked", None)
    assert any("cannot be checked" in note and words in note for note in result.notes)


@pytest.mark.parametrize("photons", [None, 1e5])
@pytest.mark.parametrize("count", [120, 1024])
def test_drawn_targets_are_not_taken_for_scrambled_readings(count, photons):
    y, x = np.indices((64, 64))
    targets = [
        (abs(y - 31.5) < 16) & (abs(x - 31.5) < 16),
        np.hypot(y - 31.5, x - 31.5) < 20,
        (y // 8 + x // 8) % 2,
        x // 8 % 2,
        (y // 13 + x // 13) % 2,
        1 + np.cos(x / 2 + y / 3),
        x / 63,
        np.ones_like(x),
        (y == 20) & (x == 41),
    ]
    setup, readings = record(SEQUENCY | {"count": count}, "pairs", np.array(targets), photons)
    run = prepare(setup, quality="fast")
    assert [run(frame).doubts for frame in readings] == [()] * len(targets)


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
def test_dark_counts_alone_are_called_blank_and_nothing_else(mode):
    counts = np.random.default_rng(0).poisson(2, (3, 120, 2))
    readings = {"pairs": counts, "differences": np.diff(counts), "single": counts[..., 0]}[mode]
    setup = instrument(SEQUENCY, mode, unit="photons")
    assert solve(setup, readings.reshape(3, -1)).details["failed_tests"] == ["blank"]


def test_a_model_passes_good_readings_and_doubts_shuffled_ones():
    setup = design(SinglePixelSetup(image={"shape": (128, 128)}), count=60, model="nuclei")
    capture = simulate(setup, nuclei(4), photons=3000)
    run = prepare(capture.setup, model="nuclei", quality="fast")
    assert run(capture.data).verdict == "fits"
    assert run(np.random.default_rng(0).permuted(capture.data, axis=1)).verdict == "doubtful"


@pytest.mark.parametrize("name", ["spi_jaszczak", "spi_hadamard", "spi_gaussian_blocks"])
def test_a_real_capture_is_doubted_only_once_its_readings_are_shuffled(shared, name):
    capture = load(shared / "captures" / name)
    run, readings = prepare(capture.setup, quality="fast"), capture.data[...]
    result, moved = run(readings), run(np.roll(readings, 1, axis=-1))
    assert result.verdict == "fits"
    assert moved.doubts or np.corrcoef(moved.image.ravel(), result.image.ravel())[0, 1] > 0.97
    assert run(np.random.default_rng(0).permuted(readings, axis=-1)).doubts


@pytest.mark.parametrize(("photons", "failed"), [(200, ["noisy"]), (10_000, [])])
def test_an_image_is_doubted_if_a_second_exposure_would_differ(photons, failed):
    same = np.repeat(CELLS[:1] + 0.5, 12, axis=0)
    result = solve(*record(SEQUENCY | {"count": 400}, images=same, photons=photons))
    assert result.details["failed_tests"] == failed
    alike = np.median(np.corrcoef(result.image.reshape(12, -1))[0, 1:])
    assert (alike < 0.7) == bool(failed)


def test_an_even_field_is_not_doubted_for_its_noise():
    setup, readings = record(SEQUENCY, images=np.ones((12, 64, 64)))
    assert not any(solve(setup, frame).doubts for frame in readings)
