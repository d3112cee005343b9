"""What a frame's neighbours add to its verdict, and the notes on them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.remarks import Remarks, which_frames
from codedlight.singlepixel.diagnostics.reading_tests import LEAST_RELIABILITY
from codedlight.singlepixel.diagnostics.scores import FrameScores
from codedlight.singlepixel.diagnostics.verdict import AMPLE_LOG_ODDS, FAILED
from codedlight.singlepixel.sharing.neighbours.window import Shared

SUPPORT_A_READING = 0.25
"""A model that adapts to the readings gets over half of this from the wrong sets' too."""
MISSING = 0.4
"""The right patterns give well over this share of the support that is usual under them."""
MOSTLY = 0.5
"""An image with so much weight on its neighbours counts as made with them."""
STORED_FRAMES = 1000
"""So many frames that stood alone, or began to take other sets, are listed in a result."""


def least_support(count: int) -> float:
    """The support a reading above which a cycle of so many patterns is borne out."""
    return SUPPORT_A_READING + AMPLE_LOG_ODDS / count


def with_neighbours(scores: FrameScores, shared: Shared, misfit: Tensor) -> FrameScores:
    """The scores of frames once they were ``shared``, with the ``misfit`` of the shared images."""
    fit, faults = scores.fit, scores.faults
    assert fit is not None
    assert scores.sharing is not None
    weight, noise = scores.sharing.weight, shared.variances / shared.values.var(1)
    count = shared.values.shape[1]
    is_borne_out = shared.support > least_support(count)
    is_missing = MISSING * shared.usual_support > shared.support.clamp(min=AMPLE_LOG_ODDS / count)
    is_shared = weight >= MOSTLY
    is_vouched = is_borne_out & is_shared
    is_stray = ~is_shared & ~fit.supported & (is_vouched.float().mean() >= MOSTLY)
    # These tests judge the frame's own image, which the shared one has replaced.
    of_own_image = "dark", "scrambled", "noise_alone", "negative", "unfit"
    faults = replace(
        faults,
        noisy=faults.noisy * ~(is_shared & (noise < 1 - LEAST_RELIABILITY)),
        unrelated=FAILED * (is_missing & ~is_borne_out),
        stray=FAILED * is_stray,
        **{name: getattr(faults, name) * ~is_vouched for name in of_own_image},
    )
    fit = replace(
        fit,
        misfit=torch.where(weight > 0, fit.misfit.lerp(misfit, weight), fit.misfit),
        supported=fit.supported | is_vouched,
    )
    return replace(scores, faults=faults, fit=fit)


def sharing_remarks(scores: FrameScores, axis: str, neighbours: int | None) -> Remarks:
    """The line on how many images their neighbours along this ``axis`` informed."""
    assert scores.sharing is not None
    is_shared = scores.sharing.weight.numpy() >= MOSTLY
    periods = scores.sharing.period_px.numpy()[is_shared]
    what = {"t": "time points", "z": "planes"}[axis]
    within = "" if neighbours is None else f", up to {neighbours} on either side,"
    line = f"Neighbouring {what}{within} informed {len(periods):,} of {len(is_shared):,} images."
    if not is_shared.all():
        line += " The others have too little in common with theirs, or faulty readings."
    details = {
        "axis": axis,
        "images": len(periods),
        "alone": np.flatnonzero(~is_shared)[:STORED_FRAMES].tolist(),
        "period_px": float(np.median(periods)) if len(periods) else None,
    }
    return Remarks((line,), {"sharing": details})


def offset_remarks(offsets: Array) -> Remarks:
    """The line on frames that were read with another set than the stated one, by so many later."""
    if not offsets.any():
        return Remarks()
    starts = np.flatnonzero(np.diff(offsets, prepend=0))[:STORED_FRAMES]
    line = (
        f"The readings belong to another set of patterns than stated in {which_frames(offsets > 0)}"
        ", and were solved with it. A frame may have been lost or stored twice there."
    )
    return Remarks((line,), {"set_offsets": np.c_[starts, offsets[starts]].tolist()})


def solved_sets(details: Mapping[str, Any], stated: Array, cycle: int) -> Array:
    """The set that each frame was solved with, from its ``stated`` one and a result's details."""
    offsets = np.zeros(stated.size, int)
    for start, by in details.get("set_offsets", ()):
        offsets[start:] = by
    return np.asarray((stated + offsets.reshape(stated.shape)) % cycle)


def shared_period_px(details: dict[str, Any], frame: int) -> float | None:
    """What a result's shared images usually resolve, or None if this frame may have stood alone."""
    sharing = details.get("sharing")
    if sharing is None or frame in (alone := sharing["alone"]):
        return None
    is_past_the_list = len(alone) == STORED_FRAMES and frame > alone[-1]
    period_px: float | None = None if is_past_the_list else sharing["period_px"]
    return period_px
