"""``design``: the patterns for an instrument to show."""

from codedlight.api.files import as_setup
from codedlight.core.errors import blaming
from codedlight.core.progress import Progress, silent
from codedlight.core.schema import Setup
from codedlight.core.settings import DesignSettings, Images, ModelLike
from codedlight.io import PathLike


def design(
    setup: Setup | PathLike,
    *,
    count: int,
    cycle: int = 1,
    model: "ModelLike | None" = None,
    images: "Images | None" = None,
    method: str | None = None,
    photons: float | None = None,
    zoom: int | None = None,
    weighted: bool = False,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silent,
) -> Setup:
    """The same instrument with new patterns.

    Parameters
    ----------
    setup : Setup or path-like
        The instrument, or what ``load_setup`` takes.
    count : int
        How many patterns make one image. A pair is one.
    cycle : int
        Make so many sets of ``count`` patterns, for the frames of a movie or a stack to take in
        turn. Each set gives an image alone, and together they resolve more.
    model : str or path-like or Model, optional
        Design for this model.
    images : path-like or array or list of arrays, optional
        Design for specimens like these. With neither these nor a model, for any specimen.
    method : str, optional
        ``"ordered"`` for single-pixel and ``"rings"`` for FPM, or ``"paper"`` to learn the
        patterns from ``images`` as the papers do.
    photons : float, optional
        What a pattern pair collects, or for FPM a camera pixel from one LED.
    zoom : int, optional
        Single-pixel: image pixels along the side of one pattern pixel.
    weighted : bool
        FPM: let LEDs be dimmed, not only on or off.
    minutes : float, optional
        Single-pixel: how long ``method="paper"`` learns.
    seed : int
        Of the learning.
    device : str
        ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or ``"mps"``.
    progress : callable
        Called with ``(stage, done, total)``. An exception raised from it cancels the job.

    Returns
    -------
    Setup
        For ``simulate``, ``acquire`` or ``save_setup``.
    """
    settings = DesignSettings(
        count, model, images, method, photons, zoom, weighted, minutes, seed, device, cycle
    )
    setup, source, _ = as_setup(setup)
    with blaming(source):
        designed: Setup = setup.microscope.design(setup, settings, progress)
    return designed
