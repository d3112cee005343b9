"""Single-pixel reconstruction of any number of frames, a batch at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.cycle import CYCLING_AXES, set_numbers
from codedlight.core.layout import Layout
from codedlight.core.microscope import Destination
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.series import pieces
from codedlight.core.settings import Settings
from codedlight.run.cluster import on_cluster
from codedlight.run.threads import on_threads, one_blas_thread
from codedlight.singlepixel.diagnostics.scores import FrameScores
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.batch import BatchSolver, SolvedBatch
from codedlight.singlepixel.solvers.series import SeriesSolver
from codedlight.singlepixel.solvers.together import with_margins

Index: TypeAlias = tuple[int | slice, ...]
Solver: TypeAlias = Callable[..., SolvedBatch]

COMPARED_FRAMES = 24
"""So many pairs of frames along each axis tell which has the likelier neighbours."""
SAME_SET_COST = 4.0
"""About how much of two images' difference is hidden when they share their patterns."""


@dataclass(frozen=True)
class _RemoteSolver:
    """A solver as it is sent to a cluster. Each worker prepares its own, on its own device."""

    kind: Callable[[SinglePixelSetup, Settings], Solver]
    setup: SinglePixelSetup
    settings: Settings

    def __call__(self, *job: Any) -> SolvedBatch:
        return self._solver(*job)

    @cached_property
    def _solver(self) -> Solver:
        return self.kind(self.setup, self.settings)


def layout(setup: SinglePixelSetup, settings: Settings, data_shape: tuple[int, ...]) -> Layout:
    """A real (..., y, x) from (..., readings)."""
    sides = [side.stop - side.start for side in settings.crop(setup.image.shape)]
    return Layout.of(setup.axes, (*setup.leading_shape(data_shape), *sides), setup.image.pixel_um)


class SinglePixelEngine:
    """Cuts a capture into batches, and solves them here, on threads or on a cluster."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        is_series = setup.cycle > 1 or bool(settings.neighbours)
        if (settings.scheduler or is_series) and settings.model is not None:
            from codedlight.learning.model import load_model

            # Workers are sent the model itself, as they may not see its file.
            settings = replace(settings, model=load_model(settings.model))
        self.setup, self.settings = setup, settings
        self.crop = settings.crop(setup.image.shape)
        self.series = SeriesSolver(setup, settings) if is_series else None
        self.solver = self.series.of_sets[0] if self.series else BatchSolver(setup, settings)

    def _batches(self, leading: tuple[int, ...]) -> Iterator[Index]:
        """Indices of whole rows of the leading axes, as many as fit in a batch."""
        if not leading:
            yield ()
            return
        axis = next(
            i for i in range(len(leading)) if np.prod(leading[i + 1 :]) <= self.solver.batch
        )
        parts = -(-leading[axis] // (self.solver.batch // int(np.prod(leading[axis + 1 :]))))
        # An even number of equal batches keeps two cores busy to the end.
        step = -(-leading[axis] // (parts + parts % 2 * (parts > 1)))
        for outer in np.ndindex(leading[:axis]):
            for start in range(0, leading[axis], step):
                yield (*outer, slice(start, start + step))

    def __call__(self, data: Sliceable, destination: Destination, progress: Progress) -> Remarks:
        leading = tuple(data.shape[:-1])
        names = self.setup.axes.named(len(leading))
        axes = [at for at, name in enumerate(names) if name in CYCLING_AXES and leading[at] > 1]
        if self.series is not None and axes:
            return self._of_series(self.series, data, axes, destination, progress)
        indices = list(self._batches(leading))
        jobs = ((np.asarray(data[index]).reshape(-1, data.shape[-1]),) for index in indices)
        results = self._run(self.solver, self.setup.of_set(0), jobs, len(indices))
        scores = self._written(results, indices, leading, destination, progress)
        return self.solver.remarks(scores, leading)

    def _of_series(
        self,
        solver: SeriesSolver,
        data: Sliceable,
        axes: list[int],
        destination: Destination,
        progress: Progress,
    ) -> Remarks:
        """Stretches along one of these ``axes``, each with the margins that inform it."""
        leading = tuple(data.shape[:-1])
        names = self.setup.axes.named(len(leading))
        sets = set_numbers(names, leading, self.setup.cycle)
        axis = (
            axes[-1] if len(axes) == 1 or not solver.shares else _likelier(solver, data, sets, axes)
        )
        indices: list[Index] = [
            (*others[:axis], piece, *others[axis:])
            for others in np.ndindex(*leading[:axis], *leading[axis + 1 :])
            for piece in pieces(0, leading[axis], solver.batch)
        ]

        def job(index: Index) -> tuple[Array, Array, slice]:
            piece = index[axis]
            assert isinstance(piece, slice)
            seen, wanted = with_margins(piece, solver.margin, leading[axis])
            index = (*index[:axis], seen, *index[axis + 1 :])
            return np.asarray(data[index]), np.array(sets[index]), wanted

        results = self._run(solver, self.setup, map(job, indices), len(indices))
        scores = self._written(results, indices, leading, destination, progress)
        solved = np.arange(sets.size).reshape(*np.delete(leading, axis), -1)
        in_order = FrameScores.concatenate(scores)[np.moveaxis(solved, -1, axis).flatten()]
        return solver.remarks(in_order, leading, names[axis])

    def _run(
        self, solver: Solver, setup: SinglePixelSetup, jobs: Iterable[tuple[Any, ...]], count: int
    ) -> Generator[SolvedBatch, None, None]:
        settings = self.settings
        if settings.scheduler:
            remote = _RemoteSolver(type(solver), setup, settings)
            yield from on_cluster(remote, jobs, settings.scheduler, settings.device)
        elif count > 1 and settings.device == "cpu":
            yield from on_threads(solver, jobs)
        else:
            yield from starmap(solver, jobs)

    def _written(
        self,
        results: Generator[SolvedBatch, None, None],
        indices: list[Index],
        leading: tuple[int, ...],
        destination: Destination,
        progress: Progress,
    ) -> list[FrameScores]:
        """Put each batch's images in their place, and keep their scores."""
        scores, frames = [], np.broadcast_to(0, leading)
        with closing(results), one_blas_thread():
            for solved, index in zip(results, indices, strict=True):
                sinks = destination.image, destination.interval
                for target, images in zip(sinks, (solved.images, solved.half_widths), strict=True):
                    if target is not None and images is not None:
                        block = images.reshape(frames[index].shape + images.shape[1:])
                        target.write(block[..., *self.crop], index)
                scores.append(solved.scores)
                progress("frames", len(scores), len(indices))
        return scores


def _likelier(solver: SeriesSolver, data: Sliceable, sets: Array, axes: list[int]) -> int:
    """Of time and depth, the axis along which some frames, each solved alone, differ the least."""
    leading, rng = np.array(sets.shape), np.random.default_rng(0)
    steps = np.eye(len(leading), dtype=int)[axes]
    firsts = rng.integers(leading - steps.sum(0), size=(COMPARED_FRAMES, len(leading)))
    places = [tuple(map(int, place)) for step in (0, *steps) for place in firsts + step]
    readings = np.array([data[place] for place in places])
    images = solver.each_alone(readings, np.array([sets[place] for place in places]))[0].images
    images = images.reshape(1 + len(axes), COMPARED_FRAMES, -1)
    images /= abs(images).mean(2, keepdims=True) + 1e-30
    changes = np.median(np.square(images[1:] - images[0]).mean(2), axis=1)
    # Along an axis that always meets the same set, the images differ less and gain less.
    meets_new_sets = [sets[places[0]] != sets[tuple(firsts[0] + step)] for step in steps]
    return axes[int(np.argmin(changes * np.where(meets_new_sets, 1, SAME_SET_COST)))]
