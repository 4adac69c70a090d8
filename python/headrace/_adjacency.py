"""One graph's incoming edges as a device sees them, and a hop of apps/graph/sampler/hop.h."""

import ctypes
import errno
import os
from ctypes import c_int64, c_uint64, c_void_p
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from . import _opening
from ._cache import Cache
from ._graph_files import SORT_BYTES, Facts, GraphFile, Sorting
from ._native import check, library

# From hop.h.
TAG_SHIFT = 32
BAD_SOURCE = 1
WORD_BYTES = 4


class _Hop(ctypes.Structure):
    _fields_ = (
        ("offsets", c_void_p),
        ("ids", c_void_p),
        ("first_id", c_uint64),
        ("vertex_count", c_uint64),
        ("edge_bytes", c_uint64),
        ("fan_out", c_int64),
        ("replace", c_uint64),
        ("seed", c_uint64),
        ("frontier", c_void_p),
        ("frontier_count", c_uint64),
        ("first_column", c_uint64),
        ("ends", c_void_p),
        ("known", c_void_p),
        ("known_count", c_uint64),
        ("nodes", c_void_p),
        ("edge_count", c_uint64),
        ("positions", c_void_p),
        ("rows", c_void_p),
        ("columns", c_void_p),
        ("ranks", c_void_p),
        ("workspace", c_void_p),
    )


for _call in library.native_sample_count, library.native_sample_read, library.native_sample_number:
    _call.argtypes = (c_void_p,) * 3
library.native_sample_workspace_bytes.argtypes = (c_uint64,) * 2
library.native_sample_workspace_bytes.restype = c_uint64


class Picks(NamedTuple):
    fan_out: int
    replace: bool = False
    seed: int = 0


def _end_of_ids(facts: Facts, vertices: int) -> int:
    return vertices and int(facts.ids[vertices - 1] + 1 if facts.ids else facts.first_id + vertices)


class Adjacency:
    """The offsets are in the device's memory, and the edges in a table."""

    def __init__(self, source: object, cache: Cache, *, verify: bool) -> None:
        is_file = isinstance(source, str | bytes | os.PathLike)
        self.name = os.fsdecode(source) if is_file else "the edge_index"  # type: ignore[arg-type]
        self.device = torch.device(cache.device)
        with GraphFile(source, Sorting(by_target=True, memory_bytes=SORT_BYTES)) as graph:
            facts = graph.facts
            count = facts.vertex_count
            self.was_sorted = bool(facts.sorted)
            offsets = numpy.ctypeslib.as_array(facts.offsets, (count + 1,))
            # One more than the largest id of all, and than that of any target.
            self.node_count = _end_of_ids(facts, count)
            self.target_count = _end_of_ids(facts, int(offsets.searchsorted(facts.edge_count)))
            if self.node_count > 1 << TAG_SHIFT:
                raise ValueError(
                    f"{self.name} has the id {self.node_count - 1}, but a node's id is its row of "
                    f"features, and must be below 2^{TAG_SHIFT}"
                )
            if verify and not facts.sorted:
                graph.verify()
            self._offsets = self._upload(facts.offsets, count + 1)
            self._ids = self._upload(facts.ids, count) if facts.ids else None
            self._layout = (facts.first_id, count, facts.edge_bytes)
            path = f"/proc/self/fd/{facts.descriptor}" if facts.sorted else self.name
            self.edges = _opening.open(
                path,
                cache=cache,
                dtype="int32",
                shape=(facts.edge_count, facts.edge_bytes // WORD_BYTES),
                offset=facts.edges_at,
                framework="torch",
            )
            if not os.path.samestat(os.fstat(facts.descriptor), os.stat(path)):
                self.edges.close()
                raise OSError(errno.ESTALE, "it was replaced while it was being opened", path)

    def _upload(self, words: object, count: int) -> Tensor:
        array = numpy.ctypeslib.as_array(words, (count,)).view(numpy.int64)
        return torch.from_numpy(array).to(self.device, copy=True)

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.int64, device=self.device)

    def _damage(self) -> OSError:
        return OSError(errno.EBADMSG, f"{self.name} is damaged: an edge leads to no vertex")

    def check_ids(self, what: str, end: int, count: int) -> None:
        """`end` is one more than the largest of `what`, which must be ids of `count` nodes."""
        if end > count:
            raise ValueError(f"{self.name} has {what} up to {end - 1}, but there are {count} nodes")

    def read_all(self) -> tuple[Tensor, Tensor]:
        """Every edge's source and target, in host memory and in the file's order."""
        first_id, count, _ = self._layout
        ids = torch.arange(first_id, first_id + count) if self._ids is None else self._ids.cpu()
        words = numpy.asarray(self.edges)[:, 0].view(numpy.uint32)
        if len(words) and words.max() >= count:
            raise self._damage()
        sources = ids[torch.from_numpy(words.astype(numpy.int64))]
        return sources, ids.repeat_interleave(self._offsets.cpu().diff())

    def hop(
        self, frontier: Tensor, first_column: int, known: Tensor, picks: Picks
    ) -> tuple[Tensor, Tensor]:
        """Returns the known and the new nodes, and the edges' rows, columns and positions."""
        if not (targets := frontier.shape[0]):
            return known, self._empty(3, 0)
        store = self.edges._store
        stream = self.edges._framework.stream(self.edges._device)
        ends = self._empty(targets)
        ids = None if self._ids is None else self._ids.data_ptr()
        hop = _Hop(self._offsets.data_ptr(), ids, *self._layout, *picks)
        hop.frontier, hop.frontier_count = frontier.data_ptr(), targets
        hop.first_column, hop.ends = first_column, ends.data_ptr()
        hop.known, hop.known_count = known.data_ptr(), known.shape[0]
        call = (store.handle, ctypes.byref(hop), stream)
        check(library.native_sample_count(*call))
        hop.edge_count = count = int(ends.cumsum_(0)[-1])

        edges = self._empty(3, count)
        if not count:
            return known, edges
        # The ranks and the fault, and then the workspace.
        workspace_words = library.native_sample_workspace_bytes(hop.known_count, count) // 8 + 1
        work = self._empty(count + 1 + workspace_words)
        hop.rows, hop.columns, hop.positions = (edges.data_ptr() + 8 * count * i for i in range(3))
        hop.ranks, hop.workspace = work.data_ptr(), work.data_ptr() + 8 * (count + 1)
        check(library.native_sample_read(*call))
        work[:count].cumsum_(0)
        new, fault = work[count - 1 : count + 1].tolist()
        if fault == BAD_SOURCE:
            raise self._damage()
        if fault:
            store.take_failure()
            raise OSError(errno.EIO, f"cannot read the edges of {self.name}")

        nodes = self._empty(hop.known_count + new)
        hop.nodes = nodes.data_ptr()
        check(library.native_sample_number(*call))
        return nodes, edges
