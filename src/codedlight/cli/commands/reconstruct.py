"""``codedlight reconstruct``"""

from pathlib import Path
from typing import Annotated, Any

import typer

from codedlight.cli.terminal import Calibrate, Device, Overwrite, Quality
from codedlight.core.errors import InputError
from codedlight.core.settings import OPTIONS, Settings


def _option(name: str, *flags: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, metavar=metavar, help=OPTIONS[name].help)


def command(
    captures: Annotated[
        list[Path], typer.Argument(metavar="CAPTURE...", help="Folders, or their setup.toml.")
    ],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="OUT", help="A .ome.tif, a .ome.zarr or a folder."),
    ],
    method: Annotated[str | None, _option("method")] = None,
    model: Annotated[str | None, _option("model")] = None,
    quality: Quality = "best",
    count: Annotated[int | None, _option("count", metavar="N")] = None,
    neighbours: Annotated[int | None, _option("neighbours", metavar="N")] = None,
    region: Annotated[str | None, _option("region", metavar="X,Y,WIDTH,HEIGHT")] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page that shows how far to trust it."),
    ] = None,
    calibrate: Calibrate = True,
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Trust what 'calibrate' wrote there."),
    ] = None,
    refocus: Annotated[float, _option("refocus_um", metavar="UM")] = 0.0,
    unwrap: Annotated[bool, _option("unwrap", "--unwrap")] = False,
    depths: Annotated[str | None, _option("depths", metavar="UM,UM,...")] = None,
    all_in_focus: Annotated[bool, _option("all_in_focus", "--all-in-focus")] = False,
    stitch: Annotated[bool, _option("stitch", "--stitch")] = False,
    rgb: Annotated[bool, _option("rgb", "--rgb")] = False,
    intervals: Annotated[bool, _option("intervals", "--intervals")] = False,
    device: Device = "cpu",
    scheduler: Annotated[str | None, _option("scheduler", metavar="ADDRESS")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn captures into images, each with a PNG preview. Repeat a killed run to resume."""
    from codedlight.cli.reconstructing import reconstruct_all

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
