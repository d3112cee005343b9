"""``codedlight reconstruct``"""

from pathlib import Path
from typing import Annotated

import typer

from codedlight.cli.terminal import Calibrate, Device, Overwrite, Quality
from codedlight.core.errors import InputError


def command(
    captures: Annotated[
        list[Path], typer.Argument(metavar="CAPTURE...", help="Folders, or their setup.toml.")
    ],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="OUT", help="A .ome.tif, a .ome.zarr or a folder."),
    ],
    method: Annotated[
        str | None,
        typer.Option(
            help="Single-pixel: auto, tv, linear, back-projection. "
            "FPM: ptychography, dpc, bright-field, dark-field."
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A shipped model's name, or a file.")] = None,
    quality: Quality = "best",
    count: Annotated[int | None, typer.Option(help="Use only the first N patterns.")] = None,
    neighbours: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Let at most N time points or planes on either side inform an image. "
            "Default: as many as help if patterns cycle, and otherwise none.",
        ),
    ] = None,
    region: Annotated[
        str | None, typer.Option(metavar="X,Y,WIDTH,HEIGHT", help="Only this part, in pixels.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page that shows how far to trust it."),
    ] = None,
    calibrate: Calibrate = True,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Trust what 'calibrate' wrote there."),
    ] = None,
    refocus: Annotated[float, typer.Option(metavar="UM", help="FPM: move the focus.")] = 0.0,
    unwrap: Annotated[bool, typer.Option("--unwrap", help="FPM: unwrap the phase.")] = False,
    depths: Annotated[
        str | None,
        typer.Option(
            metavar="UM,UM,...",
            help="FPM: sections of a thick specimen, so far from the focus towards the LEDs. "
            "Also START:STOP:STEP.",
        ),
    ] = None,
    all_in_focus: Annotated[
        bool,
        typer.Option("--all-in-focus", help="FPM: follow an uneven slide, and write its height."),
    ] = False,
    stitch: Annotated[
        bool, typer.Option("--stitch", help="FPM: join the stage's fields into one mosaic.")
    ] = False,
    rgb: Annotated[
        bool,
        typer.Option(
            "--rgb",
            help="FPM: a white-balanced picture from three colours, in one capture or in three.",
        ),
    ] = False,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="With a model: write each pixel's 90% interval.")
    ] = False,
    device: Device = "cpu",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn captures into images, each with a PNG preview. Repeat a killed run to resume."""
    from codedlight.cli.reconstructing import reconstruct_all
    from codedlight.core.settings import Settings

    image = method, model, quality, count, _region(region), refocus, unwrap, intervals
    slide = depths, all_in_focus, stitch, rgb
    settings = Settings(*image, device, scheduler, calibrate, neighbours, *slide)
    raise typer.Exit(reconstruct_all(captures, out, report, settings, calibration, overwrite))


def _region(text: str | None) -> tuple[int, int, int, int] | None:
    try:
        if text is None:
            return None
        x, y, width, height = map(int, text.split(","))
        return x, y, width, height
    except ValueError:
        raise InputError(
            f"--region {text} is not valid. Give X,Y,WIDTH,HEIGHT in pixels."
        ) from None
