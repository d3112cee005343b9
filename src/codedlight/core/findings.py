"""The outcome of ``check``."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from codedlight.core.schema import Setup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED = 8
"""A message names so many frames or patterns, and counts the rest."""
AS_NAMED = "The frames' names give their"
"""A capture's notes that open so tell what was read. Its others tell of guesses, and warn."""
AS_RECORDED = "The photon counter recorded"
"""So does the note that opens so."""


class Drawing(Protocol):
    """A picture of how a setup codes its light, such as its LEDs or its patterns."""

    def text(self) -> str:
        """For a terminal, in ASCII."""

    def figure(self) -> "Figure":
        """For a file or a notebook."""


@dataclass
class Findings:
    """What ``check`` found.

    Attributes
    ----------
    setup : Setup
        What was examined.
    facts : dict of str to str
        What was read, and how well it is sampled, under labels such as "Overlap".
    warnings : list of str
        What looks wrong. Each gives a cause and a remedy.
    drawing : Drawing or None
        The LEDs or the patterns.
    """

    setup: Setup
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    drawing: Drawing | None = field(default=None, repr=False)


def numbered(indices: Iterable[int]) -> str:
    """A short list of places, counted from 1 as people do."""
    numbers = [str(index + 1) for index in indices]
    more = f" and {len(numbers) - LISTED} more" * (len(numbers) > LISTED)
    return ", ".join(numbers[:LISTED]) + more
