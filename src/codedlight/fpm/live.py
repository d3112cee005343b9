"""The live view of an FPM time-lapse, in which each time point starts from the last one shown."""

from functools import partial

import numpy as np
import torch

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.microscope import Destination
from codedlight.core.progress import silent
from codedlight.fpm.reconstruction import FpmEngine, layout
from codedlight.fpm.solvers.jobs import TileStore, frames_under
from codedlight.fpm.solvers.series import RunSolver, Track
from codedlight.fpm.solvers.tile_solver import SolvedTile
from codedlight.io.result import InMemory
from codedlight.run.threads import on_threads


class FpmLiveSolver:
    """The ``LiveSolver`` of an engine that ``follows``. It keeps each tile's latest fit."""

    def __init__(self, engine: FpmEngine) -> None:
        self._engine, self._first = engine, 0
        self._tracks: list[list[Track]] = []

    def __call__(self, data: Sliceable, numbers: Array) -> Array:
        engine, shape = self._engine, (data.shape[-2], data.shape[-1])
        windows, solver = engine.windows(shape), engine.run_solver(shape)
        images = InMemory(layout(engine.setup, engine.settings, tuple(data.shape)))
        for at, number in enumerate(numbers.tolist()):
            reach = engine.settings.neighbours
            if not self._tracks or (reach is not None and number - self._first > reach):
                self._tracks, self._first = [solver.tracks(window) for window in windows], number
            frames = frames_under(windows, data, [(at,)], engine.stored_frames(data))
            task, store = partial(_next, solver, number % engine.setup.cycle), TileStore(None)
            keys = list(map(str, range(len(windows))))
            tiles = on_threads(task, zip(self._tracks, frames, strict=True), engine.settings.device)
            for key, tile in zip(keys, tiles, strict=True):
                store.put(key, tile)
            engine.write(partial(store.plane, keys), shape, (at,), Destination(images), silent)
        return np.asarray(images.image)


@torch.inference_mode()
def _next(solver: RunSolver, number: int, tracks: list[Track], saved: Array) -> SolvedTile:
    fits = [track.step(number, saved[0]).fit for track in tracks]
    return solver.solved(number, [fit._replace(in_movie=True) for fit in fits])
