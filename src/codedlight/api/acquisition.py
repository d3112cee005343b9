"""``acquire``: run an instrument, real or virtual, and record a capture."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from codedlight.api.files import as_setup
from codedlight.core.errors import InputError, blaming
from codedlight.core.progress import Progress, silent
from codedlight.core.schema import Setup
from codedlight.core.settings import ModelLike, Quality, Region, Settings
from codedlight.hardware.config import Hardware, Mode
from codedlight.hardware.connection import connect, ending_dark, guarded
from codedlight.hardware.devices import Instrument
from codedlight.hardware.live import Live, LiveImage, LiveReport
from codedlight.hardware.session import Recorder, Session, axes_of
from codedlight.io import PathLike
from codedlight.io.outputs.recording import recording_in


@dataclass(frozen=True)
class Acquisition:
    """What ``acquire`` recorded.

    Attributes
    ----------
    folder : Path
        The capture, for ``load``.
    frames : int
        How many images' worth of data it holds.
    seconds : float
        From the first exposure to the last.
    notes : tuple of str
        What was chosen or measured.
    problems : tuple of str
        Missed triggers and frames, lateness and saturation. ``acquisition.log`` has them too.
    live : LiveReport or None
        How the live view kept up.
    """

    folder: Path
    frames: int
    seconds: float
    notes: tuple[str, ...]
    problems: tuple[str, ...]
    live: LiveReport | None


def acquire(
    setup: Setup | PathLike,
    out: PathLike,
    *,
    mode: Mode | None = None,
    time_points: int | None = None,
    seconds: float | None = None,
    interval_s: float | None = None,
    z_planes: int | None = None,
    z_step_um: float | None = None,
    grid: tuple[int, int] | None = None,
    overlap: float | None = None,
    live: bool | Callable[[LiveImage], None] = False,
    method: str | None = None,
    model: "ModelLike | None" = None,
    quality: Quality = "fast",
    count: int | None = None,
    region: Region | None = None,
    refocus_um: float = 0.0,
    device: str = "cpu",
    neighbours: int | None = None,
    instrument: Instrument | None = None,
    stop: Event | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Acquisition:
    """Run an instrument, real or virtual, and record a capture.

    Keywords that are given replace the setup's keys.

    Parameters
    ----------
    setup : Setup or path-like
        The instrument. Its ``[hardware]`` names the devices. Without that, they are virtual.
    out : path-like
        The folder to record into.
    mode : {"patterns", "wide-field", "confocal", "pairs", "registration"}, optional
        Single-pixel: what to record.
    time_points : int, optional
        How many to record.
    seconds : float, optional
        How long to record. Infinity goes on until ``stop``.
    interval_s : float, optional
        Between time points.
    z_planes : int, optional
        Focal planes in a stack, which is centred on the present focus.
    z_step_um : float, optional
        Between focal planes.
    grid : tuple of int, optional
        FPM: step the stage over so many ``(columns, rows)`` of fields, centred on where it is.
    overlap : float, optional
        The share of a frame that neighbouring fields have in common. By default 0.15.
    live : bool or callable
        Reconstruct meanwhile. A function is called with the newest ``LiveImage``, from another
        thread.
    method, model, quality, count, region, refocus_um, device
        As in ``reconstruct``, for the live view.
    neighbours : int, optional
        How many earlier frames may inform a live image. By default they do when patterns cycle.
    instrument : Instrument, optional
        Your own devices, in place of those that the setup names.
    stop : threading.Event, optional
        Setting it ends the recording after the time point in progress, or a grid's first time point
        after the field in progress.
    overwrite : bool
        Replace what codedlight wrote there before. Inputs and other files are never replaced.
    progress : callable
        Called with ``(stage, done, total)``. An exception raised from it cancels the job.

    Returns
    -------
    Acquisition
    """
    settings = Settings(
        method, model, quality, count, region, refocus_um, device=device, neighbours=neighbours
    )
    setup, source, files = as_setup(setup)
    with blaming(source):
        chosen = settings.chosen(Settings(quality="fast"))
        if chosen and not live:
            raise InputError(f"{chosen[0]} shapes the live view. Add --live, or leave it out.")
        plan = {"mode": mode, "time_points": time_points, "seconds": seconds, "z_planes": z_planes}
        hardware = _plan(setup, plan | {"grid": grid, "overlap": overlap})
        spacing = _given({"interval_s": interval_s, "z_step_um": z_step_um})
        axes = axes_of(setup.replace(axes=vars(setup.axes) | spacing).axes, hardware)
        recorder = setup.microscope.recorder(setup, hardware)
        if hardware.grid:
            _check_grid(recorder, setup.cycle > 1 and bool(live))
            settings = replace(settings, neighbours=0)  # The image before is of another field.
    home = source.parent if source else Path.cwd()
    inputs = [*files, *([home / hardware.virtual.specimen] if hardware.virtual.specimen else [])]
    with recording_in(Path(out), recorder.series, overwrite, inputs) as recording, blaming(source):
        session = Session(hardware, axes, recording, progress, stop or Event())
        if live:
            display, solving = live if callable(live) else None, recorder.needs_solver
            session.live = Live(
                display, settings if solving else None, session.report, recorder.pixel_um
            )
        report = _run(recorder, session, instrument, home)
    elapsed_s, problems = max(session.last_s - session.started_s, 0), tuple(session.problems)
    return Acquisition(Path(out), session.frames, elapsed_s, session.notes, problems, report)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _plan(setup: Setup, plan: dict[str, Any]) -> Hardware:
    keys = dict(setup.hardware or {})
    if plan["time_points"] is not None or plan["seconds"] is not None:
        keys |= {"time_points": None, "seconds": None}
    if plan["overlap"] is not None and not (plan["grid"] or keys.get("grid")):
        raise InputError("overlap is between the fields of a grid. Add --grid, or leave it out.")
    return Hardware.of(keys | _given(plan))


def _check_grid(recorder: Recorder, shows_cycle: bool) -> None:
    if not recorder.steps_grids:
        raise InputError("only an FPM microscope steps over a grid. Leave it out.")
    if shows_cycle:
        raise InputError(
            "the live view cannot follow cycling patterns from field to field. Leave out --live."
        )


def _run(
    recorder: Recorder, session: Session, instrument: Instrument | None, folder: Path
) -> LiveReport | None:
    try:
        with guarded() as guard, ExitStack() as opened:
            session.instrument = instrument or connect(recorder, session.hardware, folder, opened)
            try:
                with ending_dark(session.instrument, guard):
                    recorder.record(session)
            except BaseException:
                with suppress(InputError, OSError):
                    session.restore()
                raise
            session.restore()
            session.recording.finish()
    except BaseException as error:
        if session.live is not None:
            session.live.stop(finish=False)
        if session.recording.began:
            kept = f"Whole images recorded: {session.frames}, in {session.recording.folder}."
            session.recording.log(f"Stopped: {error or type(error).__name__} {kept}")
            if isinstance(error, InputError):
                raise type(error)(f"{error.args[0]} {kept}", error.file) from error
            if isinstance(error, OSError):
                raise InputError(
                    f"writing failed: {error}. Check the disk's free space. {kept}"
                ) from error
            error.add_note(kept)
        raise
    return None if session.live is None else session.live.stop(finish=True)
