"""PyTorch Geometric's two kinds of store."""

import contextlib
import os
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy
import torch
import torch_geometric.data as pyg
from torch import Tensor

from . import _opening
from ._adjacency import Adjacency
from ._cache import Cache, check_device
from ._closing import Closing
from ._native import CPU, Name, Size, parse_device, whole_number
from ._table import Table

# None in a graph with one type of each.
NodeType: TypeAlias = str | None
EdgeType: TypeAlias = tuple[str, str, str] | None

_default_caches: weakref.WeakValueDictionary[object, Cache] = weakref.WeakValueDictionary()


def ends_of(edge_type: EdgeType) -> tuple[NodeType, NodeType]:
    return (edge_type[0], edge_type[2]) if edge_type else (None, None)


def _default_cache(device: object) -> Cache:
    """Stores share it, as the threads of two caches would compete for the cores."""
    number = parse_device(device)
    current = torch.cuda.current_device() if number < CPU and torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
    key = (os.getpid(), number, current)
    if not (cache := _default_caches.get(key)):
        cache = _default_caches[key] = Cache(device=device)
    return cache


class _Owner(Closing):
    """Closes the files that it has opened, and a cache that it has made from a size."""

    def __init__(self, cache: Cache | Size | None, device: object) -> None:
        if isinstance(cache, Cache):
            check_device(cache, device)
        self._given = self._cache = cache
        self._device = device
        self._opened = contextlib.ExitStack()
        self._files: dict[object, Table] = {}

    def _own(self, key: object, table: Table | None) -> None:
        """Closes the file that it had opened for the key."""
        old = self._files.pop(key, None)
        if table is not None:
            self._files[key] = table
        if old is not None:
            old.close()

    def _need_cache(self) -> Cache:
        if self._cache is None:
            self._cache = _default_cache(self._device)
        elif not isinstance(self._cache, Cache):
            self._cache = self._opened.enter_context(Cache(self._cache, device=self._device))
        return self._cache

    def close(self) -> None:
        """Closes the files that it has opened, and raises an error that their reads have met."""
        self._cache = self._given
        with self._opened:
            while self._files:
                self._opened.enter_context(self._files.popitem()[1])


class FeatureStore(_Owner, pyg.FeatureStore):  # type: ignore[misc]
    """The features of nodes, a row for each.

    Args:
        features: From a name such as "x", or a node type and a name, to a file that headrace.open()
            takes, a Table, or an array that stays in memory.
        cache: For the files: a size, or a Cache. The stores that are given none share one.
        device: Of that cache.
    """

    def __init__(
        self,
        features: Mapping[Any, object] | None = None,
        *,
        cache: Cache | Size | None = None,
        device: object = None,
    ) -> None:
        _Owner.__init__(self, cache, device)
        pyg.FeatureStore.__init__(self)
        self._features: dict[tuple[NodeType, str], Table | Tensor] = {}
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for key, rows in (features or {}).items():
                self._add(key if isinstance(key, tuple) else (None, key), rows)
            undo.pop_all()

    def _add(self, key: tuple[NodeType, str], rows: object) -> None:
        names: list[Any] = rows if isinstance(rows, list) else [rows]
        table = None
        if names and isinstance(names[0], str | bytes | os.PathLike):
            rows = table = _opening.open(names, cache=self._need_cache(), framework="torch")
        self._features[key] = rows if isinstance(rows, Table) else torch.as_tensor(rows)
        self._own(key, table)

    def _put_tensor(self, tensor: object, attr: pyg.TensorAttr) -> bool:
        key = (attr.group_name, attr.attr_name)
        if attr.index is None:
            self._add(key, tensor)
        elif key not in self._features:
            raise KeyError(f"there is no feature {key}; put the whole of it first, with index=None")
        else:
            rows = self._features[key]
            rows[attr.index] = torch.as_tensor(tensor, device=rows.device)
        return True

    def update_tensor(self, tensor: object, *arguments: object, **options: object) -> bool:
        """As put_tensor(). The base class would first remove all the other rows."""
        return bool(self.put_tensor(tensor, *arguments, **options))

    def _get_tensor(self, attr: pyg.TensorAttr) -> Tensor | None:
        rows, index = self._features.get((attr.group_name, attr.attr_name)), attr.index
        if rows is None:
            return None
        if not isinstance(index, Tensor):
            index = torch.tensor(index) if isinstance(index, numpy.ndarray) else index
            return torch.as_tensor(rows[slice(None) if index is None else index])
        found: Tensor = rows[index.to(rows.device)]
        # A batch that was sampled on a GPU is all there.
        return found.to(index.device) if index.is_cuda else found

    def _remove_tensor(self, attr: pyg.TensorAttr) -> bool:
        key = (attr.group_name, attr.attr_name)
        removed = self._features.pop(key, None)
        self._own(key, None)
        return removed is not None

    def _get_tensor_size(self, attr: pyg.TensorAttr) -> tuple[int, ...] | None:
        rows = self._features.get((attr.group_name, attr.attr_name))
        if rows is None:
            return None
        return tuple(rows.shape if attr.index is None else self.get_tensor(attr).shape)

    def get_all_tensor_attrs(self) -> list[pyg.TensorAttr]:
        return [pyg.TensorAttr(*key) for key in self._features]


class GraphStore(_Owner, pyg.GraphStore):  # type: ignore[misc]
    """Edges that stay in their files. A node's id in a file is its row of features.

    Args:
        edges: A graph file, or a mapping from edge types to such files. One that is undirected or
            stored by target is read in place. Any other is first sorted into a temporary file.
        num_nodes: A number, or one for each node type. By default the features and edges tell.
        cache: As for a FeatureStore.
        device: Of that cache. Sampling runs there.
        verify: Reads all edges once now, and compares them with their checksums.
    """

    def __init__(
        self,
        edges: Name | Mapping[tuple[str, str, str], Name] | None = None,
        *,
        num_nodes: int | Mapping[str, int] | None = None,
        cache: Cache | Size | None = None,
        device: object = None,
        verify: bool = True,
    ) -> None:
        _Owner.__init__(self, cache, device)
        pyg.GraphStore.__init__(self)
        counts: Mapping[Any, int | None] = (
            num_nodes if isinstance(num_nodes, Mapping) else {None: num_nodes}
        )
        self._node_counts: dict[NodeType, int] = {
            kind: whole_number(count, "num_nodes", 32)
            for kind, count in counts.items()
            if count is not None
        }
        self._graphs: dict[EdgeType, Adjacency] = {}
        files: Mapping[Any, Name] = (
            edges if isinstance(edges, Mapping) else {} if edges is None else {None: edges}
        )
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for edge_type, path in files.items():
                if (graph := self._add(edge_type, path, verify=verify)).was_sorted:
                    warnings.warn(
                        f"{graph.name} is not stored by target, so it was sorted into a temporary "
                        "file. Convert it once with headrace.import_graph() or "
                        "`headrace graph import --by target`.",
                        stacklevel=2,
                    )
            undo.pop_all()

    def _add(self, edge_type: EdgeType, source: object, *, verify: bool) -> Adjacency:
        if edge_type is not None and not (isinstance(edge_type, tuple) and len(edge_type) == 3):
            raise ValueError(f"an edge type is (source, relation, target), not {edge_type!r}")
        if any((other is None) != (edge_type is None) for other in self._graphs):
            raise ValueError("either all edges have a type, or none")
        graph = Adjacency(source, self._need_cache(), verify=verify)
        self._graphs[edge_type] = graph
        self._own(edge_type, graph.edges)
        return graph

    @property
    def device(self) -> str:
        """Such as "cuda:0" or "cpu"."""
        return self._need_cache().device

    def _size(self, edge_type: EdgeType) -> tuple[int, int]:
        count = self._graphs[edge_type].node_count
        sources, targets = (self._node_counts.get(kind, count) for kind in ends_of(edge_type))
        return sources, targets

    def _put_edge_index(self, edge_index: tuple[Tensor, Tensor], edge_attr: pyg.EdgeAttr) -> bool:
        """Sorts the edges into a temporary file."""
        ends = [torch.as_tensor(end).cpu() for end in edge_index]
        if (layout := edge_attr.layout.value) != "coo":
            ends[layout == "csc"] = torch.repeat_interleave(ends[layout == "csc"].diff())
        self._add(edge_attr.edge_type, torch.stack(ends), verify=False)
        if edge_attr.size:
            self._node_counts.update(zip(ends_of(edge_attr.edge_type), edge_attr.size, strict=True))
        return True

    def _get_edge_index(self, edge_attr: pyg.EdgeAttr) -> tuple[Tensor, Tensor] | None:
        """Reads all edges into host memory."""
        if edge_attr.edge_type not in self._graphs:
            return None
        graph = self._graphs[edge_attr.edge_type]
        sources, targets = graph.read_all()
        rows, columns = self._size(edge_attr.edge_type)
        graph.check_ids("sources", int(sources.max()) + 1 if len(sources) else 0, rows)
        graph.check_ids("targets", graph.target_count, columns)
        if edge_attr.layout.value == "csc":
            return sources, torch.searchsorted(targets, torch.arange(columns + 1))
        if edge_attr.layout.value == "csr":
            sources, order = sources.sort(stable=True)
            return torch.searchsorted(sources, torch.arange(rows + 1)), targets[order]
        return sources, targets

    def _remove_edge_index(self, edge_attr: pyg.EdgeAttr) -> bool:
        removed = self._graphs.pop(edge_attr.edge_type, None)
        self._own(edge_attr.edge_type, None)
        return removed is not None

    def _edge_to_layout(self, attr: pyg.EdgeAttr, layout: object, store: bool = False) -> object:
        """Storing the result would replace the file, and give the edges other ids."""
        return super()._edge_to_layout(attr, layout)

    def get_all_edge_attrs(self) -> list[pyg.EdgeAttr]:
        """A file does not say how many nodes each of two types has, so a size may be None."""
        return [
            pyg.EdgeAttr(
                edge_type,
                "csc",
                size=self._size(edge_type)
                if not edge_type or set(ends_of(edge_type)) <= set(self._node_counts)
                else None,
            )
            for edge_type in self._graphs
        ]
