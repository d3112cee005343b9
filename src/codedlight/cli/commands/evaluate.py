"""``codedlight evaluate``"""

from typing import Annotated

import typer

from codedlight.cli.terminal import (
    Calibrate,
    CaptureArgument,
    Device,
    OutFolder,
    Overwrite,
    Quality,
    progress_bars,
    tell,
)


def command(
    capture: CaptureArgument,
    out: OutFolder,
    method: Annotated[
        list[str] | None, typer.Option(help="A method to score. Repeat for more.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A shipped model's name, or a file. Repeat for more.")
    ] = None,
    count: Annotated[
        list[int] | None, typer.Option(help="Score the first N patterns. Repeat for more.")
    ] = None,
    quality: Quality = "best",
    calibrate: Calibrate = True,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Score methods and models against a capture's truth."""
    from codedlight.api.evaluation import evaluate
    from codedlight.api.files import input_files
    from codedlight.io.outputs.ownership import Kind
    from codedlight.io.outputs.staging import staged_folder
    from codedlight.report.evaluation import FILES, save_evaluation, table

    inputs = input_files(capture)
    with staged_folder(out, Kind.EVALUATION, FILES, overwrite=overwrite, inputs=inputs) as scratch:
        with progress_bars() as progress:
            evaluation = evaluate(
                capture,
                methods=method or None,
                models=model or (),
                counts=count,
                quality=quality,
                calibrate=calibrate,
                device=device,
                progress=progress,
            )
        save_evaluation(evaluation, scratch)
    print(table(evaluation.rows))
    tell(evaluation.notes, ())
    print(f"Wrote {', '.join(FILES)} in {out}")
