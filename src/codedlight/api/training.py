"""``train``: a model, with its checkpoints."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from codedlight.api.files import as_capture, as_setup
from codedlight.core.capture import Capture
from codedlight.core.devices import resolve_device
from codedlight.core.errors import InputError, blaming
from codedlight.core.limits import check_amounts, check_seed
from codedlight.core.progress import Progress, silent
from codedlight.core.schema import Setup
from codedlight.core.settings import Images, ModelLike
from codedlight.io import PathLike
from codedlight.io.images import image_files
from codedlight.io.outputs.ownership import Inputs, Kind
from codedlight.io.outputs.staging import check_file, staged_file
from codedlight.learning import distributed
from codedlight.learning.archive import unpack
from codedlight.learning.loop import Budget, Checkpoint, History
from codedlight.learning.model import Model, model_file, shipped_models
from codedlight.learning.request import LATER_STAGES, TrainRequest, stage_checkpoint

USUAL_MINUTES = 10.0
"""Enough to adapt a shipped model on one core."""


def train(
    setup: Setup | PathLike,
    *,
    images: "Images | None" = None,
    pairs: Sequence[Capture[Any] | PathLike] | Capture[Any] | PathLike = (),
    captures: Sequence[Capture[Any] | PathLike] | Capture[Any] | PathLike = (),
    out: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    architecture: str | None = None,
    width: int | None = None,
    count: int | None = None,
    photons: float | None = None,
    start: "ModelLike | None" = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silent,
    validated: Callable[[History], None] | None = None,
) -> Model:
    """Train a model for some specimens, or for an instrument.

    Parameters
    ----------
    setup : Setup or path-like
        The instrument, or what ``load_setup`` takes.
    images : path-like or array or list of arrays, optional
        Train on simulated data of these.
    pairs : Capture or path-like or a list of those, optional
        Or train on measured captures that have a truth.
    captures : Capture or path-like or a list of those, optional
        Or adapt a model to raw captures, with no truth. Each brings its own setup.
    out : path-like, optional
        Where to save the model. A checkpoint is kept beside it.
    minutes : float, optional
        How long to train. With neither this nor ``steps``, 10.
    steps : int, optional
        End after so many steps, which makes a run repeatable.
    architecture : str, optional
        Single-pixel: ``"unrolled"`` (the default), ``"dccm"`` or ``"u-net"``. FPM: ``"restorer"``
        (the default) or ``"three-stage"``.
    width : int, optional
        Channels of a new network.
    count : int, optional
        Train on the first so many patterns, or design so many if the setup has none.
    photons : float, optional
        What a pattern pair collects, or for FPM a camera pixel from one LED.
    start : str or path-like or Model, optional
        The model to improve, or ``"none"``. By default, the general shipped one.
    resume : bool
        Go on from the checkpoint beside ``out``.
    overwrite : bool
        Replace what codedlight wrote there before. Inputs and other files are never replaced.
    seed : int
        Of the weights and the examples.
    device : str
        ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or ``"mps"``.
    progress : callable
        Called with ``(stage, done, total)``. An exception raised from it cancels the job.
    validated : callable, optional
        Called with the training's history after each validation.

    Returns
    -------
    Model
        To pass on as ``model=``.
    """
    check_amounts(minutes=minutes, steps=steps, width=width, count=count, photons=photons)
    check_seed(seed)
    listed = [
        [each] if isinstance(each, Capture | str | os.PathLike) else each
        for each in (pairs, captures)
    ]
    if (images is not None) + sum(map(bool, listed)) != 1:
        raise InputError("training needs either images, pairs or captures. Give one of the three.")
    setup, source, own_files = as_setup(setup)
    paired, raw = ([as_capture(each) for each in given] for given in listed)
    for capture in raw:
        if capture.setup.kind != setup.kind or not capture.has_data:
            raise InputError(
                f"this is not a {setup.kind} capture with data. Give those that your instrument "
                "recorded.",
                capture.source,
            )
    files = [*own_files, *(file for capture in paired + raw for file in capture.files)]
    files += image_files(images) if isinstance(images, str | os.PathLike) else []
    files += map(model_file, shipped_models())
    files += [model_file(start)] if isinstance(start, str | os.PathLike) and start != "none" else []
    if resume and out is None:
        raise InputError("resuming needs the path of the model. Give out.")
    request = TrainRequest(
        name="trained" if out is None else Path(out).stem,
        images=images,
        pairs=paired,
        captures=raw,
        budget=Budget(minutes or (None if steps else USUAL_MINUTES), steps),
        architecture=architecture,
        width=width,
        count=count,
        photons=photons,
        start=start,
        seed=seed,
        device=resolve_device(distributed.local_device(device)),
        checkpoint=None if out is None else Checkpoint(checkpoint_file(out), resume),
        progress=progress,
        validated=validated,
    )
    own = out if distributed.rank() == 0 else None
    with nullcontext() if own is None else _staged_model(own, resume, overwrite, files) as scratch:
        with (
            blaming(source),
            distributed.process_group(request.device),
            torch.random.fork_rng(devices=[]),
        ):
            torch.manual_seed(seed)
            model: Model = setup.microscope.train(setup, request)
        if scratch is not None:
            scratch.write_bytes(model.to_bytes())
    return model


def checkpoint_file(out: PathLike) -> Path:
    """Where the training of the model ``out`` keeps its state."""
    return Path(os.fspath(Path(out)) + ".checkpoint")


@contextmanager
def _staged_model(
    out: PathLike, resume: bool, overwrite: bool, files: list[Path]
) -> Iterator[Path]:
    """Checks and holds the outputs. Resuming may replace the same training's model."""
    inputs, first = Inputs(files), checkpoint_file(out)
    later = [stage_checkpoint(first, stage) for stage in LATER_STAGES]
    with staged_file(out, Kind.MODEL, overwrite=overwrite or resume, inputs=inputs) as scratch:
        if resume and not first.is_file():
            raise InputError(
                "there is no checkpoint to resume. Train without --resume, or go on from a "
                "finished model with --start.",
                first,
            )
        for path in (first, *later):
            check_file(path, Kind.CHECKPOINT, overwrite=True, inputs=inputs)
            if path.exists() and not (resume or overwrite):
                raise InputError(
                    "an earlier training left this. Pass --resume to go on, or --overwrite to "
                    "start anew.",
                    path,
                )
        if resume and not overwrite and Path(out).exists():
            jobs = {
                unpack("checkpoint", path)[0]["job"] for path in (first, *later) if path.exists()
            }
            if Model.read(Path(out)).card.training.get("job") not in jobs:
                raise InputError(
                    "this model is not from the training that is being resumed. Move it away, or "
                    "add --overwrite.",
                    out,
                )
        yield scratch
