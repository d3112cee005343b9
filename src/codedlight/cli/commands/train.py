"""``codedlight train``"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codedlight.cli.terminal import Device, Overwrite, Seed, SetupArgument, progress_bars

if TYPE_CHECKING:
    from codedlight.learning.loop import History


def _print_score(history: "History") -> None:
    seconds, steps, score = history.scores[-1]
    print(f"{seconds / 60:6.1f} min, step {steps}: validation {score:.2f} dB", flush=True)


def command(
    setup: SetupArgument,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="File to write.")],
    more: Annotated[list[Path] | None, typer.Argument(metavar="CAPTURE", hidden=True)] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Train on simulated readings of these.")
    ] = None,
    pairs: Annotated[
        list[Path] | None,
        typer.Option(metavar="CAPTURE...", help="Train on measured captures that have truth."),
    ] = None,
    captures: Annotated[
        list[Path] | None,
        typer.Option(metavar="CAPTURE...", help="Adapt a model to raw captures, with no truth."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="How long to train. Default: 10.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="End after so many steps, which makes a run repeatable.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="The model to improve, or none. Default: cells, or tissue."
        ),
    ] = None,
    architecture: Annotated[
        str | None,
        typer.Option(
            help="unrolled (default), or the paper's dccm or u-net. "
            "FPM: restorer (default) or three-stage."
        ),
    ] = None,
    width: Annotated[int | None, typer.Option(help="Channels of a new network.")] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="N", help="The first N patterns, or how many to design if none."),
    ] = None,
    photons: Annotated[
        float | None,
        typer.Option(
            help="What a pattern pair collects (default 3000). FPM: a pixel's count under one LED."
        ),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Train a model for your specimens or your instrument."""
    from codedlight.api.training import checkpoint_file, train
    from codedlight.core.errors import InputError
    from codedlight.learning import distributed

    if more and not (pairs or captures):
        raise InputError("this follows no option. Put --pairs or --captures before it.", more[0])
    try:
        with progress_bars() as progress:
            model = train(
                setup,
                images=images,
                pairs=[*pairs, *(more or ())] if pairs else (),
                captures=[*captures, *(more or ())] if captures else (),
                out=out,
                minutes=minutes,
                steps=steps,
                architecture=architecture,
                width=width,
                count=count,
                photons=photons,
                start=start,
                resume=resume,
                overwrite=overwrite,
                seed=seed,
                device=device,
                progress=progress,
                validated=_print_score,
            )
    except KeyboardInterrupt:
        if checkpoint_file(out).is_file():
            print("Interrupted. Repeat the command with --resume to go on.")
        raise
    if distributed.rank() == 0:
        print(f"Wrote {out}: validation {model.card.training['validation']:.2f} dB")
