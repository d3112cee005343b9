"""Whether the frames hold intensities or amplitudes, as their noise shows it.

    σ² ∝ value^s

Shot noise gives s = 1 for intensities, and s = 0 for their square roots. Prediction tells the two
apart only by how contrast grows with the specimen's strength, which a faint specimen does not show.

References
----------
The photon transfer curve: Janesick, Photon Transfer, SPIE Press (2007), doi:10.1117/3.725073.
"""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from codedlight.fpm.calibration.fine_fit import FineFit
from codedlight.fpm.physics.noise import differences
from codedlight.fpm.setup import FpmSetup

LEVELS = 12
"""The noise is measured at so many levels of light, each with as many pixels."""
DIMMEST = 0.3
"""Of the bright field's amplitude. Below it, the camera's own noise may hide the shot noise."""
BETWEEN = 0.45
"""The s that divides the two kinds. The camera's own noise lowers both a little."""


def other_values(setup: FpmSetup) -> FpmSetup:
    """The setup with amplitudes for intensities, or the reverse."""
    other = "amplitude" if setup.frames.values == "intensity" else "intensity"
    return setup.replace(frames=setup.frames.replace(values=other))


def values_by_noise(fit: FineFit) -> str | None:
    """The kind that the fit's finest residuals point to, or None if they point to neither."""
    frames, bins = np.flatnonzero(np.isfinite(fit.estimate.residuals)), fit.tile.grid.binning
    measured = fit.tile.measured(frames)[:, ::bins, ::bins]
    residuals = measured - fit.tile.predicted(fit.estimate, frames)[:, ::bins, ::bins]
    rough = differences(residuals.masked_fill(measured < 0, torch.nan), 1, 2, 1, 2).abs()
    levels = avg_pool2d(measured, 3, 1)
    lit = rough.isfinite() & (levels > DIMMEST * levels.flatten(1).median(dim=1).values.max())
    levels, order = levels[lit].sort()
    if len(levels) < 100 * LEVELS:
        return None
    x, y = (
        np.log([float(part.median()) + 1e-12 for part in each.chunk(LEVELS)])
        for each in (levels, rough[lit][order])
    )
    if np.ptp(x) < 0.05:
        return None
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    # The fit's amplitudes are the saved values, or else their roots.
    factor, offset = (2, 0) if fit.setup.frames.values == "amplitude" else (1, 1)
    power, error = factor * slope + offset, factor * covariance[0, 0] ** 0.5
    if abs(power - BETWEEN) < error:
        return None
    return "intensity" if power > BETWEEN else "amplitude"
