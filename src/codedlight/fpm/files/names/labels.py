"""What a set of file names says: each frame's LED or direction, and its exposure."""

import cmath
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, takewhile
from operator import and_
from typing import Literal, TypeAlias

from codedlight.io.arrays.lazy import AXIS_LETTERS

Label: TypeAlias = tuple[float, ...]
"""An LED's (x, y), or a direction's (degrees,)."""

SIDES_DEG = {
    **dict.fromkeys(("top", "up", "upper", "north"), 90),
    **dict.fromkeys(("bottom", "down", "lower", "south"), 270),
    **dict.fromkeys(("left", "west"), 0),
    **dict.fromkeys(("right", "east"), 180),
}
"""Each is opposite that side of the image, as a lens shows its light source."""
INITIALS_DEG = ({"t": 90, "b": 270, "l": 0, "r": 180}, {"u": 90, "d": 270, "l": 0, "r": 180})
"""A single letter is a direction only where all four of a set occur."""
AXES_DEG = {"+x": 0, "+y": 90, "-x": 180, "-y": 270}
MILLISECONDS = {"us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3, "": 1.0}
"""An exposure with no unit serves as well, because only the ratios between frames matter."""

LEAST_SIDE, LEAST_FILL = 3, 0.5
"""Two bare numbers are a row and a column if each takes so many values, and their pairs fill this
share of the rectangle. Dates, times and running numbers do not."""

_AFFIX = "(?:q?dpc|half|leds?|im|img|image|frame|illum|pattern|circle|disc|disk|ring|side)*"
_SIDE = "|".join(sorted(SIDES_DEG, key=len, reverse=True))
_SIDE_WORD = re.compile(rf"{_AFFIX}({_SIDE})({_SIDE})?{_AFFIX}")
_DECIMAL = r"\d+(?:[.p]\d+)?"
_ANGLE = re.compile(
    rf"(?:angle|theta|phi|deg)[ _=]?(-*)({_DECIMAL})|(-*)({_DECIMAL})[ _]?(?:deg|°)"
)
_AXIS = re.compile(r"(?:\+|(?<![^ _])-)[xy](?![a-z\d])")
_VALUE = rf"(?:[ _]?(?:pos|mm))?[ _=:(]*(-*|[+mnp])({_DECIMAL})(?:[ _]?mm)?"
_BETWEEN = r"[ _,;.)-]*(?:(?:led|pos|na|k|i)[ _]?)?"
_COORDINATES = (("x", "y"), ("(?:column|col|(?<![a-z])c)", "(?:row|(?<![a-z])r)"))
_POSITIONS = [
    (re.compile("(na[ _]?)?" + f"{_VALUE}{_BETWEEN}".join(words[::step]) + _VALUE), step)
    for words in _COORDINATES
    for step in (1, -1)
]
"""Each pattern, with the step that puts its two values in the order (x, y)."""
_BARE_NUMBER = re.compile(r"([^\d-]*)(-*)(\d+)")
_UNIT = "(" + "|".join(filter(None, MILLISECONDS)) + ")(?![a-z])"
_STATED_EXPOSURE = re.compile(rf"exp(?:osure)?(?:[ _]?time)?[ _=-]?({_DECIMAL})(?:[ _]?{_UNIT})?")
_DURATION = re.compile(rf"(?<![\d.])({_DECIMAL})[ _]?{_UNIT}")


@dataclass(frozen=True)
class Labels:
    """The label of each name, or None for a name that has none."""

    kind: Literal["position", "pair", "direction"]
    """A pair is a position of two bare numbers, taken as its row and its column."""
    values: list[Label | None]
    unit: Literal["mm", "na"] | None = None


def read_labels(names: Sequence[str]) -> Labels | None:
    """The directions or positions that vary from name to name. Names are without their suffix.

    Directions come first, because positions beside them are the stage's.
    """
    plain = [_plain(name) for name in names]
    for read in (_sides, _joined_sides, _initials, _axes, _angles, _positions, _pairs):
        labels = read(plain)
        if labels and len(set(labels.values) - {None}) > 1:
            return labels
    return None


def read_exposures_ms(names: Sequence[str], repeating: bool = True) -> list[float] | None:
    """The exposure in each name, if all have one and they differ.

    With ``repeating``, a time with no word before it must repeat, which a clock's does not.
    """
    for pattern in (_STATED_EXPOSURE, _DURATION):
        found = [pattern.search(_plain(name)) for name in names]
        times = [_number(one[1]) * MILLISECONDS[one[2] or ""] for one in found if one]
        repeat = pattern is _STATED_EXPOSURE or not repeating or 2 * len(set(times)) <= len(times)
        if len(times) == len(names) and min(times) > 0 and len(set(times)) > 1 and repeat:
            return times
    return None


def _plain(name: str) -> str:
    """In lower case, with the words of ``dpcTop`` apart."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().replace("−", "-")


def _number(digits: str) -> float:
    return float(digits.replace("p", "."))


def _signed(signs: Sequence[str], digits: Sequence[str]) -> list[float]:
    """A hyphen is a minus sign only where some lack it. In ``xm3``, so is the m."""
    separating = min((sign.count("-") for sign in signs), default=0)
    return [
        -_number(number) + 0.0
        if sign.count("-") > separating or sign in ("m", "n")
        else _number(number)
        for sign, number in zip(signs, digits, strict=True)
    ]


def _direction(angles_deg: Sequence[float]) -> Label | None:
    """Of one side, or of the corner between two. Opposite sides name a difference, not a frame."""
    middle = sum(cmath.rect(1, math.radians(angle)) for angle in angles_deg)
    if len(angles_deg) > 2 or abs(middle) < 0.5:
        return None
    return (round(math.degrees(cmath.phase(middle)), 3) % 360,)


def _sides(names: list[str]) -> Labels:
    """A side that is in every name belongs to the specimen, as in ``left_kidney_top``."""
    found = []
    for name in names:
        matches = filter(None, map(_SIDE_WORD.fullmatch, re.findall("[a-z]+", name)))
        found.append(Counter(word for match in matches for word in match.groups() if word))
    common = reduce(and_, [*filter(None, found)] or [Counter()])
    sides = [[SIDES_DEG[word] for word in (words - common).elements()] for words in found]
    return Labels("direction", [*map(_direction, sides)])


def _joined_sides(names: list[str]) -> Labels:
    """Names that differ only in a side, with nothing to set it apart: ``celltop``, ``cellleft``."""
    words = names
    for _ in ("start", "end"):
        shared = len([*takewhile(lambda own: len(set(own)) == 1, zip(*words, strict=False))])
        words = [word[shared:][::-1] for word in words]
    return Labels(
        "direction", [(SIDES_DEG[word],) if word in SIDES_DEG else None for word in words]
    )


def _initials(names: list[str]) -> Labels | None:
    letters = [set(re.findall(r"(?<![a-z])[a-z](?![a-z\d])", name)) for name in names]
    for angles in INITIALS_DEG:
        if angles.keys() <= set().union(*letters):
            own = [[angles[letter] for letter in one & angles.keys()] for one in letters]
            return Labels("direction", [*map(_direction, own)])
    return None


def _axes(names: list[str]) -> Labels:
    own = [[AXES_DEG[axis] for axis in _AXIS.findall(name)] for name in names]
    return Labels("direction", [*map(_direction, own)])


def _angles(names: list[str]) -> Labels:
    found = {at: match for at, name in enumerate(names) if (match := _ANGLE.search(name))}
    signs = [match[1] or match[3] or "" for match in found.values()]
    degrees = _signed(signs, [match[2] or match[4] for match in found.values()])
    angles = dict(zip(found, degrees, strict=True))
    return Labels(
        "direction", [(angles[at] % 360,) if at in angles else None for at in range(len(names))]
    )


def _positions(names: list[str]) -> Labels | None:
    """Of several positions in each name, the last that varies both ways, as a stage's does not."""
    for pattern, step in _POSITIONS:
        matches = [[*pattern.finditer(name)] for name in names]
        for turn in reversed(range(max(map(len, matches), default=0))):
            found = {at: own[turn] for at, own in enumerate(matches) if turn < len(own)}
            signs = [match[group] for match in found.values() for group in (2, 4)]
            digits = [match[group] for match in found.values() for group in (3, 5)]
            numbers = _signed(signs, digits)
            spots = {at: tuple(numbers[2 * n : 2 * n + 2][::step]) for n, at in enumerate(found)}
            if all(len(set(numbers[axis::2])) > 1 for axis in (0, 1)):
                first = next(iter(found.values()))
                unit: Literal["mm", "na"] | None = "mm" if "mm" in first[0] else None
                values = [spots.get(at) for at in range(len(names))]
                return Labels("position", values, "na" if first[1] else unit)
    return None


def _pairs(names: list[str]) -> Labels | None:
    """The last two neighbouring numbers that pick each cell of a rectangle at most once."""
    fields = [_BARE_NUMBER.findall(name) for name in names]
    usual = Counter(map(len, fields)).most_common(1)[0][0] if fields else 0
    found = {at: own for at, own in enumerate(fields) if len(own) == usual}
    columns = [tuple(zip(*column, strict=True)) for column in zip(*found.values(), strict=True)]
    for first, second in reversed([*pairwise(columns)]):
        names_an_axis = re.split("[^a-z]", first[0][0])[-1] in AXIS_LETTERS
        if names_an_axis or any(re.search("[a-z.]", between) for between in second[0]):
            continue
        rows, across = _signed(*first[1:]), _signed(*second[1:])
        spots = dict(zip(found, zip(across, rows, strict=True), strict=True))
        area = math.prod(max(values) - min(values) + 1 for values in (rows, across))
        varied = min(len(set(rows)), len(set(across))) >= LEAST_SIDE
        if varied and len(set(spots.values())) == len(spots) >= LEAST_FILL * area:
            return Labels("pair", [spots.get(at) for at in range(len(names))])
    return None
