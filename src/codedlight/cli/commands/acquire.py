"""``codedlight acquire``."""

import re
import sys
from contextlib import nullcontext
from typing import Annotated, Literal

import typer

from codedlight.cli.streams import screen
from codedlight.cli.terminal import OutFolder, Overwrite, SetupArgument, progress_bars, tell
from codedlight.core.errors import InputError
from codedlight.core.progress import silent

EXIT_INTERRUPTED = 130
"""As a shell reports Ctrl-C."""
MOST_TOLD = 10
"""Of the problems. The log has them all."""


Mode = Literal["patterns", "wide-field", "confocal", "pairs", "registration"]


def _columns_and_rows(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"\s*(\d{1,9})\s*[xX×,]\s*(\d{1,9})\s*", text)):
        raise InputError(f"the grid '{text}' is not valid. Give columns and rows, such as 4x3.")
    return int(found[1]), int(found[2])


def command(
    setup: SetupArgument,
    out: OutFolder,
    mode: Annotated[Mode | None, typer.Option(help="Single-pixel: what to record.")] = None,
    time_points: Annotated[
        int | None, typer.Option("--time-points", "--frames", min=1, help="How many to record.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="How long; inf until Ctrl-C.")] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="S", help="Between time points.")
    ] = None,
    z_planes: Annotated[int | None, typer.Option(min=1, help="Focal planes in a stack.")] = None,
    z_step: Annotated[float | None, typer.Option(metavar="UM", help="Between planes.")] = None,
    grid: Annotated[
        str | None, typer.Option(metavar="COLUMNSxROWS", help="FPM: step the stage over fields.")
    ] = None,
    overlap: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of neighbouring fields. By default 0.15.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Reconstruct and show as it goes.")] = False,
    model: Annotated[str | None, typer.Option(help="For the live view.")] = None,
    method: Annotated[str | None, typer.Option(help="For the live view.")] = None,
    neighbours: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="How many earlier frames may inform a live image."),
    ] = None,
    device: Annotated[str, typer.Option(help="For the live view: cpu, cuda.")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Run the instrument, real or virtual, and record a capture."""
    from codedlight.api.acquisition import acquire
    from codedlight.io.outputs.recording import LIVE_NAME
    from codedlight.report.live import LiveView

    try:
        with nullcontext(silent) if live else progress_bars() as progress:
            done = acquire(
                setup,
                out,
                mode=mode,
                time_points=time_points,
                seconds=seconds,
                interval_s=interval,
                z_planes=z_planes,
                z_step_um=z_step,
                grid=None if grid is None else _columns_and_rows(grid),
                overlap=overlap,
                live=live and LiveView(out / LIVE_NAME, screen()),
                method=method,
                model=model,
                neighbours=neighbours,
                device=device,
                overwrite=overwrite,
                progress=progress,
            )
    except (KeyboardInterrupt, SystemExit) as stop:
        print("Stopped, with the light off.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        raise SystemExit(getattr(stop, "code", EXIT_INTERRUPTED)) from None
    more = ["There were more: see acquisition.log."] * (len(done.problems) > MOST_TOLD)
    tell(done.notes, [*done.problems[:MOST_TOLD], *more])
    if done.live is not None:
        print(
            f"Live: {done.live.reconstructed} of {done.frames} images reconstructed, each within "
            f"{done.live.worst_latency_ms:g} ms of its reading. The last is in live.png."
        )
    counted = f"data for {done.frames} image{'s' * (done.frames != 1)} in {done.seconds:.3g} s"
    print(f"Wrote {out}" + (f": {counted}" if done.frames else ""))
