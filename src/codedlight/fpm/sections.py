"""What ``depths`` asks of a setup, of a result's axes, and of the LEDs.

    Δz = λ / (√(n² − a²) − √(n² − b²))

is the period along the depth of the finest structure that the frames see. Light comes in at a sine
of up to NA_LED and leaves at up to NA, and b is the larger of the two. a is zero: it is the other
ray that runs along the axis. That holds for fine lateral detail only. Anything of the lateral
period p needs about p / 2NA_LED of depth, and broad structure is spread over all the sections.
"""

from dataclasses import replace

import numpy as np

from codedlight.core.errors import InputError
from codedlight.core.layout import Layout
from codedlight.core.settings import Settings
from codedlight.fpm.setup import FpmSetup


def depths_um(setup: FpmSetup, settings: Settings) -> tuple[float, ...]:
    """Those that are to be solved, from the camera's focus. There are none for a thin specimen."""
    optics = setup.optics
    return tuple(map(float, settings.depths or np.add(optics.depths_um, optics.defocus_um[0])))


def sliced(setup: FpmSetup, depths: tuple[float, ...]) -> FpmSetup:
    """The setup of a specimen at these depths, whose middle is its defocus."""
    if not depths:
        return setup
    middle = (depths[0] + depths[-1]) / 2
    offsets = [depth - middle for depth in depths]
    return setup.replace(optics=setup.optics.replace(defocus_um=middle, depths_um=offsets))


def unsliced(setup: FpmSetup) -> FpmSetup:
    """The setup of a thin specimen."""
    return setup.replace(optics=setup.optics.replace(depths_um=()))


def with_sections(layout: Layout, depths: tuple[float, ...]) -> Layout:
    """A layout that has no colours yet, with a z axis before y and x."""
    if "z" in layout.axes:
        raise InputError(
            "the capture has a z axis of its own, so its sections would need a second. Leave out "
            "depths, or name that axis t or p in [axes]."
        )
    steps = np.diff(depths)
    is_even = len(steps) > 0 and np.allclose(steps, steps[0])
    return replace(
        layout,
        shape=(*layout.shape[:-2], len(depths), *layout.shape[-2:]),
        axes=(*layout.axes, "z"),
        z_step_um=float(steps[0]) if is_even else None,
        depths_um=depths,
    )
