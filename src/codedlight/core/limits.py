"""The work that a setup may ask for, which is computed and refused before any of it is done."""

import math
from numbers import Integral

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError

GIB = 2**30
"""Memory is told in these."""

WORKING_BYTES = 16 * GIB
"""For one piece of work: a tile, a batch of frames, a set of patterns or a simulation."""

MOST_PHOTONS = 1e15
"""In one reading or pixel. No detector counts so many, and Poisson draws overflow soon after."""
LEAST_PHOTONS = 1e-6
"""With less, hardly one reading in a million sees a photon."""
MOST_SEED = 2**63 - 1
"""PyTorch's seeds are signed 64-bit numbers."""
MOST_OF = {"cycle": 64, "count": 2**20, "width": 512}
"""Patterns are chosen one at a time, and a network's weights grow with the square of its width."""


def refuse_memory(needed_bytes: float, work: str, remedy: str) -> None:
    """Raise if ``work``, named as the subject of a sentence, needs more than the limit."""
    if needed_bytes > WORKING_BYTES:
        raise InputError(
            f"{work} would need about {needed_bytes / GIB:,.1f} GiB of memory, and the limit is "
            f"{WORKING_BYTES / GIB:g} GiB. {remedy}"
        )


def single_precision(values: Array, largest: float = MOST_PHOTONS) -> Array:
    """A float32 copy of a detector's values, which are refused if their squares would overflow."""
    if values.dtype.kind == "f" or values.dtype.itemsize > 4:
        peak = max(float(values.max()), -float(values.min()))
        if largest < peak < np.inf:
            raise InputError(
                f"the data reach {peak:.3g}, and the limit is {largest:g}. Check that the file's "
                "number format was read correctly, or scale the values down."
            )
    with np.errstate(over="ignore"):  # Beside a NaN, which the caller refuses by name.
        return np.array(values, np.float32)


def check_photons(photons: float | None) -> None:
    """Refuse a light level that is given, but is no count."""
    if photons is not None and not LEAST_PHOTONS <= photons < MOST_PHOTONS:
        raise InputError(f"photons = {photons:g} is not possible. Give a count such as 3000.")


def check_seed(seed: int) -> None:
    """Refuse a seed that NumPy or PyTorch would."""
    if not (isinstance(seed, Integral) and 0 <= int(seed) <= MOST_SEED):
        raise InputError(f"seed = {seed} is not possible. Give a whole number from 0 to 2^63 - 1.")


def check_amounts(**amounts: float | None) -> None:
    """Refuse any of the named options that is given, but is not above zero and within its limit."""
    for name, amount in amounts.items():
        if amount is None:
            continue
        if not 0 < amount < math.inf:
            raise InputError(f"{name} = {amount:g} is not possible. Give a number above zero.")
        if name in MOST_OF and not isinstance(amount, Integral):
            raise InputError(f"{name} = {amount} is not possible. Give a whole number.")
        if amount > MOST_OF.get(name, math.inf):
            raise InputError(
                f"{name} = {amount:,} is over the limit of {MOST_OF[name]:,}. Lower it."
            )
    check_photons(amounts.get("photons"))
