"""The one rule for replacing a file.

``overwrite`` replaces only what codedlight wrote as that same kind of output, and that nobody has
changed since. It never touches an input. What codedlight wrote is known from a record: an output
that is one file carries it inside, so that it survives being moved, and a folder has a manifest.
"""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path

from codedlight.core.errors import InputError
from codedlight.io import PathLike
from codedlight.io.outputs.manifest import Manifest

ENDS_BYTES = 2**16
"""A page, picture or model says what it is within so many bytes of its start or its end."""

MOST_LONE_NAMES = 64
"""More frames than this are a numbered series, whose names no output shares."""

FILE_MANAGER_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")
"""What file managers leave in every folder that they show. It is nobody's work."""


class Kind(StrEnum):
    """The kinds of output. None replaces another."""

    RESULT = "a result"
    PREVIEW = "a preview"
    REPORT = "a report"
    LAYOUT = "a layout"
    DEMO = "the demo's picture"
    MODEL = "a model"
    CHECKPOINT = "a checkpoint"
    # These are sets of files in a folder.
    DRAFT = "a draft setup"
    SETUP = "an instrument's setup"
    MEASURED = "a measured capture"
    SIMULATED = "a simulated capture"
    ACQUISITION = "an acquisition"
    EVALUATION = "an evaluation"

    @property
    def stamp(self) -> str:
        """The text that a picture of this kind holds, as the software that made it."""
        return f"codedlight {self.name.lower()}"


_SIGNATURES = {
    Kind.REPORT: b'<meta name="codedlight-verdict"',
    Kind.MODEL: b'{"__metadata__":{"codedlight.model":',
    Kind.CHECKPOINT: b'{"__metadata__":{"codedlight.checkpoint":',
} | {kind: kind.stamp.encode() for kind in (Kind.PREVIEW, Kind.LAYOUT, Kind.DEMO)}
"""The bytes by which an output that is one file says what it is."""


class Inputs:
    """The files and folders that a run reads, indexed so that a batch of thousands stays quick."""

    def __init__(self, paths: Iterable[PathLike] = ()) -> None:
        resolved = {Path(path).resolve() for path in paths}
        self._own = {_identity(path): path for path in resolved}
        above = {parent for path in resolved for parent in path.parents}
        self._holding = self._own.keys() | set(map(_identity, above))

    def holds(self, path: Path) -> bool:
        """Whether this is an input, or a folder with one inside."""
        return _identity(path.resolve()) in self._holding

    def protect(self, path: Path) -> None:
        """Refuse an output that would replace an input, or add to one."""
        if self.holds(path):
            raise InputError("writing this would replace an input. Choose another output.", path)
        self.protect_folder(path)

    def protect_folder(self, path: Path) -> None:
        """Refuse an output that is a folder of input, or lies in one."""
        resolved = path.resolve()
        for folder in (resolved, *resolved.parents) if self._own else ():
            if source := self._own.get(_identity(folder)):
                raise InputError(
                    f"this lies inside the input {source}. Choose another output.", path
                )


InputsLike = Inputs | Iterable[PathLike]


def _identity(path: Path) -> object:
    """The same for two names of one file, as on a disk that ignores letter case."""
    try:
        status = path.stat()
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path


class OverwriteRule:
    """What one run may write, and replace, as an output of one ``kind``."""

    def __init__(self, kind: Kind, overwrite: bool, inputs: InputsLike) -> None:
        self.kind, self.overwrite = kind, overwrite
        self.inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)

    def check(self, path: Path, manifest: Manifest | None = None) -> None:
        """Raise InputError unless ``path`` may be written.

        ``manifest`` is given for a file that is part of a folder of outputs.
        """
        self.inputs.protect(path)
        if not path.exists() or (manifest is None and path.is_dir() and not any(path.iterdir())):
            return
        record = manifest or Manifest(path.parent)
        written_as = record.kind_of(path)
        if manifest is None and written_as is None:
            written_as = _declared_kind(path, self.kind)
        if written_as is None and record.lists(path):
            raise _never_replaced("this was changed after codedlight wrote it", path)
        if written_as is None:
            cause = "this exists already, and codedlight has no record of writing it"
            raise _never_replaced(cause, path)
        if written_as != self.kind:
            cause = f"this exists already, and belongs to {written_as}, not to {self.kind}"
            raise _never_replaced(cause, path)
        if not self.overwrite:
            remedy = "Pass --overwrite, or choose another output."
            raise InputError(f"this exists already. {remedy}", path)


def _never_replaced(cause: str, path: Path) -> InputError:
    return InputError(
        f"{cause}, so not even --overwrite replaces it. Move it away, or choose another output.",
        path,
    )


def outputs_among(images: Sequence[Path]) -> list[Path]:
    """Those that codedlight wrote, where they could be taken for a few frames with lone names."""
    return [*filter(_is_output, images)] if len(images) <= MOST_LONE_NAMES else []


def _is_output(path: Path) -> bool:
    try:
        return any(_declared_kind(path, kind) for kind in (Kind.PREVIEW, Kind.RESULT))
    except InputError:  # It is a result that was added to.
        return True


def _declared_kind(path: Path, wanted: Kind) -> Kind | None:
    """What a file says of itself."""
    if wanted is Kind.RESULT:
        return Kind.RESULT if _is_result(path) else None
    if not path.is_file():
        return None
    with path.open("rb") as file:
        ends = file.read(ENDS_BYTES)
        file.seek(max(path.stat().st_size - ENDS_BYTES, 0))
        ends += file.read()
    return next((kind for kind, signature in _SIGNATURES.items() if signature in ends), None)


def _is_result(path: Path) -> bool:
    """Whether this is a result. One that was added to is refused, with what was added."""
    from codedlight.io.ome.results import added_files

    try:
        added = added_files(path)
    except InputError:
        return False
    for entry in added:
        if not FILE_MANAGER_LITTER.fullmatch(entry.name):
            what = entry.relative_to(path).as_posix() if entry != path else "something"
            raise _never_replaced(
                f"{what} was added to this result after codedlight wrote it", path
            )
    return True
