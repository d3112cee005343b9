"""``codedlight design``"""

from pathlib import Path
from typing import Annotated

import typer

from codedlight.cli.terminal import Device, OutFolder, Overwrite, Seed, SetupArgument, progress_bars

BITMAPS = "bitmaps"
"""The folder of a design that holds its pictures for the mirrors."""


def command(
    setup: SetupArgument,
    count: Annotated[int, typer.Option(metavar="N", help="How many patterns. A pair is one.")],
    out: OutFolder,
    cycle: Annotated[
        int,
        typer.Option(
            metavar="SETS", help="Make so many sets of N, for a movie's frames to take in turn."
        ),
    ] = 1,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Design for this shipped model or file.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Design for specimens like these images.")
    ] = None,
    photons: Annotated[
        float | None,
        typer.Option(
            help="What a pattern pair collects. Default: the model's light, or 3000. "
            "FPM: a pixel's count under one LED."
        ),
    ] = None,
    zoom: Annotated[
        int | None, typer.Option(help="Image pixels along the side of one pattern pixel.")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="ordered (default), or paper: Eq. 1, learned from --images. "
            "FPM: rings (default), or paper, from the centre LED's image in --images."
        ),
    ] = None,
    weighted: Annotated[
        bool, typer.Option("--weighted", help="FPM: let LEDs be dimmed, not only on or off.")
    ] = False,
    minutes: Annotated[
        float | None, typer.Option(help="How long method paper learns. Default: 2.")
    ] = None,
    bitmaps: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="Also write pictures for a DMD of this size: 1024x768."),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Make the patterns for an instrument to show."""
    from codedlight.api.design import design
    from codedlight.api.files import as_setup
    from codedlight.core.capture import SETUP_NAME
    from codedlight.core.errors import blaming
    from codedlight.io.images import image_files
    from codedlight.io.outputs.ownership import Kind
    from codedlight.io.outputs.saving import write_setup
    from codedlight.io.outputs.staging import staged_folder

    instrument, source, files = as_setup(setup)
    inputs = [*files, *(image_files(images) if images else [])]
    microscope = instrument.microscope
    write_bitmaps = None if bitmaps is None else microscope.bitmap_writer(instrument, bitmaps)
    names = [SETUP_NAME, *[BITMAPS] * bool(write_bitmaps)]
    with staged_folder(out, Kind.SETUP, names, overwrite=overwrite, inputs=inputs) as scratch:
        with blaming(source), progress_bars() as progress:
            designed = design(
                instrument,
                count=count,
                cycle=cycle,
                model=model,
                images=images,
                method=method,
                photons=photons,
                zoom=zoom,
                weighted=weighted,
                minutes=minutes,
                seed=seed,
                device=device,
                progress=progress,
            )
        write_setup(designed, scratch)
        if write_bitmaps:
            (scratch / BITMAPS).mkdir()
            write_bitmaps(designed, scratch / BITMAPS)
    print(f"Wrote {out / SETUP_NAME}: {designed.summary}")
    if write_bitmaps:
        print(f"Wrote their bitmaps in {out / BITMAPS}")
    elif any((out / BITMAPS).glob("*.bmp")):
        print(f"The pictures in {out / BITMAPS} are not of this design")
