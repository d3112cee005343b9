"""Which of a recording's pictures make whole frames.

Frame markers, or pauses, cut the pictures into *runs*. Each run is whole frames, and may end with
a marker that only closes its last picture. The first may have begun late, and the last stopped
early.
"""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.singlepixel.setup import SinglePixelSetup

SERIES_AXES = ("t", "z", "p")
SKIP_REMEDY = "give [readings] skip_markers: how many markers come before the first whole frame"


class Frames(NamedTuple):
    """The number of each frame's first picture, and how many are left out at either end."""

    firsts: Array
    lead_in: int
    unfinished: int
    is_confirmed: bool
    """Whether one run is whole frames from a break to a break."""

    @property
    def notes(self) -> list[str]:
        found = {"before the first": self.lead_in, "after the last": self.unfinished}
        notes = [
            f"{many} {'picture' if many == 1 else 'pictures'} {where} whole frame "
            f"{'was' if many == 1 else 'were'} left out."
            for where, many in found.items()
            if many
        ]
        if self.unfinished and not self.is_confirmed:
            notes[-1] += f" If the recording began partway through a frame, {SKIP_REMEDY}."
        return notes


def names_a_series(setup: SinglePixelSetup) -> bool:
    """Whether the setup expects several frames."""
    return bool(set(SERIES_AXES) & set(setup.axes.names)) or setup.cycle > 1


def whole_frames(total: int, breaks: Array, closing: int, setup: SinglePixelSetup) -> Frames:
    """The frames among so many pictures. A closing marker seems to begin ``closing`` of them."""
    count = setup.reading_count
    edges = np.unique([0, *breaks, total]).astype(int)
    lengths = np.diff(edges)
    is_whole = (lengths >= count) & np.isin(lengths % count, (0, closing))
    is_closed = np.isin(edges[1:], breaks)
    is_opened = np.isin(edges[:-1], breaks)
    lead_in = int(lengths[0]) * bool(len(lengths) > 1 and not is_opened[0] and lengths[0] < count)
    wrong = is_closed & ~is_whole
    wrong[0] &= not lead_in
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"there are {lengths[at]} pictures before frame marker {at + 1 + is_opened[0]}, but a "
            f"frame is {count} readings. {_remedy(int(lengths[at]), setup)} If those markers do "
            "not part frames, set [readings] frame_marker = 0."
        )
    runs = zip(edges, lengths, strict=False)
    firsts = np.concatenate([first + count * np.arange(many // count) for first, many in runs])
    if not len(firsts):
        raise miscount(int(lengths.max(initial=0)), setup)
    unfinished = int(lengths[-1] % count) * (not is_whole[-1] and lengths[-1] != closing)
    return Frames(firsts, lead_in, unfinished, bool((is_whole & is_closed & is_opened).any()))


def refuse_doubtful(frames: Frames, total: int, has_marks: bool, setup: SinglePixelSetup) -> None:
    """Raise if counting may have given pictures to the wrong patterns, or frames to wrong sets."""
    count, table = setup.reading_count, setup.readings
    if table.skip_markers is not None:
        return
    if frames.lead_in > 1 and setup.cycle > 1:
        raise InputError(
            "the recording began partway through a frame, so its sets of patterns cannot be told. "
            f"To say where a cycle begins, {SKIP_REMEDY} of set 0."
        )
    if frames.is_confirmed or not frames.unfinished:
        return
    if not names_a_series(setup) and not (has_marks and frames.lead_in):
        raise miscount(total, setup)
    # These counts come as well from a missed first marker, or from one that closes each frame.
    if not has_marks and (frames.unfinished == count - 1 or not total % (count + 1)):
        raise InputError(
            f"there are {total} pictures, and a frame is {count}. The last frame may be "
            "unfinished, or the first may lack a marker, or each may have one too many. If the "
            f"last is unfinished, set [readings] skip_markers = 0. Otherwise {SKIP_REMEDY}, or "
            "record a frame marker."
        )


def miscount(found: int, setup: SinglePixelSetup) -> InputError:
    """The error for a number of pictures that makes no whole frames."""
    return InputError(
        f"there are {found} pictures, but a frame is {setup.reading_count} readings. "
        + _remedy(found, setup)
    )


def _remedy(found: int, setup: SinglePixelSetup) -> str:
    count, table = setup.reading_count, setup.readings
    if table.mode == "pairs" and found - setup.pattern_count in (0, 1):
        return (
            "If a marker begins each pair, set [readings] pictures_per_marker = 2. If no "
            'complements were shown, set mode = "single".'
        )
    if table.mode != "pairs" and found - 2 * count in (0, 1):
        return 'If each pattern was followed by its complement, set mode = "pairs".'
    if found > count:
        return (
            'If the last frame of a series is unfinished, add "t" to [axes] names. If the first '
            f"markers begin no pictures, {SKIP_REMEDY}. Or correct [patterns] count."
        )
    if found < setup.pattern_count // 2 and table.pictures_per_marker is None and found <= 2:
        return (
            f"If a marker begins each frame, set [readings] pictures_per_marker = {count}, and "
            "pattern_us."
        )
    return (
        f"{setup.cycling_remedy(found)} If the recording stopped early, lower [patterns] count. If "
        "other markers begin the pictures, set [readings] picture_marker or pictures_per_marker."
    ).lstrip()
