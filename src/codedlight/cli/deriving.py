"""What the commands share that make one result from another."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import typer

from codedlight.api.files import open_result
from codedlight.cli.terminal import EXIT_BAD_FIT, tell
from codedlight.core.errors import InputError, blaming
from codedlight.io.result import Result


def write_derived(
    source: Path, derive: Callable[[Result], Result], out: Path, overwrite: bool
) -> None:
    """Save what ``derive`` makes of the result at ``source``, which is never replaced."""
    if ".interval.ome." in source.name:
        raise InputError("this holds a result's intervals. Give the result beside it.", source)
    result = replace(open_result(source), inputs=(source,))
    with blaming(source):
        derived = derive(result)
    derived.save(out, overwrite=overwrite)
    tell(derived.notes[len(result.notes) :], derived.doubts)
    print(f"Wrote {out} ({' × '.join(map(str, derived.layout.shape))})")
    if derived.doubts:
        raise typer.Exit(EXIT_BAD_FIT)
