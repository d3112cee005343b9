"""The other ways in which the stated patterns may have been shown.

Hadamard patterns come in many orders, and any patterns that are not square may have filled the
mirrors column by column. A square image and its transpose are equally likely specimens, so no
readings tell them apart, and only one of each two such orders is a candidate.
"""

from itertools import product
from typing import Any, get_args

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.devices import CPU
from codedlight.singlepixel.calibration.components import LAWS, on_host
from codedlight.singlepixel.calibration.histogram import RINGING
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.physics.cosines import walsh_energies
from codedlight.singlepixel.physics.patterns import hadamard_indices
from codedlight.singlepixel.setup import Order, SinglePixelSetup
from codedlight.singlepixel.solvers.spectra import Spectra

SHORTLIST, BEHIND, FAR_BEHIND = 3, 4.0, 50.0
"""So many orders are tried in full, unless they are so far behind the stated one or the best."""
SCREENED = 1024
"""The rough likelihood takes the first so many measurements, and as many from the rest."""
TRIMMED = 0.0, 0.02
"""It is taken with these shares of the largest readings cut down, as they may be spikes."""
NOISES = np.logspace(-2.5, 2.5, 8)
"""The noise variances that it tries, over a middling pattern's signal."""
GRATING_SHARE = 0.9
"""Of the measurements' variance."""
MOST_TURNED_VALUES = 2**24
"""Other patterns are tried column by column if they have at most so many pixels in all."""


def _rough_likelihood(squares: Array, gains: Array) -> Array:
    """Of squared measurements (ways, frames, count) taken alone, with gains (laws, count)."""
    variances = (gains[:, None] + NOISES[:, None]).reshape(-1, gains.shape[1])
    costs = gains.shape[1] * np.log(squares @ (1 / variances).T + 1e-300) + np.log(variances).sum(1)
    return np.asarray(-costs.min(2).mean(1) / 2)


def _hadamard_orders(
    setup: SinglePixelSetup, count: int | None
) -> list[tuple[dict[str, Any], Array]]:
    """The keys and natural indices of each distinct order. The stated one is first."""
    table, (height, width) = setup.patterns, setup.pattern_shape
    found: list[tuple[dict[str, Any], Array]] = [({}, hadamard_indices(setup.first(count)))]

    def indices(keys: dict[str, Any]) -> Array:
        return hadamard_indices(setup.replace(patterns=table.replace(**keys)).first(count))

    stated = table.order or "natural"
    for order in get_args(Order):
        named: dict[str, Any] = {"order": order} if order != stated else {}
        ways = [named, named | {"transposed": not table.transposed}]
        if order == "walsh-2d" and stated != "natural" and not table.transposed:
            ways.reverse()  # NumPy's users take the natural order, and MATLAB's go by columns.
        both = [(keys, indices(keys)) for keys in ways]
        new = [way for way in both if not any(np.array_equal(way[1], seen) for _, seen in found)]
        found += new if height != width else new[: len(new) == 2]
    return found


def _rough_scores(shape: tuple[int, int], orders: list[Array], values: Array) -> list[list[float]]:
    """Each order's rough log likelihood, for each of ``TRIMMED``."""
    count = values.shape[2]
    spread = np.linspace(1, count - 1, SCREENED).astype(int)
    chosen = np.unique(np.r_[np.arange(1, min(count, SCREENED)), spread])
    gains = on_host(walsh_energies(Spectra(shape, CPU).power[LAWS[1:5]]))
    gains /= np.median(gains[:, orders[0]], axis=1, keepdims=True)
    squares = values[..., chosen] ** 2
    cuts = (
        np.minimum(squares, np.quantile(squares, 1 - t, axis=2, keepdims=True)) for t in TRIMMED
    )
    return [
        [_rough_likelihood(cut, gains[:, shown[chosen]]).max() for shown in orders] for cut in cuts
    ]


def _exact_scores(stated: Prediction, orders: list[Array], values: Array) -> list[list[float]]:
    """The same for complete sets, whose readings can be put in the stated order and fitted."""
    signal, scores = stated.predictor.signal, []
    noise_range = np.tile(stated.noise_range, (len(values), 1))
    for shown in orders:
        arranged = values[..., np.argsort(shown)[orders[0]]].reshape(len(noise_range), -1)
        fit = signal.steady_fit(arranged, noise_range)
        evidence = fit.evidence + signal.tail_gain(arranged, noise_range)
        scores.append(evidence.reshape(len(values), -1).mean(1).max())
    return [scores]


def _is_one_grating(stated: Prediction) -> bool:
    """Whether the frames hold little but one pattern or two, which tell nothing of the order."""
    values = stated.values[:, ~stated.predictor.is_all_on]
    squares = np.sort((values - np.median(values, axis=1, keepdims=True)) ** 2, axis=1)
    return bool((squares[:, -2:].sum(1) > GRATING_SHARE * squares.sum(1)).all())


def candidates(
    setup: SinglePixelSetup, first: int | None, stated: Prediction, raw: Array
) -> list[dict[str, Any]]:
    """Changes to [patterns] that are worth a full trial on the ``first`` so many patterns.

    ``raw`` measurements (frames, count) were repaired, under the stated order, into ``stated``.
    """
    table, (height, width), count = setup.patterns, setup.pattern_shape, raw.shape[1]
    if _is_one_grating(stated):
        return []
    if table.family != "hadamard" or table.numbers is not None:
        is_small = count * height * width <= MOST_TURNED_VALUES
        is_oblong = height != width and min(height, width) > 1
        return [{"transposed": not table.transposed}] * (is_small and is_oblong)
    # Repairs for the wrong order may do harm, and an early slip may have been missed.
    versions = [raw / stated.gains, stated.values]
    for at, by in product((0, count // 16), (1, -1)) if stated.sums is None else ():
        versions.append(np.c_[versions[0][:, :at], np.roll(versions[0][:, at:], by, axis=1)])
    values = np.array(versions)
    values -= np.median(values, axis=2, keepdims=True)
    keys, orders = map(list, zip(*_hadamard_orders(setup, first), strict=True))
    if count == height * width and stated.predictor.signal.components.is_rotated:
        screens = _exact_scores(stated, orders, values)
    else:
        screens = _rough_scores((height, width), orders, values)
    # An order that calls for negative light has no head start.
    seen = stated.histograms
    behind = BEHIND + seen.negative_cost.mean() * (seen.negative.mean() > 2 * RINGING)
    shortlist = [
        int(at)
        for scores in screens
        for at in 1 + np.argsort(np.negative(scores[1:]), kind="stable")[:SHORTLIST]
        if scores[at] > max(scores[0], max(scores) - FAR_BEHIND) - behind
    ]
    return [keys[at] for at in dict.fromkeys(shortlist)]
