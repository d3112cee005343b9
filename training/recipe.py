"""What the recipes share: their command line, and the single-pixel ones' steps."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from codedlight.core.devices import CPU, resolve_device
from codedlight.io.images import read_image
from codedlight.learning.datasets import split_fields
from codedlight.learning.loop import Budget, Checkpoint, History, Task, fit
from codedlight.learning.model import SHIPPED, Card, Model, load_model
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.calibration import calibrate
from codedlight.singlepixel.learned.datasets import TrainingData, simulated_data
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.patterns import design_patterns
from codedlight.singlepixel.learned.task import LEARNING_RATES, ReconstructionTask
from codedlight.singlepixel.learned.tiles import RandomCrops, Tiles, TileSplit, textures
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup

BASELINES = Path(__file__).parent / "baselines"
STAGES = Path(__file__).parent / "stages"
SHAPE = (128, 128)
PHOTONS = 3000.0
DESIGN_COUNT = 384
CREDITS = {
    "bbbc039": "Caicedo et al. 2019, BBBC039 (CC0)",
    "dsb2018": "Broad Institute, BBBC038 (CC0)",
    "cpjump1": "Chandrasekaran et al., JUMP Cell Painting (CC0)",
    "bbbc006": "Ljosa et al. 2012, BBBC006 (copyright waived)",
    "bpae": "R. Haase et al., BioImageAnalysisNotebooks (CC BY 4.0)",
    "plant": "D. Legland, INRAE, and Moukhtar et al. 2019 (CC BY 4.0)",
    "vicar": "T. Vicar, J. Chmelik and R. Kolar (BSD-3)",
    "chula": "Naruenatthanaset et al., Chula-RBC-12 (MIT)",
    "brecahad": "Aksac et al. 2019, BreCaHAD (CC BY 4.0)",
}
SINGLE_PIXEL_SOURCES = tuple(source for source in CREDITS if source != "chula")
NUCLEI_SOURCES = ("bbbc039", "dsb2018", "cpjump1")
COMMON_LIMITS = (
    "Trained on simulated readings, with shot noise only. Detail that the patterns did not "
    "measure comes out smooth."
)


def parser(description: str | None, minutes: float, out: Path) -> argparse.ArgumentParser:
    """The command line of a recipe, which takes ``minutes`` and writes to ``out`` by default."""
    line = argparse.ArgumentParser(description=description)
    line.add_argument("images", type=Path, help="the folder that holds nuclei/, actin/ and so on")
    line.add_argument("--minutes", type=float, default=minutes)
    line.add_argument("--device", type=resolve_device, default="cpu")
    line.add_argument("--out", type=Path, default=out, help="the folder for the weights")
    line.add_argument("--resume", action="store_true")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return line


def options(description: str | None, minutes: float) -> argparse.Namespace:
    """The command line of a shipped model's recipe."""
    line = parser(description, minutes, SHIPPED)
    line.add_argument(
        "--anew",
        action="store_true",
        help="make the model afresh, with any patterns of its own, and not from the shipped one",
    )
    return line.parse_args()


def stage_options(description: str | None) -> argparse.Namespace:
    """The command line of one stage of a general model."""
    line = parser(description, 120, STAGES)
    line.add_argument("--anew", action="store_true", help="the first stage, from random weights")
    return line.parse_args()


def changed(given: argparse.Namespace, **changes) -> argparse.Namespace:
    return argparse.Namespace(**vars(given) | changes)


def budget(given: argparse.Namespace) -> Budget:
    """On a CPU, minutes of one core's own time, so that recipes compare on a busy machine."""
    return Budget(given.minutes, clock=time.process_time if given.device == CPU else time.monotonic)


def train(task: Task, rates: LearningRates, given: argparse.Namespace, name: str) -> dict:
    """Train, printing each validation score. Returns the record for the card."""
    checkpoint = Checkpoint(Path("build") / f"{name}.checkpoint", given.resume, name)

    def report(history: History) -> None:
        seconds, steps, score = history.scores[-1]
        print(f"{name}: {score:.2f} dB after {steps} steps and {seconds:.0f} s", flush=True)

    history = fit(task, budget(given), rates, checkpoint=checkpoint, validated=report)
    return history.record() | {"hardware": hardware(given.device)}


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "one CPU core" if device == CPU else device.type


def origin(start: str | Path) -> dict:
    """For a card: the record of the model that training started from."""
    card = load_model(start).card
    return {"start": {"name": card.name} | card.training}


def credit(*sources: str) -> str:
    return "; ".join(CREDITS[source] for source in sources)


def fields(
    folder: Path, pattern: str, magnification: tuple[float, float] = (0.8, 1.25)
) -> TileSplit:
    """The images that match ``pattern``, with a tenth of them held out."""
    training, validation = split_fields([read_image(path) for path in sorted(folder.glob(pattern))])
    return TileSplit(RandomCrops(training, magnification), RandomCrops(validation, None))


def all_fields(folder: Path, pattern: str, magnification: tuple[float, float]) -> RandomCrops:
    """A source too small to hold any out. Stacks give every fourth plane."""
    images = [read_image(path) for path in sorted(folder.glob(pattern))]
    planes = [plane for image in images for plane in image.reshape(-1, *image.shape[-2:])[::4]]
    return RandomCrops(planes, magnification)


def instrument(patterns: torch.Tensor) -> SinglePixelSetup:
    """A photon counter that shows ``patterns`` and their complements over a 128² image."""
    return SinglePixelSetup(
        image={"shape": SHAPE},
        patterns={"array": patterns.detach().numpy()},
        readings={"mode": "pairs", "unit": "photons"},
    )


def blank_model(
    architecture: str,
    sizes: dict,
    prior: Sequence[float],
    patterns: torch.Tensor,
    design: str = "linear",
    photons: float = PHOTONS,
    code_length: int = 0,
) -> SinglePixelModel:
    """An untrained model for ``patterns``."""
    count, *shape = patterns.shape
    model = SinglePixelModel(
        architecture,
        sizes,
        list(prior),
        shape,
        SHAPE[0] // shape[0],
        count,
        photons,
        design,
        code_length=code_length,
    )
    model.store_patterns(ForwardModel.from_setup(instrument(patterns)), patterns)
    return model


def shipped(name: str) -> SinglePixelModel:
    """A shipped model to train on. Its patterns and prior stay, so its designs do not change."""
    return SinglePixelModel.from_model(load_model(name))


def continued(
    name: str,
    prior: Sequence[float],
    patterns: torch.Tensor,
    photons: float = PHOTONS,
    code_length: int = 0,
) -> SinglePixelModel:
    """A model for ``patterns`` whose network starts as the shipped model ``name``'s."""
    start = shipped(name)
    model = blank_model(
        "unrolled", start.config["options"], prior, patterns, "linear", photons, code_length
    )
    model.network.load_state_dict(start.network.state_dict())
    return model


def mixture(*sources: tuple[float, Tiles]) -> Tiles:
    """Tiles from several sources, each drawn in proportion to its weight."""
    chances = np.array([weight for weight, _ in sources])

    def draw(
        rng: Generator, count: int, shape: tuple[int, int], device: torch.device = CPU
    ) -> Tensor:
        counts = rng.multinomial(count, chances / chances.sum())
        parts = zip(counts.tolist(), sources, strict=True)
        return torch.cat([source(rng, n, shape, device) for n, (_, source) in parts if n])

    return draw


def unfamiliar_tiles(images: Path, *kinds: str) -> Tiles:
    """Specimens that a model should call unfamiliar: those in these folders, and textures."""
    sources = [(1, all_fields(images, f"{kind}/*", (0.6, 1.8))) for kind in kinds]
    return mixture((1, textures), *sources)


def train_and_calibrate(
    model: SinglePixelModel,
    data: TrainingData,
    unfamiliar: Tiles,
    given: argparse.Namespace,
    name: str,
    rates: LearningRates | None = None,
) -> dict:
    """Train and calibrate a model that is on its device. Returns the record for the card."""
    task = ReconstructionTask(model.network, model.prior, data)
    record = train(task, rates or LEARNING_RATES[model.architecture], given, name)
    calibrate(model, data, record["steps"], unfamiliar)
    return record


def store(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{model.card.name}.safetensors").write_bytes(model.to_bytes())
    print(model.card.training)


def specialise(
    name: str,
    parent: str,
    tiles: TileSplit,
    unfamiliar: Tiles,
    given: argparse.Namespace,
    description: str,
    limits: str,
    counts: Sequence[int],
    other_instruments_fraction: float = 0.2,
) -> None:
    """Train the model ``name`` on and store it. Anew, it has ``parent``'s network to start from."""
    if given.anew:
        prior = tiles.prior(SHAPE)
        patterns = design_patterns(prior, (32, 32), 4, DESIGN_COUNT, PHOTONS)
        model = continued(parent, prior.variances, patterns)
    else:
        model = shipped(name)
    model.to(given.device)
    data = simulated_data(
        model, instrument(model.patterns()), tiles, counts, other_instruments_fraction
    )
    start = origin(parent if given.anew else name)
    card = Card(
        name=name,
        data=f"{description} It began as '{parent}'.",
        credit=credit(*SINGLE_PIXEL_SOURCES),
        limits=f"{limits} {COMMON_LIMITS}",
        training=train_and_calibrate(model, data, unfamiliar, given, name) | start,
    )
    store(model.to_model(card), given.out)
