"""Neighbour sampling for PyTorch Geometric's loaders."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
import torch_geometric.sampler as pyg
from torch import Tensor
from torch_geometric.data import Data, FeatureStore
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from ._adjacency import TAG_SHIFT, Picks
from ._graphs import beside_captures
from ._pyg_stores import EdgeType, GraphStore, NodeType, ends_of

Stores: TypeAlias = tuple[FeatureStore, GraphStore]
FanOuts: TypeAlias = Sequence[int] | Mapping[tuple[str, str, str], Sequence[int]]

MAX_FAN_OUT = 2**31 - 1


def _count_nodes(
    features: FeatureStore, graph: GraphStore
) -> tuple[dict[NodeType, int], set[NodeType]]:
    """A loader takes a row of every feature for each node, so they must all agree.

    Also returns the types whose count is only a bound. A file has one range of ids for both ends of
    its edges, which may be the other type's.
    """
    counts = dict(graph._node_counts)
    kinds = {kind for edge_type in graph._graphs for kind in ends_of(edge_type)}
    if unknown := set(counts) - kinds:
        raise ValueError(f"num_nodes has the node type {unknown.pop()!r}, and no edge type has")
    for attr in features.get_all_tensor_attrs():
        if (attr.group_name is None) != (None in kinds):
            raise ValueError(
                f"the edges have {'no ' * (None in kinds)}types, but the feature "
                f"{attr.attr_name!r} has the node type {attr.group_name!r}"
            )
        if attr.group_name is None or isinstance(attr.group_name, str):
            rows = features.get_tensor_size(attr)[0]
            if counts.setdefault(attr.group_name, rows) != rows:
                raise ValueError(
                    f"the feature {attr.attr_name!r} has {rows} rows, but there are "
                    f"{counts[attr.group_name]} nodes"
                )
    known = dict(counts)
    for edge_type, edges in graph._graphs.items():
        for kind in set(ends_of(edge_type)) - set(known):
            counts[kind] = max(counts.get(kind, 0), edges.node_count)
    for edge_type, edges in graph._graphs.items():
        sources, targets = (counts[kind] for kind in ends_of(edge_type))
        edges.check_ids("ids", edges.node_count, max(sources, targets))
        edges.check_ids("targets", edges.target_count, targets)
    exact = set(known)
    for edge_type, edges in graph._graphs.items():
        source, target = ends_of(edge_type)
        if edges.target_count == counts[target]:
            exact.add(target)
        if edges.node_count == counts[source] and (
            source == target or edges.node_count > known.get(target, edges.target_count)
        ):
            exact.add(source)
    return counts, kinds - exact


class NeighborSampler(pyg.BaseSampler):  # type: ignore[misc]
    """Samples incoming edges uniformly, on the graph store's device.

    The arguments that are not listed are those of PyTorch Geometric's NeighborSampler.

    Args:
        seed: Gives it random numbers of its own, in place of those that torch.manual_seed() sets.
        edge_ids: Gives batches an `e_id`, which counts in the graph store's order of edges.
    """

    def __init__(
        self,
        data: Stores,
        num_neighbors: FanOuts,
        *,
        subgraph_type: str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        seed: int | None = None,
        edge_ids: bool = False,
    ) -> None:
        if not (isinstance(data, tuple | list) and isinstance(data[-1], GraphStore)):
            raise TypeError("the data must be a FeatureStore and a headrace.pyg.GraphStore")
        features, graph = data
        if isinstance(features, Data):  # It is a FeatureStore that no loader can read.
            raise TypeError('give a Data\'s features to a store, as in FeatureStore({"x": data.x})')
        if not graph._graphs:
            raise ValueError("the graph store has no edges")
        self._graph = graph
        self._typed = None not in graph._graphs
        self._device = torch.device(graph.device)
        self._node_counts, self._uncounted = _count_nodes(features, graph)
        self.num_nodes = self._node_counts if self._typed else self._node_counts[None]
        self.num_neighbors = num_neighbors
        self.subgraph_type = SubgraphType(subgraph_type)
        self.replace = replace
        self.disjoint = disjoint
        self._edge_ids = edge_ids
        self._generator = (
            None if seed is None else torch.Generator().manual_seed(operator.index(seed))
        )

    @property
    def num_neighbors(self) -> pyg.NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: FanOuts) -> None:
        fan_outs: Any = given if isinstance(given, pyg.NumNeighbors) else pyg.NumNeighbors(given)
        if isinstance(fan_outs.values, dict) and not self._typed:
            raise ValueError("the edges have no types, so num_neighbors must be a list")
        lists = fan_outs._get_values(list(self._graph._graphs) if self._typed else None)
        self._fan_outs: dict[EdgeType, list[int]] = {
            edge_type: list(map(operator.index, values))
            for edge_type, values in (lists if self._typed else {None: lists}).items()
        }
        if not all(-1 <= n <= MAX_FAN_OUT for values in self._fan_outs.values() for n in values):
            raise ValueError(f"num_neighbors is {given}; each is a count, or -1 for all")
        self._num_neighbors = fan_outs

    def sample_from_nodes(self, index: pyg.NodeSamplerInput, **_: object) -> pyg.SamplerOutput:
        return self._finish(node_sample(index, self._sample))

    def sample_from_edges(
        self, index: pyg.EdgeSamplerInput, neg_sampling: pyg.NegativeSampling | None = None
    ) -> pyg.SamplerOutput:
        self._refuse_times(index.time)
        if neg_sampling:
            source, target = ends_of(index.input_type)
            for kind in (source, target) if neg_sampling.is_binary() else (target,):
                self._count(kind)
        with torch.random.fork_rng([], enabled=self._generator is not None):
            if self._generator:  # The negative edges come from the global generator.
                torch.default_generator.manual_seed(self._draw_seeds(1)[0])
            out = edge_sample(
                index, self._sample, self.num_nodes, self.disjoint, None, neg_sampling
            )
        input_id, *labels = out.metadata
        out.metadata = (input_id, *(x if x is None else x.to(self._device) for x in labels))
        return self._finish(out)

    def _count(self, kind: NodeType) -> int:
        """For drawing from all the nodes of a type."""
        if kind in self._uncounted:
            raise ValueError(
                f"neither features nor edges tell how many nodes the type {kind!r} has; give "
                f"GraphStore num_nodes={{{kind!r}: ...}}"
            )
        return self._node_counts[kind]

    def _finish(self, out: pyg.SamplerOutput) -> pyg.SamplerOutput:
        return out.to_bidirectional() if self.subgraph_type is SubgraphType.bidirectional else out

    def _draw_seeds(self, count: int) -> list[int]:
        return torch.randint(1 << 62, (count,), generator=self._generator, device="cpu").tolist()

    @staticmethod
    def _refuse_times(times: object) -> None:
        if times is not None:
            raise ValueError("the edges have no times, so they cannot be sampled by time")

    def _start(self, seeds: Mapping[NodeType, Tensor]) -> dict[NodeType, Tensor]:
        """The list of each type's nodes. A seed that is repeated stays so."""
        none = torch.empty(0, dtype=torch.int64, device=self._device)
        nodes, tags = dict.fromkeys(self._node_counts, none), 0
        for kind, given in seeds.items():
            if kind not in nodes:
                raise ValueError(f"the seeds have the node type {kind!r}, not one of {list(nodes)}")
            if given.ndim != 1 or given.is_floating_point() or given.dtype is torch.bool:
                raise TypeError(f"the seeds must be a list of ids, not {given.dtype}{given.shape}")
            given, count = given.long(), self._node_counts[kind]
            for seed in map(int, given.aminmax() if len(given) else ()):
                if not 0 <= seed < count:
                    raise IndexError(f"the seed {seed} is out of bounds for {count} nodes")
            if self.disjoint:
                given = (
                    given | torch.arange(tags, tags + len(given), device=given.device) << TAG_SHIFT
                )
                tags += len(given)
            nodes[kind] = given.to(self._device).contiguous()
        return nodes

    def _induce(self, edge_type: EdgeType, nodes: Mapping[NodeType, Tensor]) -> Tensor:
        sources, targets = (nodes[kind] for kind in ends_of(edge_type))
        _, edges = self._graph._graphs[edge_type].hop(targets, 0, sources, Picks(-1))
        return edges[:, edges[0] < len(sources)]

    def _check_sources(self, edge_type: EdgeType, nodes: Tensor, first_new: int) -> None:
        """Only its edges tell a file's largest source, where the targets have more ids."""
        edges, count = self._graph._graphs[edge_type], self._node_counts[ends_of(edge_type)[0]]
        if edges.node_count > count and len(new := nodes[first_new:]):
            ids = new % (1 << TAG_SHIFT) if self.disjoint else new
            edges.check_ids(f"sources of {edge_type}", int(ids.max()) + 1, count)

    @beside_captures
    def _sample(self, seeds: Tensor | Mapping[NodeType, Tensor], times: object) -> object:
        self._refuse_times(times)
        nodes = self._start(seeds if isinstance(seeds, Mapping) else {None: seeds})
        node_counts = {kind: [found.shape[0]] for kind, found in nodes.items()}
        parts: dict[EdgeType, list[Tensor]] = {edge_type: [] for edge_type in self._fan_outs}
        hops = len(self._num_neighbors)
        random = self._draw_seeds(hops * len(parts))
        for hop in range(hops):
            before = dict(nodes)
            for edge_type, fan_outs in self._fan_outs.items():
                source, target = ends_of(edge_type)
                first = sum(node_counts[target][:-1])
                picks = Picks(fan_outs[hop], bool(self.replace), random.pop())
                known = nodes[source]
                nodes[source], found = self._graph._graphs[edge_type].hop(
                    before[target][first:], first, known, picks
                )
                self._check_sources(edge_type, nodes[source], known.shape[0])
                parts[edge_type].append(found)
            for kind, counts in node_counts.items():
                counts.append(nodes[kind].shape[0] - before[kind].shape[0])

        induced = self.subgraph_type is SubgraphType.induced
        none = torch.empty(3, 0, dtype=torch.int64, device=self._device)
        edges = {
            edge_type: self._induce(edge_type, nodes) if induced else torch.cat(found or [none], 1)
            for edge_type, found in parts.items()
        }
        fields: dict[str, Mapping[Any, object]] = {
            "node": nodes,
            "row": {edge_type: found[0] for edge_type, found in edges.items()},
            "col": {edge_type: found[1] for edge_type, found in edges.items()},
            "edge": {key: found[2] if self._edge_ids else None for key, found in edges.items()},
        }
        if self.disjoint:
            fields["batch"] = {kind: found >> TAG_SHIFT for kind, found in nodes.items()}
            fields["node"] = {kind: found % (1 << TAG_SHIFT) for kind, found in nodes.items()}
        if not induced:
            fields["num_sampled_nodes"] = node_counts
            fields["num_sampled_edges"] = {
                edge_type: [part.shape[1] for part in found] for edge_type, found in parts.items()
            }
        if self._typed:
            return pyg.HeteroSamplerOutput(**fields)
        return pyg.SamplerOutput(**{name: values[None] for name, values in fields.items()})
