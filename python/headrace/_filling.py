"""A new table's random values, a chunk at a time."""

import collections
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, TypeAlias, get_args

import numpy

from ._elements import Array, Element
from ._native import library, whole_number

Distribution: TypeAlias = Literal["normal", "uniform"]

# Each chunk has a generator of its own, so this number decides a seed's values.
CHUNK_ELEMENTS = 1 << 20
MAX_THREADS = 8
FLOATS = ("float16", "bfloat16", "float32", "float64")


def _to_bfloat16(values: Array) -> Array:
    """The bits of the nearest, with ties to even."""
    bits = values.view(numpy.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(numpy.uint16)


class Filling:
    def __init__(
        self,
        element: Element,
        count: int,
        distribution: Distribution,
        scale: float,
        seed: int,
        progress: Callable[[int, int], object] | None,
    ) -> None:
        if distribution not in get_args(Distribution):
            raise ValueError(f'the fill is {distribution!r}, not "normal" or "uniform"')
        if element.name not in FLOATS:
            raise TypeError(f"a random fill needs 16-, 32- or 64-bit floats, not {element.name}")
        if not 0 <= scale < math.inf:
            raise ValueError(f"the scale is {scale}, not a finite number of 0 or more")
        self._element = element
        self._count = count
        self._distribution = distribution
        self._scale = float(scale)
        self._seed = whole_number(seed, "the seed", 64)
        self._progress = progress

    def _chunk(self, number: int) -> Array:
        name = self._element.name
        count = min(CHUNK_ELEMENTS, self._count - number * CHUNK_ELEMENTS)
        sequence = numpy.random.SeedSequence(self._seed, spawn_key=(number,))
        random = numpy.random.Generator(numpy.random.PCG64(sequence))
        dtype = numpy.float64 if name == "float64" else numpy.float32
        if self._distribution == "normal":
            values = random.standard_normal(count, dtype)
        else:
            values = random.random(count, dtype) * 2 - 1
        values *= self._scale
        return _to_bfloat16(values) if name == "bfloat16" else values.astype(name, copy=False)

    def _chunks(self, pool: ThreadPoolExecutor, ahead: int) -> Iterator[Array]:
        started: collections.deque[Future[Array]] = collections.deque()
        for number in range(-(-self._count // CHUNK_ELEMENTS)):
            started.append(pool.submit(self._chunk, number))
            if len(started) > ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

    def run(self, write: Callable[[Array], None]) -> None:
        """Has `write` called with each chunk in turn, while other threads make the next few."""
        threads, done = min(library.native_core_count(), MAX_THREADS), 0
        with ThreadPoolExecutor(threads, "headrace") as pool:
            for chunk in self._chunks(pool, threads):
                write(chunk)
                done += chunk.nbytes
                if self._progress:
                    self._progress(done, self._count * self._element.bytes)
