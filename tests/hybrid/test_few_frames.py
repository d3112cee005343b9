import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch

import codedlight
from codedlight.fpm import charts
from codedlight.fpm.diagnostics.evaluation import blank_noise
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.learned.normalisation import absolute_errors
from codedlight.fpm.learned.solver import LearnedSolver
from codedlight.fpm.setup import Leds, Patterns
from codedlight.fpm.simulation import paper_instrument
from codedlight.fpm.solvers.regularisers import Proximal, TotalVariation
from codedlight.fpm.specimens import cells
from codedlight.learning.model import SHIPPED, load_model

TEN = codedlight.design(paper_instrument(), count=10)
PIXEL_UM = 6.5 / 4 / 4
SHAPE = (192, 192)


def solved(capture, **options):
    return codedlight.prepare(capture.setup, **options)(capture.data)


@pytest.fixture(scope="module")
def smear():
    return codedlight.simulate(TEN, cells(SHAPE, PIXEL_UM), photons=3000)


@pytest.fixture(scope="module")
def physics_db(smear):
    return score(solved(smear).image, smear.truth).psnr_db


@pytest.mark.parametrize("kind", ["variation", "proximal"])
def test_a_regularisers_gradient_is_the_slope_of_its_loss(kind):
    torch.manual_seed(0)
    origin, point, step = torch.randn(3, 16, 24, dtype=torch.complex64) / 20
    start = origin
    if kind == "variation":
        regulariser = TotalVariation(start, SimpleNamespace(spectrum=torch.ones(16, 24)), 1.0)
    else:
        regulariser = Proximal(
            start, SimpleNamespace(radii_px=(3, 4)), 0.1 + torch.rand(2, 16, 24), step.flip(0).sgn()
        )
    rise = (regulariser(point + 0.01 * step)[0] - regulariser(point - 0.01 * step)[0]) / 0.02
    assert (regulariser(point)[1].conj() * step).real.sum() == pytest.approx(rise, rel=0.01)


def test_ten_frames_without_a_model_beat_the_bright_field_image(smear, physics_db):
    plain = score(solved(smear, method="bright-field").image, smear.truth)
    assert physics_db > plain.psnr_db + 3


@pytest.mark.parametrize("exposure", [0.2, 8])
def test_dark_field_frames_exposed_differently_give_nearly_the_same_image(
    smear, physics_db, exposure
):
    frames = smear.data * np.where(np.arange(10) < 3, 1, exposure)[:, None, None]
    found = score(codedlight.prepare(TEN)(frames).image, smear.truth)
    assert found.psnr_db > physics_db - 1
    assert found.phase_rmse_rad < 0.06


def test_patterns_that_mix_bright_and_dark_field_at_random_are_solved_too(smear):
    groups = np.random.default_rng(0).permutation(121) % 10
    setup = TEN.replace(patterns=Patterns(array=1.0 * (groups == np.arange(10)[:, None])))
    result = solved(codedlight.simulate(setup, smear.truth / 3000**0.5, photons=3000))
    assert score(result.image, smear.truth).psnr_db > 27
    assert result.verdict == "fits"


@pytest.mark.parametrize("name", ["tissue", "targets"])
def test_shipped_models_are_small_and_carry_a_card(name):
    card = load_model(name).card
    assert (SHIPPED / f"{name}.safetensors").stat().st_size < 10e6
    assert all([card.data, card.credit, card.limits, card.training])


def test_the_tissue_model_beats_physics_on_a_section(shared):
    scan = codedlight.load(shared / "captures" / "fpm_simulated")
    ten = codedlight.simulate(codedlight.design(scan.setup, count=10), scan)
    amplitude, phase = tifffile.imread(shared / "captures" / "fpm_simulated" / "truth.tif")
    truth = amplitude * np.exp(1j * phase)
    plain, learned = (score(solved(ten, model=m).image, truth).psnr_db for m in (None, "tissue"))
    assert learned > plain + 1.5


def test_the_tissue_model_serves_drawn_cells_too_and_explains_the_frames(smear):
    result = solved(smear, model="tissue", intervals=True)
    assert score(result.image, smear.truth).psnr_db > 34.5
    assert result.verdict == "fits"
    errors = absolute_errors(torch.from_numpy(result.image), torch.from_numpy(smear.truth)).numpy()
    assert 0.75 < (errors[0] < result.interval.amplitude).mean() < 0.99


def test_a_model_serves_rings_of_leds_and_a_fine_camera_without_retraining():
    rings = Leds(layout="rings", counts=(1, 8, 12, 16), radii_mm=(0, 6, 12, 18), distance_mm=80)
    setup = codedlight.design(paper_instrument(2.4).replace(leds=rings), count=6)
    capture = codedlight.simulate(setup, cells((144, 120), 0.6), photons=1000)
    plain, learned = (
        score(solved(capture, model=model).image, capture.truth) for model in (None, "tissue")
    )
    assert learned.phase_rmse_rad < 0.75 * plain.phase_rmse_rad
    assert learned.psnr_db > plain.psnr_db + 0.5


@pytest.mark.parametrize("model", [None, "tissue", "targets"])
def test_bare_glass_stays_blank(model):
    capture = codedlight.simulate(TEN, np.ones(SHAPE, np.complex64), photons=3000)
    result = solved(capture, model=model)
    assert blank_noise(result.image, capture.truth) < 100 / 3000**0.5 / 2
    assert not result.unfamiliar


def test_an_altered_chart_comes_back_as_altered():
    def drawn(**changes):
        return charts.usaf_specimen(SHAPE, PIXEL_UM, charts.usaf(8, 9, **changes))

    standard = abs(drawn())
    changes = [{"missing": {(8, 3, 4)}}, {"labels": {(8, 2): "7"}}, {"labels": {(8, 0): "3"}}]
    altered = drawn(missing={(8, 3, 4)}, labels={(8, 2): "7", (8, 0): "3"})
    capture = codedlight.simulate(TEN, altered, photons=3000)
    found = abs(solved(capture, model="targets").image) / 3000**0.5
    for change in changes:
        place = abs(abs(drawn(**change)) - standard) > 0.5
        errors = [np.mean((found - wanted)[place] ** 2) for wanted in (abs(altered), standard)]
        assert errors[0] < errors[1] / 3


def test_a_chart_is_unfamiliar_to_the_tissue_model_but_no_worse_for_it():
    chart = charts.usaf_specimen(SHAPE, PIXEL_UM, charts.usaf(8, 9))
    capture = codedlight.simulate(TEN, chart, photons=3000)
    results = {model: solved(capture, model=model) for model in (None, "tissue", "targets")}
    assert [result.unfamiliar for result in results.values()] == [None, True, False]
    plain, wrong, right = (score(each.image, capture.truth).psnr_db for each in results.values())
    assert plain <= wrong < right


def test_a_learned_solver_can_travel_to_a_cluster():
    solver = LearnedSolver(load_model("tissue"), TEN, "fast", "cpu")
    copy = pickle.loads(pickle.dumps(solver))
    assert torch.equal(copy.network.interval_scales, solver.network.interval_scales)


@pytest.mark.parametrize(
    ("name", "model", "least_db"), [("fpm_blood_green", "tissue", 29), ("fpm_usaf", "targets", 23)]
)
def test_ten_frames_summed_from_a_real_scan_come_near_all_121(shared, name, model, least_db):
    scan = codedlight.load(shared / "captures" / name)
    scan = codedlight.Capture(scan.setup.select(range(121)), scan.data[:121])
    known = codedlight.calibrate(scan).setup
    whole = codedlight.reconstruct(scan, calibration=known)
    ten = codedlight.simulate(codedlight.design(scan.setup, count=10), scan)
    result = codedlight.reconstruct(ten, model=model, calibration=known)
    assert score(result.image, whole.image).psnr_db > least_db
    assert result.verdict == whole.verdict == "fits"
    assert not result.unfamiliar
    if model == "tissue":  # Red cells have a positive phase.
        plasma, dark = np.quantile(whole.amplitude, [0.8, 0.1])
        cells = (whole.amplitude < 0.75 * plasma) & (whole.amplitude > dark)
        level = np.median(whole.phase[whole.amplitude > plasma])
        assert np.median(whole.phase[cells]) > level + 0.3


def test_evaluate_scores_each_method_at_the_counts_that_hold_the_bright_field(smear):
    rows = codedlight.evaluate(smear, quality="fast").rows
    scores = {(row.method, row.count): row.psnr_db for row in rows}
    assert set(scores) == {(m, n) for m in ("ptychography", "dpc", "bright-field") for n in (5, 10)}
    assert scores["ptychography", 10] > scores["ptychography", 5] > scores["bright-field", 5]
