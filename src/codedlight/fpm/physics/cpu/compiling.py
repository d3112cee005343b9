"""Compiles kernels on first use, and keeps the machine code on disk where that is possible.

Numba's own ``cache=True`` raises when no folder is writable, the disk is full or a file is damaged.
A cache only saves time, so here each of those costs a compilation and nothing more.
"""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

_SOURCES = sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _OptionalCache(FunctionCache):
    def _index_key(self, *arguments: Any) -> Any:
        # Numba watches only a kernel's own file, but its code includes that of those it calls.
        return super()._index_key(*arguments), _SOURCES.digest()

    def load_overload(self, *arguments: Any) -> Any:
        return self._attempt(super().load_overload, *arguments)

    def save_overload(self, *arguments: Any) -> None:
        self._attempt(super().save_overload, *arguments)

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """After a failure the index is emptied, so that it names no damaged or outdated code."""
        try:
            return action(*arguments)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None


def compiled(function: Callable[..., Any]) -> Any:
    """A kernel that releases the interpreter lock, so that tiles can run on threads.

    It may not allocate. It is inlined in the kernels that call it: otherwise the run that compiles
    them would call another copy of it than later runs do, and would round differently.
    """
    options = {"fastmath": True, "forceinline": True, "error_model": "numpy", "_nrt": False}
    kernel = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # Numba found no folder that it can write.
        kernel._cache = _OptionalCache(function)
    return kernel
