"""The readings that an instrument would record of some images."""

from math import prod

import numpy as np
import torch

from codedlight.core.arrays import Sliceable
from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.errors import InputError
from codedlight.core.limits import refuse_memory
from codedlight.singlepixel.physics.detector import detect, detect_bins, photon_scale
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.specimens import nuclei

BATCH_VALUES = 2**19
"""Frames are measured in batches of so many pixels or readings, which stay in the cache."""
DEMO_PATTERNS, DEMO_PHOTONS = 164, 3000
"""1% of a 128 × 128 image's pixels, at about the confocal paper's light."""


@torch.inference_mode()
def simulate(
    setup: SinglePixelSetup, images: Sliceable, *, photons: float | None = None, seed: int = 0
) -> Capture[SinglePixelSetup]:
    """The readings of ``images`` (..., y, x), with those images in the same units as truth.

    Each frame is scaled so that the mean pattern pair collects ``photons``. A spectrum's channels
    and the arrival-time bins share them, and so keep their relative brightness. Without
    ``photons`` the images keep their own units and the detector is perfect.
    """
    truth = np.array(images[...], np.float32, order="C")
    if truth.shape[-2:] != setup.image.shape:
        raise InputError(
            f"the images are shaped {truth.shape}, but [image] shape = {list(setup.image.shape)}. "
            "Crop them, or change the setup."
        )
    if not np.isfinite(truth).all():
        raise InputError("an image holds NaN or infinite values. Replace them with numbers.")
    refuse_memory(
        16 * prod(truth.shape[:-2]) * setup.reading_count,
        f"{setup.reading_count:,} readings of each image",
        "Lower [patterns] count, or simulate fewer images at once.",
    )
    if photons is None:
        table = setup.readings.replace(unit=None, noise=0, dark_counts_per_s=0, dead_time_ns=0)
    elif (truth < 0).any():
        raise InputError("an image has negative values, which no light gives. Clip it at zero.")
    else:
        table = setup.readings.replace(unit="photons", noise=None)
    leading, generator = truth.shape[:-2], torch.Generator().manual_seed(seed)
    setup = setup.with_leading_axes(len(leading)).replace(readings=table, origin="simulated")
    setup.check_leading(leading)
    frames, names = (
        torch.from_numpy(truth).view(-1, *setup.image.shape),
        setup.axes.named(len(leading)),
    )
    joint = [names.index(name) for name in sorted(setup.axes.joint)]
    numbers = np.moveaxis(np.arange(len(frames)).reshape(leading), joint, range(-len(joint), 0))
    together = numbers.reshape(-1, prod(leading[axis] for axis in joint))
    sets = set_numbers(names, leading, setup.cycle).ravel()[together[:, 0]]
    data = torch.empty(len(frames), setup.reading_count)
    step = max(
        1, BATCH_VALUES // max(prod(setup.image.shape), setup.pattern_count) // together.shape[1]
    )
    for number in np.unique(sets).tolist():
        model = ForwardModel.from_setup(setup.of_set(number))
        for batch in torch.from_numpy(together[sets == number]).split(step):
            if photons is not None:
                frames[batch] *= photon_scale(model, frames[batch].sum(1, keepdim=True), photons)
            light, noise = model.exposures(frames[batch]).double(), photons is not None
            if "h" in names:
                bins = leading[names.index("h")]
                light, share = light.unflatten(1, (-1, bins)), setup.axes.bin_share(bins)
                data[batch] = (
                    detect_bins(light, table, share, generator, noise).flatten(1, 2).float()
                )
            else:
                data[batch] = detect(light, table, generator, noise).float()
    return Capture(setup, data.numpy().reshape(*leading, setup.reading_count), truth)


def demo() -> Capture[SinglePixelSetup]:
    """Drawn nuclei under pairs of Hadamard patterns."""
    patterns = {"family": "hadamard", "order": "sequency", "shape": (32, 32)}
    setup = SinglePixelSetup(
        image={"shape": (128, 128), "pixel_um": 0.65},
        patterns=patterns | {"count": DEMO_PATTERNS},
        readings={"mode": "pairs"},
    )
    return simulate(setup, nuclei(1, seed=3)[0], photons=DEMO_PHOTONS)
