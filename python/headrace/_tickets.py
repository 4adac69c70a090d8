"""Work that is under way, and waiting for it."""

import ctypes
import errno
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent import futures

from ._elements import Array
from ._graphs import beside_captures
from ._native import Range, check, library

# A wait returns to Python this often, so that signal handlers run.
LONGEST_PAUSE = 0.05


class Job(ABC):
    """It keeps its buffers alive, and its cache keeps it until it has ended."""

    def __init__(self, buffers: object) -> None:
        self.buffers = buffers
        self.ended = False
        self.failure: Exception | None = None
        self._process = os.getpid()

    @abstractmethod
    def _advance(self, seconds: float) -> None:
        """Waits for at most so long, and calls _end() if it has ended."""

    def _end(self, failure: Exception | None = None) -> None:
        if not self.ended:
            self.failure, self.ended, self.buffers = failure, True, None

    def poll(self, seconds: float = 0) -> bool:
        if not self.ended and self._process != os.getpid():
            self._end(RuntimeError("a ticket does not survive fork()"))
        if not self.ended:
            self._advance(seconds)
        return self.ended

    def _judge(self, status: int) -> None:
        try:
            check(status)
        except (OSError, ValueError, IndexError, MemoryError, RuntimeError) as failure:
            self._end(failure.with_traceback(None))
        self._end()

    def settle(self, seconds: float = math.inf) -> bool:
        """Waits, and says whether it has ended."""
        deadline = time.monotonic() + seconds
        while not self.poll(max(min(deadline - time.monotonic(), LONGEST_PAUSE), 0)):
            if time.monotonic() >= deadline:
                return False
        return True

    def finish(self) -> None:
        self.settle()
        if self.failure:
            raise self.failure


class Transfer(Job):
    """Ranges of a store, moved by the library's own threads."""

    def __init__(self, cache: object, buffers: object) -> None:
        super().__init__(buffers)
        self._cache = cache
        self._ticket = ctypes.c_uint64()
        self._starting = True

    def start(self, store: object, ranges: Sequence[Range], write: bool, stream: int) -> None:
        try:
            table = (Range * len(ranges))(*ranges)
            ticket = ctypes.byref(self._ticket)
            check(library.native_transfer_start(store, table, len(ranges), write, stream, ticket))
        finally:
            self._starting = False

    def _advance(self, seconds: float) -> None:
        if self._starting:
            time.sleep(seconds)
            return
        status = library.native_transfer_test(self._cache, self._ticket, math.ceil(seconds * 1000))
        if status != -errno.EINPROGRESS:
            self._judge(status)


class Keeping(Job):
    """It only waits for an event on the GPU."""

    def __init__(self, has_ended: Callable[[], bool], buffers: object) -> None:
        super().__init__(buffers)
        self._has_ended = has_ended

    @beside_captures
    def _advance(self, seconds: float) -> None:
        start = time.monotonic()
        while not self._has_ended():
            waited = time.monotonic() - start
            if waited >= seconds:
                return
            time.sleep(waited / 16)
        self._judge(self._status())

    def _status(self) -> int:
        return 0


class OnStream(Keeping):
    """Kernels on a second stream. They have failed if their table has had a failure meanwhile."""

    def __init__(
        self, store: object, failures: int, has_ended: Callable[[], bool], buffers: object
    ) -> None:
        super().__init__(has_ended, buffers)
        self._store = store
        self._failures = failures

    def _status(self) -> int:
        return int(library.native_check_since(self._store, self._failures))


class OnThread(Job):
    """A call that blocks, made by another thread."""

    def __init__(self, future: futures.Future[None]) -> None:
        super().__init__(None)
        self._future = future

    def _advance(self, seconds: float) -> None:
        if futures.wait([self._future], seconds).done:
            failure = self._future.exception()
            self._end(failure if isinstance(failure, Exception) else None)


class Ticket:
    """A read that is under way. It may be waited for any number of times, or never."""

    def __init__(self, job: Job | None, rows: Array, table: object) -> None:
        self._job = job
        self._rows = rows
        self._table = table  # which closes when it is collected

    def done(self) -> bool:
        """Whether wait() would return, or raise, at once."""
        return self._job is None or self._job.poll()

    def wait(self, timeout: float | None = None) -> Array:
        """Gives the rows, ready for use on any stream, or raises what the read met.

        After TimeoutError or KeyboardInterrupt the read goes on, and can be waited for again.
        """
        if self._job is not None:
            if not self._job.settle(math.inf if timeout is None else timeout):
                raise TimeoutError(f"the read has not ended after {timeout} s")
            self._job.finish()
        return self._rows
