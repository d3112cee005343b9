"""The shipped single-pixel models: quality, intervals, speed, and the paper's recipe."""

import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.fft import dctn, idctn
from scipy.ndimage import distance_transform_edt, gaussian_filter

import codedlight
from benchmarks.specimens import plant_tiles, tiles_of
from benchmarks.timing import SHARED, table, timed
from codedlight.core.metrics import psnr_db, ssim
from codedlight.learning.blocks import channels_last
from codedlight.learning.model import load_model
from codedlight.singlepixel.learned.paper import DccmNet
from codedlight.singlepixel.learned.tiles import RandomCrops
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.specimens import microspheres
from training import sources

PAPERS_RECIPE = Path(__file__).parents[1] / "training" / "baselines" / "dccm-nuclei.safetensors"
INSTRUMENT = codedlight.SinglePixelSetup(image={"shape": (128, 128)}, readings={"mode": "pairs"})
SPECIMEN_LEVEL = 0.1
"""Pixels above this part of a tile's peak are the specimen."""
BATCH_FRAMES = 2000
WORSE_DB = 0.2
SLOWEST_SIDE = 16
FIRST_RELEASE = "ebb41fa"


@cache
def tiles(specimen):
    if specimen == "sphere":
        return microspheres(200, seed=1)
    if specimen == "plant":
        return plant_tiles(30)
    if specimen in sources.LEFT_OUT:
        crops = sources.validation(SHARED / "images/train", specimen)
        return crops(np.random.default_rng(1), 40, (128, 128)).numpy()
    images = tiles_of(specimen)
    if specimen in ("nuclei", "actin"):
        return images
    planes = images[len(images) // 3 : 2 * len(images) // 3]
    return RandomCrops(list(planes), None)(np.random.default_rng(0), 40, (128, 128)).numpy()


@cache
def capture(model, specimen, count):
    setup = codedlight.design(INSTRUMENT, count=count, model=model)
    return codedlight.simulate(
        setup, tiles(specimen), photons=800 if specimen == "sphere" else 3000
    )


def lit(truth):
    return truth > SPECIMEN_LEVEL * truth.max((-2, -1), keepdims=True)


def mean_psnr(taken, **options):
    return psnr_db(codedlight.reconstruct(taken, **options).image, taken.truth).mean()


def quality():
    print(
        "Readings are simulated from the test tiles at 3,000 photons a pair, and from 200 drawn "
        "spheres 36 px wide at 800. Each model uses its own design. Coverage is that of `best`'s "
        "90% intervals, and the specimen is what exceeds a tenth of the tile's peak.\n"
    )
    rows = []
    for model, specimen, count, target in (
        ("nuclei", "nuclei", 164, "30.0"),
        ("nuclei", "nuclei", 60, "27.3"),
        ("actin", "actin", 164, "22.0"),
        ("actin", "actin", 60, ""),
        ("cells", "nuclei", 164, ""),
        ("cells", "actin", 164, ""),
        ("beads", "sphere", 5, "34.74, SSIM 0.93"),
    ):
        taken = capture(model, specimen, count)
        result, truth = codedlight.reconstruct(taken, model=model, intervals=True), taken.truth
        covered = abs(result.image - truth) <= result.interval.image
        scores = [
            psnr_db(result.image, truth).mean(),
            mean_psnr(taken, model=model, quality="fast"),
            mean_psnr(taken),
            psnr_db(0 * truth, truth).mean(),
        ]
        similarities = [ssim(image, truth).mean() for image in (result.image, 0 * truth)]
        rows.append(
            [model, specimen, count, target]
            + [f"{score:.2f}" for score in scores]
            + [f"{similarity:.3f}" for similarity in similarities]
            + [f"{covered.mean():.1%}", f"{covered[lit(truth)].mean():.1%}"]
        )
    header = ["Model", "Specimen", "Patterns", "Target, dB", "`best`", "`fast`", "No model"]
    table([*header, "Blank image", "SSIM", "Blank's SSIM", "Coverage", "In specimen"], rows)


def slowest_cosines(images):
    spectra = dctn(images, axes=(1, 2), norm="ortho")[:, :SLOWEST_SIDE, :SLOWEST_SIDE]
    return idctn(spectra, s=images.shape[1:], axes=(1, 2), norm="ortho").clip(0)


def other_specimens():
    print(
        "Each tile judged as a capture of its own, from 164 patterns. No model trained on the "
        "time-lapse or the z-stack. Nor did any on the painted or the dim nuclei, but those served "
        "to choose the weights and to fit the intervals. For scale, the second gain is that of "
        f"the truth's own {SLOWEST_SIDE**2} slowest cosines, with no noise. The last column blurs "
        "the error by 1 px, which removes a micrograph's grain.\n"
    )
    rows = []
    for model, specimen in (
        ("nuclei", "nuclei"),
        ("actin", "actin"),
        ("nuclei", "nuclei_timelapse"),
        ("nuclei", "nuclei_zstack"),
        ("nuclei", "painted nuclei"),
        ("nuclei", "dim nuclei"),
        ("cells", "plant"),
        ("nuclei", "plant"),
        ("nuclei", "actin"),
        ("beads", "nuclei"),
    ):
        taken = capture(model, specimen, 164)
        run, truth = codedlight.prepare(taken.setup, model=model, intervals=True), taken.truth
        results = [run(frame) for frame in taken.data]
        images = np.stack([result.image for result in results])
        plain = psnr_db(codedlight.reconstruct(taken).image, truth)
        gains, exact = (psnr_db(each, truth) - plain for each in (images, slowest_cosines(truth)))
        widths = np.stack([result.interval.image for result in results])
        errors = images - truth, gaussian_filter(images - truth, 1, axes=(1, 2))
        shares = (
            [result.details["model_share"] for result in results],
            gains < -WORSE_DB,
            [result.unfamiliar for result in results],
            [result.verdict == "doubtful" for result in results],
            *((abs(error) <= widths)[lit(truth)] for error in errors),
        )
        rows.append(
            [model, specimen, *(f"{each.mean():+.1f}" for each in (gains, exact))]
            + [f"{np.mean(share):.0%}" for share in shares]
        )
    header = ["Model", "Specimen", "Gain over no model, dB", "Cosines' gain", "Model's share"]
    header += [f"Over {WORSE_DB} dB worse than none", "Unfamiliar", "Doubtful"]
    table([*header, "Coverage in specimen", "Without grain"], rows)


def earlier_designs():
    print("PSNR in dB of captures made with the designs of release 0.1.0.\n")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for model, specimen, count in (
            ("nuclei", "nuclei", 164),
            ("nuclei", "nuclei", 60),
            ("actin", "actin", 164),
            ("cells", "nuclei", 164),
            ("beads", "sphere", 5),
        ):
            earlier = Path(folder, f"{model}.safetensors")
            show = ["git", "show", f"{FIRST_RELEASE}:src/codedlight/weights/{earlier.name}"]
            earlier.write_bytes(subprocess.check_output(show, cwd=Path(__file__).parent))
            taken = capture(earlier, specimen, count)
            scores = (mean_psnr(taken, model=each) for each in (earlier, model))
            rows.append([model, specimen, count, *(f"{score:.2f}" for score in scores)])
    table(["Model", "Specimen", "Patterns", "That release's file", "The shipped model"], rows)


def with_micronuclei(diameter_px):
    """Test tiles with one disc each, as bright as their nuclei and clear of them, and the discs."""
    random, images, discs = np.random.default_rng(0), tiles("nuclei").copy(), []
    y, x = np.indices(images.shape[1:])
    for image in images:
        free = distance_transform_edt(np.pad(~lit(image), 1))[1:-1, 1:-1]
        row, column = random.choice(np.argwhere(free >= min(diameter_px / 2 + 4, free.max())))
        discs.append(np.hypot(y - row, x - column) <= diameter_px / 2)
        image[discs[-1]] = np.median(image[lit(image)])
    return images, np.array(discs)


def micronuclei():
    print(
        "One drawn micronucleus in each test tile of nuclei, from 164 patterns. The figure is the "
        "median share that is kept of its contrast with the 3 px around it.\n"
    )
    setup, rows = codedlight.design(INSTRUMENT, count=164, model="nuclei"), []
    for diameter_px in (4, 6, 8, 10):
        images, discs = with_micronuclei(diameter_px)
        rings = np.array([distance_transform_edt(~disc) <= 3 for disc in discs]) & ~discs
        weights = discs / discs.sum((1, 2), keepdims=True) - rings / rings.sum(
            (1, 2), keepdims=True
        )
        taken = codedlight.simulate(setup, images, photons=3000)
        found = (codedlight.reconstruct(taken, model=name).image for name in ("nuclei", None))
        kept = (
            (each * weights).sum((1, 2)) / (taken.truth * weights).sum((1, 2)) for each in found
        )
        rows.append([diameter_px, *(f"{np.median(each):.0%}" for each in kept)])
    table(["Diameter, px", "`nuclei` (target 30%)", "No model"], rows)


def budget(model):
    """How long a model trained and on what, from its card."""
    record, stages = load_model(model).card.training, []
    while record:
        minutes = record["minutes"] + record.get("pattern_minutes", 0)
        stages.append(f"{minutes:.3g} minutes on {record.get('hardware', 'one CPU core')}")
        record = record.get("start")
    return " and then ".join(reversed(stages))


def against_the_paper(dccm=PAPERS_RECIPE):
    print(
        "Against the paper's recipe (Eq. 1, random subsets, DCCM-Net), as PSNR on nuclei. "
        f"`nuclei` trained for {budget('nuclei')}. DCCM-Net, of width "
        f"{load_model(dccm).config['options']['width']}, trained for {budget(dccm)}.\n"
    )
    counts = (30, 60, 82, 120, 164, 240, 328, 512)
    own, papers = (
        [mean_psnr(capture(model, "nuclei", count), model=model) for count in counts]
        for model in ("nuclei", dccm)
    )
    needed = np.exp(np.interp(own, papers, np.log(counts), right=np.nan)) / counts
    rows = [
        ["`nuclei`, dB", *(f"{score:.2f}" for score in own)],
        ["The paper's recipe, dB", *(f"{score:.2f}" for score in papers)],
        ["Patterns it needs to match (target 2×)", *(f"{n:.2f}×" if n > 0 else "" for n in needed)],
    ]
    table(["Patterns", *counts], rows)


def speed():
    print("Through `prepare`, from raw readings to the image with its verdict.\n")
    rows = []
    for model, specimen, count, target in (
        ("beads", "sphere", 5, 3200),
        ("nuclei", "nuclei", 164, 2000),
    ):
        taken = capture(model, specimen, count)
        data = np.resize(taken.data, (BATCH_FRAMES, 2 * count))
        _, seconds = timed(
            partial(codedlight.prepare(taken.setup, model=model, quality="fast"), data)
        )
        rate = f"{BATCH_FRAMES / seconds:,.0f} frames/s"
        rows.append([f"`fast`, batches, `{model}`, {count} patterns", rate, f"{target:,}"])
    _, lone_s = timed(partial(codedlight.prepare(taken.setup, model="nuclei"), data[0]), 50)
    forward, values = ForwardModel.from_setup(taken.setup), torch.randn(1, count)
    with torch.inference_mode():
        _, full_s = timed(partial(channels_last(DccmNet()), forward, torch.arange(count), values))
    rows.append(["Full-size DCCM-Net, a lone frame at 4× zoom", f"{1e3 * full_s:.0f} ms", ""])
    rows.append(["`best`, a lone frame, 164 patterns", f"{1e3 * lone_s:.1f} ms", "50 ms"])
    table(["Case", "Measured", "Target"], rows)


def main():
    print("## Single-pixel models\n")
    quality()
    other_specimens()
    earlier_designs()
    micronuclei()
    against_the_paper()
    speed()


if __name__ == "__main__":
    main()
