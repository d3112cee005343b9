import numpy as np
import pytest
import torch

import codedlight
from codedlight.core.errors import InputError
from codedlight.fpm import charts
from codedlight.fpm.learned import augmentation, specimens
from codedlight.fpm.learned.adaptive import unrecovered
from codedlight.fpm.physics import simulation
from codedlight.fpm.physics.patterns import directions
from codedlight.fpm.setup import Frames, Leds
from codedlight.fpm.simulation import paper_instrument
from codedlight.fpm.specimens import cells

PAPER = paper_instrument()
LAYOUTS = {
    "grid": PAPER.leds,
    "even grid": Leds(layout="grid", shape=(8, 8), pitch_mm=4, distance_mm=60),
    "dense grid": Leds(layout="grid", shape=(32, 32), pitch_mm=2, distance_mm=90),
    "rings": Leds(layout="rings", counts=(1, 8, 12, 16), radii_mm=(0, 6, 13, 20), distance_mm=80),
    "one bright LED": Leds(layout="grid", shape=(5, 5), pitch_mm=8, distance_mm=60),
    "bright field only": Leds(layout="grid", shape=(4, 4), pitch_mm=2, distance_mm=90),
    "dark field only": Leds(layout="rings", counts=(12,), radii_mm=(15,), distance_mm=80),
    "scattered": Leds(layout="file", na=np.random.default_rng(0).uniform(-0.25, 0.25, (70, 2))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_count_gives_distinct_frames_that_never_mix_bright_and_dark(layout):
    setup = PAPER.replace(leds=LAYOUTS[layout])
    bright = abs(directions(setup)) < 1
    just_outside = ~bright & (abs(directions(setup)) < 1.1)
    for count in {4, 5, 7, 10, 12, min(30, len(bright)), min(121, len(bright))}:
        patterns = codedlight.design(setup, count=count).patterns.array
        assert patterns.shape == (count, len(bright))
        assert set(np.unique(patterns[:, ~just_outside])) == {0, 1}
        assert set(np.unique(patterns)) <= {0, 0.3, 1}
        assert len(np.unique(patterns, axis=0)) == count
        assert not (patterns[:, bright].any(axis=1) & patterns[:, ~bright].any(axis=1)).any()


def test_no_weighted_frame_of_a_specimen_outshines_one_led_through_bare_glass():
    setup = codedlight.design(PAPER, count=6, weighted=True)
    frames = simulation.render(setup, cells((128, 128), 0.4), (32, 32))
    assert setup.patterns.array.max() <= 1
    assert 0.5 < frames.mean(axis=(1, 2)).max() <= 1


def test_a_design_keeps_the_camera_but_not_the_scans_files_or_exposures():
    scan = PAPER.replace(frames=Frames(file="scan.tif", dark=3.0, exposures_ms=[*range(1, 122)]))
    assert codedlight.design(scan, count=4).frames == Frames(dark=3.0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"count": 3}, "from 4 frames"),
        ({"count": 122}, "121 LEDs"),
        ({"count": 10, "method": "ring"}, "rings"),
        ({"count": 10, "method": "paper"}, "centre LED"),
        ({"count": 10, "images": np.ones((64, 64))}, "blank"),
        ({"count": 10, "model": "nuclei"}, "cannot serve FPM"),
    ],
)
def test_an_impossible_design_is_refused_with_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        codedlight.design(PAPER, **options)


def test_the_adaptive_design_lights_each_led_once_and_keeps_most_frames_dark_field():
    centre = simulation.render(PAPER.select([60]), cells((256, 256), 0.4), (64, 64))[0]
    patterns = codedlight.design(PAPER, count=10, images=centre).patterns.array
    assert (patterns.sum(axis=0) == 1).all()
    assert patterns.any(axis=1).all()
    assert patterns[:, abs(directions(PAPER)) < 1].any(axis=1).sum() <= 5


def test_summing_two_independent_frames_loses_half_of_each():
    weights, ones = torch.ones(1, 2).double(), torch.ones(2).double()
    assert unrecovered(weights, ones, torch.diag(ones), 1e12) == pytest.approx(0.5)


def test_bar_widths_follow_the_standards_table():
    assert charts.bar_width_um(7, 6) == pytest.approx(2.19, abs=0.005)
    assert charts.bar_width_um(9, 1) == pytest.approx(0.977, abs=0.001)


def test_three_bars_cover_fifteen_square_widths():
    assert charts.coverage(charts.bars(-10 - 10j, 3.3, True), (40, 40)).sum() == pytest.approx(
        15 * 3.3**2, rel=0.04
    )


def test_a_missing_bar_and_another_digit_change_only_their_own_places():
    def drawn(**changes):
        return charts.coverage(charts.usaf(**changes), (480, 480), 0.5)

    plain = drawn()
    lost = (plain - drawn(missing={(6, 2, 4)})).sum() * 0.5**2
    assert lost == pytest.approx(5 * charts.bar_width_um(6, 2) ** 2, rel=0.03)
    rows, columns = np.nonzero(plain != drawn(labels={(7, 3): "8"}))
    assert 0 < np.ptp(rows) < 30
    assert np.ptp(columns) < 20


def test_augmentation_separates_marks_from_glass_and_complex_samples_hold_more():
    rng = np.random.default_rng(0)
    marks = [*charts.number("4", -20, 16), *charts.bars(10, 2, True)]
    specimen = charts.usaf_specimen((96, 96), 1, marks)
    background, regions = augmentation.split(specimen)
    assert abs(background - 1).max() < 0.05
    assert len(regions) == 2
    simple, busy = (
        np.mean([(1 - abs(draw(rng, (96, 96)))).sum() for _ in range(12)])
        for draw in (augmentation.augmented(lambda *_: specimen, k) for k in ("simple", "complex"))
    )
    assert busy > 1.5 * simple > 0


def test_the_phase_given_to_pictures_relates_to_absorption_in_every_way():
    rng = np.random.default_rng(0)
    sampler = specimens.Stained([specimens.densities(abs(cells((300, 300), 1.0))[None] ** 2)])
    drawn = [sampler(rng, (48, 48)).ravel() for _ in range(60)]
    likeness = np.array([np.corrcoef(-np.log(abs(z)), np.angle(z))[0, 1] for z in drawn])
    assert likeness.max() > 0.9
    assert likeness.min() < -0.7
    assert (abs(likeness) < 0.5).any()
    assert any(abs(z).std() < 0.1 * np.angle(z).std() for z in drawn)
