"""A context of the C library: one device's cache, and the stores that share it."""

import contextlib
import ctypes
import errno
import functools
import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from . import _exit, _frameworks, _graphs, _native, _reclaim
from ._closing import Closing
from ._exit import closer as closer
from ._native import CPU, Range, Size, check, library, parse_size, whole_number
from ._tickets import Job, OnThread, Transfer

if TYPE_CHECKING:
    from ._holds import Held, NativeHold
    from ._ranks import Sharding

POLICIES = ("clock", "fifo", "lru", "s3fifo")
SMALLEST_DEFAULT_BYTES = 256 << 20
SCRATCH_BYTES = 16 << 20

_STAT_NAMES = [
    name.decode() for name in itertools.takewhile(bool, map(library.native_stat_name, range(999)))
]


def _zeroed(size: int) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * (size // 8 + 1))()


def _check_opening(status: int) -> None:
    if status == -errno.ENODEV:
        raise RuntimeError(_native.last_error())
    check(status)


class Cache(Closing):
    """A cache in one device's memory, which any number of tables can share.

    Sizes are bytes, or text such as "8GiB". docs/host-api.md has the defaults. `host_cache` is a
    second tier in pinned memory, `pinned` limits all pinned memory, and `timeout` is the seconds
    that one command to a store may take.
    """

    _small_queues = False

    def __init__(
        self,
        size: Size | None = None,
        *,
        device: object = None,
        host_cache: Size | None = None,
        pinned: Size | None = None,
        policy: str = "clock",
        timeout: float | None = None,
        engine_threads: int | None = None,
    ) -> None:
        if policy not in POLICIES:
            raise ValueError(f"the policy is {policy!r}, not one of {', '.join(POLICIES)}")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"the timeout is {timeout}, not a number of seconds above 0")
        self._bytes = parse_size(size, "the cache's size")
        if size is not None and not self._bytes:
            raise ValueError("the cache's size is 0")
        self._handle = handle = _zeroed(library.native_cache_bytes())
        open_cache = functools.partial(
            library.native_cache_open,
            handle,
            _native.parse_device(device),
            self._bytes,
            parse_size(host_cache, "host_cache"),
            parse_size(pinned, "pinned"),
            POLICIES.index(policy),
            0 if timeout is None else max(round(min(timeout * 1000, 2**32 - 1)), 1),
            whole_number(engine_threads or 0, "engine_threads", 32),
            self._small_queues,
        )
        _check_opening(_reclaim.retrying(open_cache))

        number, processors = ctypes.c_int(), ctypes.c_uint32()
        name = ctypes.create_string_buffer(_native.TEXT_BYTES)
        found = (ctypes.byref(number), ctypes.byref(processors), name, len(name))
        check(library.native_cache_describe(handle, *found))
        self._device = number.value
        self._processors = processors.value
        self._description = name.value.decode()
        self._process = os.getpid()
        self._stores: set[Store] = set()
        self._jobs: dict[Job, None] = {}  # in order of age
        # Those of tables that were only dropped stay, since ranks collect them at different times.
        self._unclosed_shardings: dict[Sharding, None] = {}
        self._worker = ThreadPoolExecutor(1, "headrace")
        self._scratch = ctypes.c_void_p()
        self._scratch_bytes = 0
        self._scratch_lock = threading.Lock()
        self._closed = False
        self._cancels = False  # see for_transfers()
        jobs = self._jobs

        def destroy() -> None:
            status = library.native_cache_close(handle)
            jobs.clear()
            check(status)

        self._destroy = closer(self, self._device, destroy)

    @property
    def device(self) -> str:
        """Such as "cuda:0" or "cpu"."""
        return _native.device_name(self._device)

    @property
    def closed(self) -> bool:
        return self._closed

    def stats(self) -> dict[str, float]:
        """Waits for the current stream, and gives the counters of all tables together."""
        return self._stats(None)

    def check(self) -> None:
        """Waits for the current stream, and raises an error that any of its tables has met.

        The other tables keep theirs, for their own calls or the next check().
        """
        self._drain()
        for store in [*self._stores, *_graphs.closed_stores(self)]:
            status = library.native_check(store.open_handle, ctypes.byref(ctypes.c_uint64()))
            if status != -errno.EBADF or store in self._stores:  # Another thread may close it.
                check(status)
        check(library.native_check_unowned(self._handle))

    def close(self) -> None:
        """Closes its tables, and frees its memory. The ranks of a sharded one do so together."""
        shardings, self._unclosed_shardings = self._unclosed_shardings, {}
        with contextlib.ExitStack() as stack:
            stack.callback(self._close_alone)
            for sharding in shardings:
                stack.callback(sharding.close_together, self._close_alone)

    def _close_alone(self) -> None:
        self._settle()
        self._closed = True
        with contextlib.ExitStack() as stack:
            stack.callback(_graphs.destroy_unless_held, self)
            for store in list(self._stores):
                stack.callback(store.close)

    def __reduce__(self) -> str:
        raise TypeError("a cache cannot be pickled or copied; make one in each process")

    def __repr__(self) -> str:
        return f"<headrace.Cache on {self._description}{', closed' if self._closed else ''}>"

    def _stats(self, store: "Store | None") -> dict[str, float]:
        """The library's counters, and the share of look-ups that each tier has served. A row that
        was prefetched is a hit, though RAM or the disk served the prefetch."""
        self._drain()
        values = (ctypes.c_uint64 * len(_STAT_NAMES))()
        check(library.native_stats(self._handle, store and store.unintercepted_handle(), values))
        stats: dict[str, float] = dict(zip(_STAT_NAMES, values, strict=True))
        missed = stats["misses"] / max(stats["hits"] + stats["merged"] + stats["misses"], 1)
        fetched = max(stats["misses"] + stats["prefetches"], 1)
        from_ram = min((stats["ram_hits"] + stats["host_hits"]) / fetched, 1)
        return stats | {
            "cache_rate": 1 - missed if stats["hits"] or stats["misses"] else 0.0,
            "ram_rate": missed * from_ram,
            "disk_rate": missed * (1 - from_ram),
        }

    def _drain(self) -> None:
        # CUDA cannot be asked for a stream in a forked child, which the library refuses anyway.
        forked = self._process != os.getpid()
        for stream in [0] if forked else _frameworks.current_streams(self._device):
            check(library.native_drain(self._handle, stream))

    def _track(self, job: Job) -> None:
        """Keeps a job's buffers until it ends, and lets go of the oldest jobs that have."""
        with contextlib.suppress(RuntimeError):  # Another thread has changed the jobs meanwhile.
            while (oldest := next(iter(self._jobs), None)) is not None and oldest.poll():
                self._jobs.pop(oldest, None)
        self._jobs[job] = None

    def _destroy_spare_holds(self) -> None:
        for store in list(self._stores):
            store._destroy_spare_holds()

    def _settle(self) -> None:
        for job in list(self._jobs):
            job.settle()
            self._jobs.pop(job, None)

    def _run_on_thread(self, work: Callable[[], None]) -> Job:
        job = OnThread(self._worker.submit(work))
        self._track(job)
        return job

    def _line_bytes_for(self, row_bytes: int) -> int:
        return int(library.hr_rows_line_bytes(row_bytes, self._bytes or SMALLEST_DEFAULT_BYTES))

    @contextlib.contextmanager
    def _borrow_scratch(self, least_bytes: int) -> Iterator[tuple[int, int]]:
        """The address and size of device memory, for NumPy's arrays to pass through."""
        with self._scratch_lock:
            if self._scratch_bytes < least_bytes:
                size, self._scratch_bytes = max(least_bytes, SCRATCH_BYTES), 0
                place = (self._handle, size, ctypes.byref(self._scratch))
                check(_reclaim.retrying(lambda: library.native_scratch(*place)))
                self._scratch_bytes = size
            yield self._scratch.value or 0, self._scratch_bytes


class _Intercepted:
    """Store.handle, while the store has no attribute of that name. At other times it is free."""

    def __get__(self, store: "Store", kind: type) -> ctypes.Array[ctypes.c_uint64]:
        store._before_use(store)
        return store.open_handle


class Store:
    """An open range of a file, drive or volume. A `length` of 0 runs to its end.

    With a `handle`, its files are opened in place of the name. `owner` is kept while it is open.
    """

    handle = _Intercepted()

    def __init__(
        self,
        cache: Cache,
        name: bytes,
        flags: int,
        *,
        offset: int = 0,
        length: int = 0,
        row_bytes: int = 0,
        line_bytes: int = 0,
        handle: int | None = None,
        owner: object = None,
    ) -> None:
        self.cache = cache
        self._owner = owner
        self.header = b""  # one that has been written since, which the library goes on reading
        self.after_closing: Callable[[], None] | None = None
        self.held: weakref.WeakSet[Held] = weakref.WeakSet()
        self.spare_holds: dict[object, list[NativeHold]] = {}  # by the stream that released them
        self._writable = bool(flags & _native.WRITE)
        # Closing replaces the first, while a graph keeps the store open behind the second.
        self.handle = self.open_handle = _zeroed(library.native_store_bytes())
        self._length = length or math.inf
        # A store that is only for transfers joins the largest, so that no share of the cache moves.
        largest = max(list(cache._stores), key=lambda store: store._length, default=None)
        self.line_bytes: int = line_bytes or (largest.line_bytes if largest else 0)
        place = (offset, length, self.line_bytes, row_bytes)
        opening = (self.handle, cache._handle, name, handle, flags, *place)
        cache._destroy_spare_holds()
        status = _reclaim.retrying(lambda: library.native_store_open(*opening))
        if status == -errno.ERANGE:
            raise ValueError(_native.last_error())
        check(status)
        cache._stores.add(self)

    def intercept(self, before_use: Callable[["Store"], None]) -> None:
        """Has that called before each call of the library on the store, which must be open."""
        self._before_use = before_use
        vars(self).pop("handle", None)

    def stop_intercepting(self) -> None:
        vars(self).setdefault("handle", self.open_handle)

    def unintercepted_handle(self) -> object:
        """For a call that makes no use of the store's bytes."""
        return vars(self).get("handle", self.open_handle)

    def take_failure(self) -> int:
        """Raises what its kernels have met, without waiting. Gives its count of failures so far."""
        failures = ctypes.c_uint64()
        check(library.native_check(self.handle, ctypes.byref(failures)))
        return failures.value

    def start(self, ranges: Sequence[Range], buffers: object, *, write: bool, stream: int) -> Job:
        handle = self.handle  # It may raise, and a job that never starts never ends.
        job = Transfer(self.cache._handle, buffers)
        self.cache._track(job)
        job.start(handle, ranges, write, stream)
        return job

    def check_unless_closed(self, status: int) -> None:
        check(0 if status == -errno.EBADF else status)

    def _destroy_spare_holds(self) -> None:
        """Even an empty hold keeps the cache from being divided anew."""
        for spares in list(self.spare_holds.values()):
            with contextlib.suppress(IndexError):
                while hold := spares.pop():
                    self.check_unless_closed(library.native_hold_destroy(self.handle, hold.handle))

    def close(self) -> None:
        for held in list(self.held):
            held.release()
        if _graphs.holds(self) and self.cache._process == os.getpid():
            self._destroy_spare_holds()
        self.cache._stores.discard(self)
        _graphs.close_unless_held(self, self._close_natively)

    def _close_natively(self, handle: object) -> None:
        status = library.native_store_close(handle)
        if status and self._writable:
            _exit.note_lost_writes()
        after, self.after_closing = self.after_closing, None
        try:
            check(status)
        finally:
            if after and self.cache._process == os.getpid():
                after()


class _ForReadingFiles(Cache):
    """Kernels have no part in staged reads, and pinning their buffers takes as long as reading
    2 GiB."""

    _small_queues = True


@contextlib.contextmanager
def for_transfers(
    cache: Cache | None, device: object, *, only_reads_files: bool = False
) -> Iterator[Cache]:
    """The caller's cache, or a small one whose transfers are cancelled if the block fails."""
    if cache is not None:
        check_device(cache, device)
        yield cache
        return
    is_staged = only_reads_files and not os.environ.get("HEADRACE_TRANSFER_STAGED")
    own = (_ForReadingFiles if is_staged else Cache)("16MiB", device=device)
    own._cancels = True
    try:
        yield own
    except BaseException:
        library.native_abort(own._handle)
        with contextlib.suppress(OSError):  # The first failure is the one to report.
            own.close()
        raise
    own.close()


def find_device(cache: Cache | None, device: object) -> int:
    """The device that for_transfers() would use."""
    if cache is not None:
        check_device(cache, device)
        return cache._device
    found = ctypes.c_int()
    _check_opening(library.hr_device_find(_native.parse_device(device), ctypes.byref(found)))
    return found.value


def check_device(cache: Cache, device: object) -> None:
    wanted = _native.parse_device(device)
    if wanted >= CPU and wanted != cache._device:
        raise ValueError(f"the device is {device}, but the cache is on {cache.device}")
