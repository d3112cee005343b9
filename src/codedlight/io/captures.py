"""Loading captures: what each microscope supplies, and the steps that are the same for all."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture, NoData
from codedlight.core.errors import blaming
from codedlight.core.microscope import SetupT
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Transposed
from codedlight.io.description import Description
from codedlight.io.formats.folders import locate
from codedlight.io.formats.positions import stated_positions_um
from codedlight.io.formats.spacing import stated_steps
from codedlight.io.formats.stacks import Expected, open_stack, real_and_finite
from codedlight.io.images import open_truth, read_specimens

if TYPE_CHECKING:
    from codedlight.io.survey import Item, Survey


class SmallFile(NamedTuple):
    """An array that a setup holds in memory, and its ``setup.toml`` names as a file."""

    table: str
    key: str
    name: str
    values: Array | None
    header: str = ""
    """Of a CSV file."""


class CaptureFiles(ABC, Generic[SetupT]):
    """One microscope's files. The defaults read arrays whose axes are in the right order."""

    data_table: str
    """The table of a ``setup.toml`` whose ``file`` names the data."""
    data_name: str
    """What saved data are called. It ends in .npy or .tif."""

    @abstractmethod
    def read_setup(self, description: Description) -> SetupT:
        """The validated setup, with the content of each small file that it names."""

    def read_data(self, description: Description, setup: SetupT) -> tuple[SetupT, LazyArray]:
        """The data, unread, and the setup as far as they bear it out."""
        (path,) = description.listed(self.data_table, "file")
        return setup, real_and_finite(open_stack(path, Expected()), path)

    def read_truth(
        self, path: Path, description: Description, setup: SetupT, leading: tuple[int, ...]
    ) -> LazyArray:
        """The reference image, for data with these ``leading`` axes."""
        return open_truth(path, Expected(), description.notes)

    def read_specimens(self, path: Path, setup: SetupT) -> Array:
        """The images in a file or folder, for ``simulate``."""
        return read_specimens(path)

    def small_files(self, setup: SetupT) -> list[SmallFile]:
        """What is written beside a ``setup.toml``."""
        return []

    def describe(self, path: Path) -> Description | None:
        """The setup that another program's file, or a folder of them, gives of itself."""
        return None

    def survey_file(self, path: Path) -> "Survey | None":
        """For ``init``: the keys that another program's file suggests."""
        return None

    def survey(self, folder: Path, items: "list[Item]") -> "Survey | None":
        """For ``init``: the keys that a folder's arrays and tables suggest."""
        return None

    def load_setup(self, description: Description) -> SetupT:
        """``read_setup``, with its mistakes blamed on the description's file."""
        with description.validating():
            return self.read_setup(description)

    def load(self, description: Description) -> Capture[SetupT]:
        """The capture that these keys describe."""
        setup, source, files = self.load_setup(description), description.source, description.files()
        if "file" not in description.table(self.data_table):
            return Capture(setup, NoData(source), source=source, files=files)
        with blaming(source):
            setup, data = _with_named_axes(*self.read_data(description, setup))
            setup.axes.require_joint(len(setup.leading_shape(data.shape)))
            setup, truth = self._with_stated_steps(description, setup, data), None
            setup = self._with_stated_positions(description, setup, data)
            if setup.truth is not None:
                path = locate(description.folder, setup.truth.file)
                truth = self.read_truth(path, description, setup, setup.leading_shape(data.shape))
        if description.unfinished:
            description.notes.append("The acquisition did not finish. What it completed was read.")
        return Capture(setup, data, truth, source, tuple(description.notes), files)

    def _with_stated_steps(
        self, description: Description, setup: SetupT, data: LazyArray
    ) -> SetupT:
        """Take from the file the steps that the setup omits, for the axes that both name alike."""
        count = len(setup.leading_shape(data.shape))
        pairs = zip(setup.axes.named(count), data.axes.lower(), strict=False)
        agreed = {name for name, letter in pairs if name == letter}
        lacking = [
            key
            for name, key in (("z", "z_step_um"), ("t", "interval_s"))
            if name in agreed and getattr(setup.axes, key) is None
        ]
        if not lacking:
            return setup
        table = self.data_table
        path, variable = (
            description.listed(table, "file")[0],
            description.table(table).get("variable"),
        )
        steps = {key: step for key, step in stated_steps(path, variable).items() if key in lacking}
        description.notes += [f"{path.name} gives {key} = {step:g}." for key, step in steps.items()]
        return setup.replace(axes=setup.axes.replace(**steps))

    def _with_stated_positions(
        self, description: Description, setup: SetupT, data: LazyArray
    ) -> SetupT:
        """The same for the stage's positions, if the file has one for each field."""
        leading = setup.leading_shape(data.shape)
        count = dict(zip(setup.axes.named(len(leading)), leading, strict=True)).get("p")
        if not count or setup.axes.positions_um:
            return setup
        path = description.listed(self.data_table, "file")[0]
        if len(positions := stated_positions_um(path)) != count:
            return setup
        description.notes.append(f"{path.name} gives positions_um for its {count} fields.")
        return setup.replace(axes=setup.axes.replace(positions_um=positions))


def _with_named_axes(setup: SetupT, data: LazyArray) -> tuple[SetupT, LazyArray]:
    """Take the leading axes' names from the file, or put them in the setup's order."""
    count, axes = len(setup.leading_shape(data.shape)), setup.axes
    letters = data.axes[:count].lower()
    taken_names = "c" * (setup.channels > 1)
    if not count or len(set(letters) & set("tzcph") - set(taken_names)) < count:
        return setup, data
    if set(letters) == set(axes.names):
        order = [letters.index(name) for name in axes.names]
        return setup, Transposed(data, [*order, *range(count, data.ndim)])
    # A setup with an interval and no z step has called its lone axis time.
    says_time = count == 1 and axes.interval_s and not axes.z_step_um
    is_part = set(axes.joint) <= set(letters) < set(axes.names)
    if is_part or not (axes.names or says_time):
        return setup.replace(axes=axes.replace(names=tuple(letters))), data
    return setup, data
