"""What ``codedlight reconstruct`` does with one capture or with thousands."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from codedlight.api.files import input_files, load, load_setup
from codedlight.api.reconstruction import reconstruct_and_report, with_calibration
from codedlight.cli.terminal import EXIT_BAD_FIT, EXIT_MISTAKE, complain, progress_bars, tell
from codedlight.core.capture import SETUP_NAME, Capture
from codedlight.core.errors import InputError
from codedlight.core.settings import Settings
from codedlight.io.ome.results import SUFFIXES
from codedlight.io.outputs.locking import Busy
from codedlight.io.outputs.ownership import Inputs, Kind
from codedlight.io.outputs.staging import check_file, check_folder, staged_file
from codedlight.io.plain import PARTIAL
from codedlight.io.preview import save_preview, stamp_preview
from codedlight.io.result import Result, companions_of, open_result, result_files
from codedlight.run.journal import Journal, State, fingerprint, journal_of

VERDICTS = {
    "fits": "the image fits its data",
    "doubtful": "doubtful, as the warnings say",
    "unchecked": "the result cannot be checked against its data",
}
SAME_MISTAKES = 3
"""A batch stops when so many captures in a row fail alike: the cause is then not in them."""


@dataclass(frozen=True)
class Job:
    """One capture, and where its outputs go."""

    capture: Path
    result: Path
    report: Path | None
    settings: Settings
    calibration: Path | None
    overwrite: bool

    @property
    def preview(self) -> Path:
        zarr = ".zarr" * (self.result.suffix.lower() == ".zarr")
        return self.result.with_name(f"{self.result.stem.removesuffix('.ome')}{zarr}.preview.png")

    @property
    def files(self) -> list[Path]:
        return result_files(self.result, self.settings.companions)

    def outputs(self) -> Iterator[tuple[Path, Kind]]:
        for file in self.files:
            yield file, Kind.RESULT
        yield self.preview, Kind.PREVIEW
        if self.report is not None:
            yield self.report, Kind.REPORT

    def check(self, inputs: Inputs) -> None:
        """Refuse, before any work, outputs that must not be written."""
        for path, kind in self.outputs():
            if kind is Kind.PREVIEW and self.overwrite and not inputs.holds(path):
                stamp_preview(self.result, path)
            check_file(path, kind, overwrite=self.overwrite, inputs=inputs)

    def run(
        self, capture: Capture[Any], arriving: Callable[[list[Path]], None] | None = None
    ) -> Result:
        """``arriving`` is given the result's files just before they take their places."""
        capture, settings = with_calibration(capture, self.settings, self.calibration)

        def add_preview(result: Result, files: list[Path]) -> None:
            staged = staged_file(self.preview, Kind.PREVIEW, overwrite=self.overwrite)
            save_preview(result, outputs.enter_context(staged))
            if arriving is not None:
                arriving(files)

        with ExitStack() as outputs, progress_bars() as progress:
            places = self.result, self.report, self.overwrite
            result = reconstruct_and_report(capture, settings, progress, *places, add_preview)
        size = " × ".join(map(str, result.layout.shape))
        _, *others = result_files(self.result, list(companions_of(result)))
        others += [self.report] if self.report else []
        tell(result.notes, result.doubts)
        tell(
            [
                f"Verdict: {VERDICTS[result.verdict]}.",
                f"Wrote {self.result} ({size}) and {self.preview.name}",
                *(f"Wrote {path}" for path in others),
            ]
        )
        return result


def reconstruct_all(
    captures: list[Path],
    out: Path,
    report: Path | None,
    settings: Settings,
    calibration: Path | None,
    overwrite: bool,
) -> int:
    """Write each capture's outputs, and return the exit code."""
    as_one = settings.rgb and _are_colours(captures, out)
    named = [_common_name(captures)] if as_one else captures
    jobs = [
        Job(capture, result, report, settings, calibration, overwrite)
        for capture, result in zip(named, _results(named, out), strict=True)
    ]
    model = Path(str(settings.model or ""))
    shared = [*input_files(calibration), *[model] * model.is_file()]
    if len(jobs) == 1:
        capture = load(captures if as_one else captures[0])
        jobs[0].check(Inputs([*shared, *capture.files]))
        return EXIT_BAD_FIT if jobs[0].run(capture).doubts else 0
    if report is not None:
        names = (job.result.name.removesuffix(".ome.tif") for job in jobs)
        pages = (report.with_stem(f"{report.stem}-{name}") for name in names)
        jobs = [replace(job, report=page) for job, page in zip(jobs, pages, strict=True)]
    # Where results lie beside their captures, a repeated plate/* lists them too.
    made = {path.absolute() for job in jobs for path, _ in job.outputs()}
    jobs = [
        job for job in jobs if job.capture.absolute() not in made and job.capture.suffix != PARTIAL
    ]
    check_folder(out)
    with journal_of(out, (job.result for job in jobs)) as journal:
        return _run_batch(_remaining(jobs, shared, journal), jobs, journal)


def _are_colours(captures: list[Path], out: Path) -> bool:
    """Whether captures that are to be RGB are the colours of one image, and not a batch."""
    if len(captures) > 1 and out.suffix.lower() in SUFFIXES:
        return True
    return len(captures) == 3 and load_setup(captures[0]).channels == 1


def _common_name(captures: list[Path]) -> Path:
    """What stands for colours in an output's name: smear, for smear_red and smear_blue."""
    first, *others = (re.split(r"[\W_]+", _place(path).name) for path in captures)
    shared = [word for word in first if word and all(word in other for other in others)]
    return Path("_".join(shared) or "colour")


def _place(capture: Path) -> Path:
    return capture.resolve().parent if capture.name == SETUP_NAME else capture.resolve()


def _remaining(
    jobs: list[Job], shared: list[Path], journal: Journal
) -> dict[Path, tuple[Job, str]]:
    """The jobs that no earlier run finished, by their results, each with its fingerprint.

    All are checked before the first is run. Captures are opened for that, but not kept.
    """
    files = [input_files(job.capture) for job in jobs]
    inputs = Inputs(file for each in (shared, *files) for file in each)
    remaining = {}
    for job, own in zip(jobs, files, strict=True):
        mark = fingerprint((job.settings, job.calibration, job.report), [*shared, *own])
        state = journal.state(job.files, mark)
        if state is State.FINISHED and all(path.exists() for path, _ in job.outputs()):
            continue
        job = replace(job, overwrite=job.overwrite or state is not State.UNTOUCHED)
        job.check(inputs)
        load(job.capture)
        remaining[job.result] = job, mark
    return remaining


def _run_batch(remaining: dict[Path, tuple[Job, str]], jobs: list[Job], journal: Journal) -> int:
    """A capture that fails is told and passed over. The journal stays until none is left."""
    done = [job.result for job in jobs if job.result not in remaining]
    tell([f"Resumed with {len(done)} of {len(jobs)} captures done."] * bool(done))
    doubtful = [path for path in done if open_result(path).doubts]
    tell((), (f"{path} was written before, and is doubtful." for path in doubtful))
    streak: list[str] = []
    for job, mark in remaining.values():
        try:
            arriving = partial(journal.note, fingerprint=mark, state=State.ARRIVING)
            result = job.run(load(job.capture), arriving)
        except InputError as error:
            complain(error)
            streak = [*streak, error.args[0]] if error.args[0] in streak else [error.args[0]]
            if isinstance(error, Busy) or len(streak) == SAME_MISTAKES:
                break
        else:
            journal.note(job.files, mark, State.FINISHED)
            doubtful += [job.result] * bool(result.doubts)
            done.append(job.result)
            streak = []
    summary = f"{len(done)} of {len(jobs)} captures are reconstructed"
    summary += f", {len(doubtful)} of them doubtful." if doubtful else "."
    if len(done) < len(jobs):
        tell([f"{summary} Mend the mistakes and repeat the command to do the rest."])
        return EXIT_MISTAKE
    journal.forget(done)
    tell([summary])
    return EXIT_BAD_FIT if doubtful else 0


def _results(captures: list[Path], out: Path) -> list[Path]:
    """A file for each capture. In a folder, each is named after its capture."""
    if out.suffix.lower() in SUFFIXES:
        if len(captures) > 1:
            raise InputError(
                "several captures need a folder. Give one as the output, or add --rgb if they are "
                "the colours of one image.",
                out,
            )
        return [out]
    if len(captures) == 1 and out.suffix and not out.is_dir():
        raise InputError("a result's name ends in .ome.tif or .ome.zarr. Choose one.", out)
    places = list(map(_place, captures))
    names = [place.name if place.is_dir() else place.stem for place in places]
    uses = Counter(name.casefold() for name in names)
    names = [
        f"{place.parent.name}-{name}" if uses[name.casefold()] > 1 else name
        for place, name in zip(places, names, strict=True)
    ]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("two captures have the same name. Reconstruct them one at a time.", out)
    return [out / f"{name}.ome.tif" for name in names]
