import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import codedlight
from codedlight import Capture, InputError, SinglePixelSetup
from codedlight.core.metrics import psnr_db
from codedlight.learning.model import load_model
from codedlight.singlepixel import specimens

SHAPE = (32, 32)
IMAGES = specimens.nuclei(120, SHAPE, diameter_px=16)
SETUP = SinglePixelSetup(
    image={"shape": SHAPE},
    patterns={"family": "hadamard", "order": "sequency", "shape": (8, 8), "count": 24},
    readings={"mode": "pairs", "unit": "photons"},
)
BRIEF = {"images": IMAGES[:20], "steps": 2, "width": 4}


@cache
def trained_alone():
    return codedlight.train(SETUP, **BRIEF)


def same_weights(first, second):
    return all(torch.equal(second.tensors[name], part) for name, part in first.tensors.items())


def imperfect(setup, images):
    """A capture in which each mirror picture passes its own share of the light."""
    ideal = codedlight.simulate(setup, images, photons=1000)
    shares = np.random.default_rng(0).uniform(0.7, 1.3, setup.pattern_count).repeat(2)
    return Capture(ideal.setup, (ideal.data * shares).astype(np.float32), ideal.truth)


def score(capture, model):
    return psnr_db(codedlight.reconstruct(capture, model=model).image, capture.truth).mean()


def test_pairs_lead_to_better_patterns_and_a_better_model_from_the_command_line(cli, tmp_path):
    random = SETUP.replace(patterns={"family": "random", "shape": (8, 8), "count": 12})
    first, second = tmp_path / "first", tmp_path / "second"
    one, two = tmp_path / "one.safetensors", tmp_path / "two.safetensors"
    codedlight.save_capture(imperfect(random, IMAGES[:100]), first)
    assert cli("train", first, "--pairs", first, "--steps", 1, "-o", one).code == 0
    assert cli("design", first, "--model", one, "--count", 12, "-o", tmp_path / "new").code == 0
    better = codedlight.load_setup(tmp_path / "new")
    codedlight.save_capture(imperfect(better, IMAGES[:100]), second)
    done = cli("train", second, "--pairs", second, "--start", one, "--steps", 1, "-o", two)
    assert "validation" in done.out
    before, after = (imperfect(setup, IMAGES[100:]) for setup in (random, better))
    assert score(after, two) > score(before, one) + 1
    assert score(after, two) > score(after, "cells") + 1


def test_the_authors_layout_trains_their_network_which_serves_only_its_patterns(cli, tmp_path):
    patterns = np.random.default_rng(0).choice([-1.0, 1.0], (1024, 12))
    truth = specimens.nuclei(10)
    (tmp_path / "sample").mkdir()
    readings, model = tmp_path / "sample" / "train_Y32.npy", tmp_path / "dccm.safetensors"
    np.save(tmp_path / "A_32.npy", patterns)
    np.save(readings, truth.reshape(10, 32, 4, 32, 4).sum((2, 4)).reshape(10, -1) @ patterns)
    np.save(readings.with_name("train_X.npy"), truth.reshape(10, -1))
    options = ["--architecture", "dccm", "--width", 4, "--steps", 1, "-o", model]
    assert cli("train", readings, "--pairs", readings, *options).code == 0
    result = codedlight.reconstruct(readings, model=model, count=7)
    assert result.image.shape == (10, 128, 128)
    with pytest.raises(InputError, match="serves only"):
        codedlight.prepare(SETUP, model=model)


def test_a_u_net_learns_and_serves_one_count_only():
    scores = []
    options = {"architecture": "u-net", "width": 4, "steps": 12}
    model = codedlight.train(
        SETUP, images=IMAGES, validated=lambda h: scores.append(h.best_score), **options
    )
    assert scores[-1] > scores[0]
    with pytest.raises(InputError, match="exactly 24 patterns"):
        codedlight.prepare(SETUP, model=model, count=20)


def test_an_interrupted_training_resumes_to_the_same_model(tmp_path):
    def interrupt(stage, done, total):
        if stage == "Training" and done >= total / 2:
            raise KeyboardInterrupt

    out = tmp_path / "model"
    with pytest.raises(KeyboardInterrupt):
        codedlight.train(SETUP, out=out, progress=interrupt, **BRIEF)
    assert not out.exists()
    with pytest.raises(InputError, match="--resume"):
        codedlight.train(SETUP, out=out, **BRIEF)
    with pytest.raises(InputError, match="other data or options"):
        codedlight.train(SETUP, out=out, resume=True, photons=10, **BRIEF)
    codedlight.train(SETUP, out=out, resume=True, **BRIEF)
    assert same_weights(load_model(out), trained_alone())


def test_two_processes_under_torchrun_agree_and_see_different_batches(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *local, __file__], cwd=tmp_path, check=True, timeout=600)
    first, second, saved = (load_model(tmp_path / name) for name in ("0", "1", "model"))
    assert same_weights(first, second)
    assert same_weights(first, saved)
    assert not same_weights(first, trained_alone())


def test_pairs_whose_truth_is_in_another_order_are_refused():
    capture = codedlight.simulate(SETUP, IMAGES, photons=3000)
    with pytest.raises(InputError, match="do not follow"):
        codedlight.train(SETUP, pairs=Capture(capture.setup, capture.data, capture.truth[::-1]))
    with pytest.raises(InputError, match="no true images"):
        codedlight.train(SETUP, pairs=Capture(capture.setup, capture.data))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": None}, "either images, pairs or captures"),
        ({"minutes": -1}, "above zero"),
        ({"architecture": "unet"}, "u-net"),
        ({"width": 10**5}, "over the limit"),
        ({"width": 300}, "up to 256"),
        ({"start": "tissue"}, "of kind 'fpm'"),
        ({"start": "cells", "width": 8}, "keeps its architecture"),
        ({"resume": True}, "Give out"),
        ({"images": np.full((2, 40, 40), np.nan)}, "finite"),
    ],
)
def test_an_impossible_training_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        codedlight.train(SETUP, **{"images": IMAGES[:4]} | options)


if __name__ == "__main__":
    member = codedlight.train(SETUP, out="model", **BRIEF)
    Path(os.environ["RANK"]).write_bytes(member.to_bytes())


@pytest.mark.parametrize("architecture", ["unrolled", "dccm"])
@pytest.mark.parametrize("source", ["images", "pairs"])
def test_stated_faults_train_as_well_as_none_and_patterns_are_known_through_other_optics(
    architecture, source
):
    def likeness(setup, later_optics):
        pairs = [codedlight.simulate(setup, IMAGES[:20], photons=1e4)]
        data = {source: pairs if source == "pairs" else IMAGES[:20]}
        model = codedlight.train(setup, architecture=architecture, steps=1, width=4, **data)
        later = codedlight.simulate(setup.replace(optics=later_optics), IMAGES[100:], photons=1e4)
        result = codedlight.reconstruct(later, model=model)
        assert not any("other patterns" in note for note in result.notes)
        return np.corrcoef(result.image.ravel(), later.truth.ravel())[0, 1]

    faults = {"swapped": True, "inverted": True, "offset": 9000, "complement_gain": 0.9}
    faulty = SETUP.replace(readings=SETUP.readings.replace(**faults), optics={"haze": 0.5})
    assert likeness(faulty, {"blur_px": 1}) > likeness(SETUP, {}) - 0.1
