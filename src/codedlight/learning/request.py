"""What ``train`` asks of a microscope."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

import codedlight
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.settings import Images, ModelLike, one_of
from codedlight.learning.loop import Budget, Checkpoint, History, Task, fit
from codedlight.learning.model import Card, Model, load_model
from codedlight.learning.optimiser import LearningRates

LATER_STAGES = ("complex", "fusion")
"""The hybrid paper's networks after its first are trained in turn, each with a checkpoint."""


class StartingPoint(NamedTuple):
    """What is to be trained."""

    architecture: str
    width: int
    """Of a new network."""
    model: Model | None
    """To fine-tune. None means random weights."""


@dataclass(frozen=True)
class TrainRequest:
    """The keywords of ``train``. A trainer builds a task from them, and calls ``fit``."""

    name: str
    images: "Images | None"
    pairs: Sequence[Capture[Any]]
    captures: Sequence[Capture[Any]]
    """Raw ones, whose truth is not known."""
    budget: Budget
    architecture: str | None
    width: int | None
    count: int | None
    photons: float | None
    start: "ModelLike | None"
    seed: int
    device: torch.device
    checkpoint: Checkpoint | None
    progress: Progress
    validated: Callable[[History], None] | None

    def starting_point(self, kind: str, widths: Mapping[str, int], general: str) -> StartingPoint:
        """The architecture, width and starting model for a microscope of this ``kind``.

        ``widths`` holds each architecture's usual width, with the default architecture first.
        That one is fine-tuned from the shipped model ``general``, unless a width is given.
        """
        architecture = one_of(self.architecture, tuple(widths), "architecture")
        if self.width and self.width % 4:
            raise InputError(f"width = {self.width} is not possible. Give a multiple of 4.")
        wanted = self.start
        if wanted is None and architecture == next(iter(widths)) and self.width is None:
            wanted = general
        if wanted is None or wanted == "none":
            return StartingPoint(architecture, self.width or widths[architecture], None)
        model = load_model(wanted)
        model.check_kind(kind, general)
        if self.architecture not in (None, model.architecture) or self.width is not None:
            raise InputError(
                f"training from '{model.card.name}' keeps its architecture '{model.architecture}' "
                "and its width. Leave those options out, or pass --start none."
            )
        architecture = one_of(model.architecture, tuple(widths), "architecture")
        return StartingPoint(architecture, widths[architecture], model)

    def fit(self, task: Task, rates: LearningRates, *facts: object) -> dict[str, Any]:
        """Run the loop, and return the record for the model's card.

        The text of ``facts`` must tell this training from any other, so that none resumes from
        another's checkpoint.
        """
        job = hashlib.sha256(repr((self.seed, *facts)).encode()).hexdigest()[:16]
        history = fit(
            task,
            self.budget,
            rates,
            seed=self.seed,
            checkpoint=self.checkpoint and replace(self.checkpoint, job=job),
            progress=self.progress,
            validated=self.validated,
        )
        return history.record() | {
            "seed": self.seed,
            "job": job,
            "codedlight": codedlight.__version__,
        }

    def card(self, data: str, limits: str, start: Model | None, record: dict[str, Any]) -> Card:
        """The new model's card. It keeps the credit of the model that it started from."""
        credit = start.card.credit if start else ""
        origin = f" Started from '{start.card.name}'." if start else ""
        return Card(
            name=self.name, data=data + origin, credit=credit, limits=limits, training=record
        )


def stage_checkpoint(first: Path, stage: str) -> Path:
    """Where a later stage of a training keeps its state, given where the first does."""
    return first.with_suffix(f".{stage}.checkpoint")
