"""What all recipes share: their command line, their training, and their cards' credit."""

import argparse
import time
from pathlib import Path

import torch

from codedlight.core.devices import CPU, resolve_device
from codedlight.learning.loop import Budget, Checkpoint, History, Task, fit
from codedlight.learning.model import SHIPPED, Model, load_model
from codedlight.learning.optimiser import LearningRates

BASELINES = Path(__file__).parent / "baselines"
STAGES = Path(__file__).parent / "stages"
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
    return parser(description, minutes, SHIPPED).parse_args()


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


def store(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{model.card.name}.safetensors").write_bytes(model.to_bytes())
    print(model.card.training)
