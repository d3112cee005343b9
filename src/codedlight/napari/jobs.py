"""Work in the background, with its progress, a way to cancel it, and its errors.

The worker's thread touches no Qt object. It leaves its news in plain attributes, which a timer
reads, so a busy window never slows the work and a closed one cannot be called.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import Any, TypeVar

from qtpy.QtCore import QCoreApplication, QTimer, Signal
from qtpy.QtWidgets import QGridLayout, QMainWindow, QProgressBar, QPushButton, QWidget

from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.napari.controls import plain_label

T = TypeVar("T")

POLL_MS = 33
"""Thirty times a second, which looks smooth."""
BAR_STEPS = 1000
"""Finer than the bar has pixels."""


class Cancelled(Exception):
    """Raised inside a job, from its progress callback."""


class _Job:
    def __init__(self) -> None:
        self.cancelled, self.news = Event(), ("starting", 0.0)

    def progress(self, stage: str, done: float, total: float) -> None:
        if self.cancelled.is_set():
            raise Cancelled("cancelled.")
        self.news = stage, done / total if total else 0.0

    def run(self, work: Callable[[Progress], T]) -> T:
        self.progress("working", 0, 1)
        return work(self.progress)


class _Current:
    """The newest job. It outlives the widget, whose end must still cancel it."""

    job: _Job | None = None

    def cancel(self, *_: object) -> None:
        if self.job is not None:
            self.job.cancelled.set()


class JobRunner(QWidget):
    """Runs one job at a time. A new one cancels the one before, and starts when that has ended."""

    busy_changed = Signal()

    def __init__(self, cancelled_text: str = "Cancelled.") -> None:
        super().__init__()
        self.bar, self.cancel_button = QProgressBar(), QPushButton("Cancel")
        self.message, self.timer = plain_label(), QTimer(self)
        self._pool, self._current = ThreadPoolExecutor(1), _Current()
        self._waiting: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._cancelled_text, self._was_in_window = cancelled_text, False
        self.bar.setRange(0, BAR_STEPS)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.bar, 0, 0)
        grid.addWidget(self.cancel_button, 0, 1)
        grid.addWidget(self.message, 1, 0, 1, 2)
        self.timer.timeout.connect(self._poll)
        self.cancel_button.clicked.connect(self._current.cancel)
        self.destroyed.connect(self._current.cancel)
        if (application := QCoreApplication.instance()) is not None:
            application.aboutToQuit.connect(self._current.cancel)
        self._show_busy()

    @property
    def busy(self) -> bool:
        return self._waiting is not None

    def start(self, work: Callable[[Progress], T], done: Callable[[T], None]) -> None:
        """Call ``work`` in the background, then ``done`` with its value in the window's thread."""
        self._current.cancel()
        job = self._current.job = _Job()
        self._waiting = self._pool.submit(job.run, work), done
        self._was_in_window = self._is_in_window()
        self.message.clear()
        self.bar.setValue(0)
        self._show_busy()
        self.timer.start(POLL_MS)

    @contextmanager
    def telling(self) -> Iterator[None]:
        """A user's mistake or cancelling, raised inside, ends as a message."""
        try:
            yield
        except Cancelled:
            self.message.setText(self._cancelled_text)
        except (InputError, OSError) as error:
            self.message.setText(str(error))

    def _is_in_window(self) -> bool:
        """Whether an open main window holds this. A closed panel is let go, but not destroyed."""
        holder = self.parentWidget()
        while holder is not None and not isinstance(holder, QMainWindow):
            holder = holder.parentWidget()
        return holder is not None and holder.isVisible()

    def _show_busy(self) -> None:
        self.bar.setVisible(self.busy)
        self.cancel_button.setVisible(self.busy)
        self.busy_changed.emit()

    def _poll(self) -> None:
        job = self._current.job
        assert job is not None
        assert self._waiting is not None
        if self._was_in_window and not self._is_in_window():
            job.cancelled.set()
        (future, done), (stage, share) = self._waiting, job.news
        self.bar.setValue(round(BAR_STEPS * share))
        text = stage.lower() + " %p%" * (share >= 0.01)
        self.bar.setFormat("cancelling" if job.cancelled.is_set() else text)
        if not future.done():
            return
        self.timer.stop()
        self._waiting = None
        self._show_busy()
        with self.telling():
            done(future.result())
