"""Reconstruction beside an acquisition, which never waits for it.

One thread reconstructs and another displays. A slow display misses images. A slow solver misses
frames, and takes the newest next.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from threading import Condition, Thread
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.microscope import LiveSolver
from codedlight.core.schema import Setup
from codedlight.core.settings import Settings
from codedlight.io.arrays.views import Stacked

BACKLOG_S = 0.5
"""Frames this much older than the newest one are no longer live."""

BATCH_S, BATCH_PIXELS = 0.04, 2**22
"""Frames are solved together, as many as take about this long and have at most so many pixels."""

SLOW_BATCHES = 5
"""A solver that falls behind in so many batches running will not catch up."""

SWITCH_S = 2e-4
"""The solver gives up the interpreter at each tensor operation, and waits this long to resume."""

LONGEST_LATENCY_MS = 60_000
"""Latencies are kept as a histogram up to this, so that memory stays level."""
DISPLAY_TIMEOUT_S = 2.0
"""How long a finished acquisition waits for the display to take the last image."""


@dataclass(frozen=True)
class LiveImage:
    """The newest image of a live view.

    Attributes
    ----------
    image : numpy.ndarray
        ``(y, x)``, or ``(colour, y, x)``.
    frame : int
        The number of its frame, from 0.
    pixel_um : float or None
        The size of its pixels at the specimen, if the setup tells.
    """

    image: Array
    frame: int
    pixel_um: float | None = None


@dataclass(frozen=True)
class LiveReport:
    """How the live view kept up. Latency runs from a frame's last reading to its image."""

    reconstructed: int
    displayed: int
    median_latency_ms: float
    latency_99_ms: float
    worst_latency_ms: float


class _Arrival(NamedTuple):
    numbers: Array
    data: Any
    ended_s: Array


class _EachAlone:
    """A ``LiveSolver`` that knows no past. Each frame is solved with its own set of patterns."""

    def __init__(self, setup: Setup, settings: Settings) -> None:
        from codedlight.run.reconstruction import Reconstructor

        self._runs = [Reconstructor(setup.of_set(k), settings) for k in range(setup.cycle)]

    def __call__(self, data: Any, numbers: Array) -> Array:
        if len(self._runs) == 1:
            return np.asarray(self._runs[0](data).image)
        sets = numbers % len(self._runs)
        images = [self._runs[k](np.asarray(data)[sets == k]).image for k in np.unique(sets)]
        return np.asarray(np.concatenate(images)[sets.argsort(kind="stable").argsort()])


class Live:
    """Takes frames from the acquisition's thread, and hands images to ``display`` in another.

    With no ``settings`` for a solver, the frames are images already.
    """

    def __init__(
        self,
        display: Callable[[LiveImage], None] | None,
        settings: Settings | None,
        report: Callable[[str], None],
        pixel_um: float | None = None,
    ) -> None:
        self._display, self._settings, self._report = display, settings, report
        self._pixel_um = pixel_um
        self._waiting: deque[_Arrival] = deque()
        self._newest: LiveImage | None = None
        self._changed, self._solving, self._displaying = Condition(), True, True
        self._latencies = np.zeros(LONGEST_LATENCY_MS * 10 + 1, np.int32)
        self._solve: LiveSolver = lambda data, numbers: np.asarray(data)
        self._fresh_solver: Callable[[], LiveSolver | None] = lambda: None
        self._taken_back = False
        self._displayed, self._batch, self._most = 0, 1, 1
        self._threads: list[Thread] = []
        self._borrowed = ExitStack()

    def start(self, setup: Setup, warm_up: Array | None) -> None:
        """Prepare the solver, and run it on ``warm_up`` so that the first frame is quick."""
        from codedlight.run.threads import one_thread_each

        if self._settings is not None:
            setup.microscope.check_options(self._settings)
            self._fresh_solver = partial(setup.microscope.live_solver, setup, self._settings)
            self._solve = self._fresh_solver() or _EachAlone(setup, self._settings)
            # Frames without a model, and filters' small steps, leave a second thread waiting.
            is_alone = isinstance(self._solve, _EachAlone)
            if warm_up is not None and not (is_alone and self._settings.model is not None):
                self._borrowed.enter_context(one_thread_each())
        self._borrowed.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_S)
        if warm_up is not None:
            images = self._solve(np.stack([warm_up] * setup.cycle), np.arange(setup.cycle))
            self._batch = self._most = max(BATCH_PIXELS // images[0].size, 1)
            self._forget_the_past()
        self._threads = [Thread(target=job, daemon=True) for job in (self._reconstruct, self._show)]
        for thread in self._threads:
            thread.start()

    def _forget_the_past(self) -> None:
        self._solve = self._fresh_solver() or self._solve

    def submit(self, first: int, data: Array | Callable[[], Any], ended_s: Array) -> None:
        """Offer several frames' data, or a function that opens one's. This never blocks."""
        with self._changed:
            for start in range(0, len(ended_s), self._batch):
                part = slice(start, min(start + self._batch, len(ended_s)))
                piece = data if callable(data) else data[part]
                numbers = first + np.arange(part.start, part.stop)
                self._waiting.append(_Arrival(numbers, piece, ended_s[part]))
            while self._waiting[0].ended_s[-1] < ended_s[-1] - BACKLOG_S:
                self._waiting.popleft()
            self._changed.notify_all()

    def take_back(self) -> None:
        """Let no frame that was offered so far inform a later one, whose numbers may repeat."""
        with self._changed:
            self._waiting.clear()
            self._taken_back = True

    def _next(self, falling_behind: bool) -> list[_Arrival]:
        """A batch of the oldest frames that wait, or else of the newest, dropping the rest."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._solving)
            take = self._waiting.pop if falling_behind else self._waiting.popleft
            taken, frames = [], 0
            while self._waiting and frames < self._batch:
                taken.append(take())
                frames += len(taken[-1].ended_s)
            if falling_behind:
                self._waiting.clear()
            taken_back, self._taken_back = self._taken_back, False
        if taken_back:
            self._forget_the_past()
        return taken[:: -1 if falling_behind else 1]

    def _reconstruct(self) -> None:
        slow_batches, previous = 0, (-1, -np.inf)
        try:
            while taken := self._next(slow_batches >= SLOW_BATCHES):
                began_s, last = time.perf_counter(), taken[-1]
                if callable(last.data):
                    images = self._solve(Stacked([last.data()]), last.numbers)
                else:
                    numbers = np.concatenate([one.numbers for one in taken])
                    images = self._solve(np.concatenate([one.data for one in taken]), numbers)
                image, frame = images[-1].copy(), int(last.numbers[-1])
                now_s, ended_s = time.perf_counter(), np.concatenate([one.ended_s for one in taken])
                tenths_ms = np.ceil((now_s - ended_s) * 1e4).clip(0, len(self._latencies) - 1)
                np.add.at(self._latencies, tenths_ms.astype(int), 1)
                period_s = (ended_s[-1] - previous[1]) / max(frame - previous[0], 1)
                slow = len(ended_s) >= self._batch and now_s - began_s > len(ended_s) * period_s
                slow_batches, previous = (slow_batches + 1) * slow, (frame, ended_s[-1])
                timely = int(len(ended_s) * BATCH_S / max(now_s - began_s, 1e-6))
                with self._changed:
                    self._batch = min(max(timely, self._batch // 2, 1), self._most)
                    self._newest = LiveImage(image, frame, self._pixel_um)
                    self._changed.notify_all()
        except Exception as error:
            self._report(f"The live view stopped, and the recording went on: {error}")

    def _show(self) -> None:
        while self._display is not None:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or not self._displaying)
                newest, self._newest = self._newest, None
            if newest is None:
                return
            try:
                self._display(newest)
            except Exception as error:
                self._report(f"The live display failed, and the recording went on: {error}")
                return
            self._displayed += 1

    def stop(self, finish: bool) -> LiveReport:
        """End both threads: after the frames that are waiting, if ``finish``."""
        with self._changed:
            self._solving = False
            if not finish:
                self._waiting.clear()
            self._changed.notify_all()
        for thread in self._threads[:1]:
            thread.join()
        with self._changed:
            self._displaying = False
            self._changed.notify_all()
        for thread in self._threads[1:]:
            thread.join(DISPLAY_TIMEOUT_S)
        self._borrowed.close()
        running = np.cumsum(self._latencies)
        tenths = np.searchsorted(running, np.array([0.5, 0.99, 1]) * running[-1])
        return LiveReport(int(running[-1]), self._displayed, *(tenths / 10).tolist())
