"""``codedlight unmix``"""

from pathlib import Path
from typing import Annotated

import typer

from codedlight.cli.terminal import OutResult, Overwrite, ResultArgument


def command(
    result: ResultArgument,
    out: OutResult,
    spectra: Annotated[
        Path | None,
        typer.Option(help="A table: wavelengths, then a column for each dye. Else they are found."),
    ] = None,
    count: Annotated[
        int | None, typer.Option(help="How many dyes to find. By default, as the readings show.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a map of each dye in a spectral image."""
    from codedlight.cli.deriving import write_derived

    write_derived(result, lambda image: image.unmix(spectra, count=count), out, overwrite)
