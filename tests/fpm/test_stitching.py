from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codedlight
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.diagnostics.verdict import TileDiagnostics
from codedlight.fpm.physics import sampling
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.solvers.jobs import TileStore
from codedlight.fpm.solvers.stitching import Stitching
from codedlight.fpm.solvers.tile_solver import SolvedTile
from codedlight.fpm.specimens import cells


@given(st.integers(16, 500), st.integers(16, 500), st.integers(0, 99))
def test_tiles_with_any_phase_offsets_join_into_the_field(bench, height, width, seed):
    field, random = Window(0, 0, height, width), np.random.default_rng(seed)
    image = np.exp(1j * np.hypot(*np.indices(field.shape)) / 50).astype(np.complex64)
    windows = sampling.tile_windows(bench.setup(), field)
    tiles = [image[w.rows, w.columns] * np.exp(2j * np.pi * random.random()) for w in windows]
    ratio = Stitching(windows, tiles.__getitem__).read(field) / image
    assert abs(ratio - ratio.mean()).max() < 0.02


@pytest.fixture(scope="module")
def wide(bench):
    """Three tiles under bare LEDs, so that each sees other angles."""
    setup = bench.setup(leds={"shape": (5, 5), "pitch_mm": 6})
    zoom = sampling.upsampling(setup)
    return codedlight.simulate(setup, cells((48 * zoom, 450 * zoom), 1.625 / zoom), photons=1e5)


def test_a_wide_field_has_no_seam_and_none_of_the_lights_curvature(wide):
    result = codedlight.reconstruct(wide)
    assert result.details["fit"][0]["tiles"] == 3
    error = np.angle(result.image * wide.truth.conj()).mean(axis=0)
    assert abs(np.diff(error)).max() < 0.03
    assert score(result.image, wide.truth).phase_rmse_rad < 0.15


def test_a_region_is_that_part_of_the_whole(wide):
    run = partial(codedlight.prepare, wide.setup, quality="fast")
    whole, part = run()(wide.data).amplitude, run(region=(300, 5, 60, 30))(wide.data).amplitude
    zoom = len(whole) // 48
    expected = whole[5 * zoom : 35 * zoom, 300 * zoom : 360 * zoom]
    assert abs(part - expected).mean() < 0.01 * expected.mean()


def test_a_stored_tile_counts_as_done_only_if_its_diagnostics_can_be_read(tmp_path):
    store, diagnostics = TileStore(tmp_path), TileDiagnostics([3.0, 0.5], 7.0, 1, 2, blank="unlit")
    image = np.ones((1, 4, 4), np.complex64)
    store.put("key", SolvedTile(image, image.real, [diagnostics]))
    assert store.has("key")
    (read,) = store.diagnostics("key")
    assert (read.defocus_um, read.saturated_pixels, read.blank) == (3, 2, "unlit")
    (tmp_path / "key.json").write_text('[{"defocus_um": 3}]')
    assert not store.has("key")
