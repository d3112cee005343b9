"""A field's tiles as jobs: read, solved on threads or a cluster, and kept until stitched."""

import json
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import numpy as np

from codedlight import __version__
from codedlight.core.arrays import Array, Sliceable
from codedlight.fpm.diagnostics.verdict import TileDiagnostics
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.series import RunSolver
from codedlight.fpm.solvers.tile_solver import SolvedTile
from codedlight.run.cluster import on_cluster
from codedlight.run.threads import on_threads

Part: TypeAlias = Literal["image", "slow_phase"]
"""The arrays of a ``SolvedTile``."""
READ_BYTES = 2**27
"""Neighbouring tiles are read together, up to this much, because files are stored by rows."""


def frames_under(
    windows: list[Window], data: Sliceable, indices: list[tuple[int, ...]], stored: list[int]
) -> Iterator[Array]:
    """For each window, the ``stored`` frames of the images at ``indices``, along a first axis."""
    picks = slice(len(stored)) if stored == list(range(len(stored))) else stored
    values = prod((len(indices), *data.shape[len(indices[0]) : -2], *windows[0].shape))
    together = max(1, READ_BYTES // (values * data.dtype.itemsize))
    for _, group in groupby(windows, lambda window: window.top):
        row = list(group)
        for part in (row[at : at + together] for at in range(0, len(row), together)):
            first = part[0]
            span = Window(first.top, first.left, first.height, part[-1].columns.stop - first.left)
            blocks = [
                np.asarray(data[(*index, ..., span.rows, span.columns)])[..., picks, :, :]
                for index in indices
            ]
            for window in part:
                inside = (..., *window.inside(span))
                yield np.ascontiguousarray([block[inside] for block in blocks])


class TileStore:
    """Solved tiles by key: in memory, or in a folder from which a killed run can resume."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._held: dict[str, SolvedTile] = {}

    def has(self, key: str) -> bool:
        if self.folder is None:
            return False
        try:
            self.plane([key], "image", 0, 0), self.plane([key], "slow_phase", 0, 0)
            self.diagnostics(key)
        except (OSError, ValueError, EOFError, TypeError):  # Missing, cut short or of another form.
            return False
        return True

    def put(self, key: str, tile: SolvedTile) -> None:
        if self.folder is None:
            self._held[key] = tile
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        for part in get_args(Part):
            np.save(self.folder / f"{key}.{part}.npy", getattr(tile, part))
        text = json.dumps([asdict(colour) for colour in tile.diagnostics])
        (self.folder / f"{key}.json").write_text(text, "utf-8")

    def plane(self, keys: list[str], part: Part, channel: int, tile: int) -> Array:
        """One channel (y, x) of ``keys[tile]``. A file is mapped, so only rows in use are read."""
        if self.folder is None:
            return np.asarray(getattr(self._held[keys[tile]], part)[channel])
        return np.asarray(np.load(self.folder / f"{keys[tile]}.{part}.npy", mmap_mode="r")[channel])

    def diagnostics(self, key: str) -> list[TileDiagnostics]:
        if self.folder is None:
            return self._held[key].diagnostics
        colours = json.loads((self.folder / f"{key}.json").read_text("utf-8"))
        return [TileDiagnostics(**colour) for colour in colours]

    def release(self, keys: list[str]) -> None:
        """Free the memory of stitched tiles. Those on disk stay until the result is safe."""
        for key in keys:
            self._held.pop(key, None)


def solved_runs(
    solver: RunSolver,
    model_digest: bytes,
    runs: Iterable[tuple[list[int], Window, Array]],
    store: TileStore,
    scheduler: str | None,
) -> Generator[tuple[list[str], bool], None, None]:
    """For each job of a ``RunSolver``, its tiles' keys in ``store`` and whether all were there.

    A key covers all that its tile depends on: its whole run's frames, the solver and its model.
    """
    job = model_digest + fingerprint(solver.solver.setup, solver) if store.folder else b""
    waiting: deque[list[str]] = deque()

    def jobs() -> Iterator[tuple[list[int], Window, Array | None]]:
        for number, (sets, window, saved) in enumerate(runs):
            digest = sha256(job + repr((number, sets, window, saved.dtype)).encode())
            digest.update(saved.data if store.folder else b"")
            waiting.append([f"{digest.hexdigest()[:24]}-{at}" for at in range(len(sets))])
            yield sets, window, None if all(map(store.has, waiting[-1])) else saved

    task, device = partial(_unless_done, solver), solver.solver.device
    if scheduler:
        results = on_cluster(task, jobs(), scheduler, device)
    else:
        results = on_threads(task, jobs(), device)
    with closing(results):
        for tiles in results:
            keys = waiting.popleft()
            for key, tile in zip(keys, tiles, strict=False):
                store.put(key, tile)
            yield keys, not tiles


def fingerprint(setup: FpmSetup, options: object) -> bytes:
    """All but the frames and the model that stored work depends on. ``options`` count by repr."""
    tables = [table for table in (setup.leds, setup.frames, setup.patterns) if table]
    arrays = [v for table in tables for v in vars(table).values() if isinstance(v, np.ndarray)]
    stated = __version__ + repr(options) + setup.model_dump_json()
    return stated.encode() + b"".join(sha256(array.tobytes()).digest() for array in arrays)


def _unless_done(
    solver: RunSolver, sets: list[int], window: Window, saved: Array | None
) -> list[SolvedTile]:
    return [] if saved is None else solver(sets, window, saved)
