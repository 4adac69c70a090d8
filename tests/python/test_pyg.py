"""PyTorch Geometric's stores and loaders, the sampler, and importing graphs."""

import collections
import itertools
import math
import os
import subprocess
from pathlib import Path

import numpy
import pytest
import torch
from arrays import DEVICE
from places import PROGRAM
from testing import ROOT

import headrace

pytest.importorskip("torch_geometric")
import torch_geometric.loader
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import NodeSamplerInput

from headrace.pyg import (
    FeatureStore,
    GraphStore,
    LinkNeighborLoader,
    NeighborLoader,
    NeighborSampler,
)

pytestmark = pytest.mark.usefixtures("one_thread")

NODES, ISOLATED = 400, 20
RANDOM = numpy.random.default_rng(0)
# Directed, with hubs, loops and repeats. The last nodes have no edges.
EDGES = torch.from_numpy((RANDOM.random((2, 5000)) ** [[1], [4]] * (NODES - ISOLATED)).astype(int))
X = torch.from_numpy(RANDOM.random((NODES, 7), numpy.float32))


def stores(cache, edges=EDGES, x=X):
    headrace.import_graph(edges, "g.hrg")
    numpy.save("x.npy", x)
    return FeatureStore({"x": "x.npy"}, cache=cache), GraphStore("g.hrg", cache=cache)


def pairs(edge_index):
    return collections.Counter(zip(*torch.stack([*edge_index]).tolist(), strict=True))


def global_edges(batch):
    return batch.n_id[batch.edge_index]


def sample(graph, seeds, fan_outs, **options):
    sampler = NeighborSampler((FeatureStore(), graph), fan_outs, **options)
    return sampler.sample_from_nodes(NodeSamplerInput(None, torch.as_tensor(seeds)))


def assert_is_sample(batch, seeds, fan_outs, edges=EDGES, replace=False, tags=None):
    """Replays the hops: each frontier node has as many of its own edges as it should."""
    incoming = collections.defaultdict(collections.Counter)
    for (source, target), count in pairs(edges).items():
        incoming[target][source] = count
    nodes, (rows, columns) = batch.n_id.tolist(), batch.edge_index.tolist()
    keys = list(zip(nodes, tags or [0] * len(nodes), strict=True))
    assert nodes[: len(seeds)] == list(seeds) and batch.num_sampled_nodes[0] == len(seeds)
    places = {key: place for place, key in reversed(list(enumerate(keys[: len(seeds)])))}
    first, end, edge = 0, len(seeds), 0
    for hop, fan_out in enumerate(fan_outs):
        count, before = end, edge
        for column in range(first, end):
            own = incoming[nodes[column]]
            wanted = own.total() if fan_out < 0 else min(fan_out, own.total())
            wanted = fan_out if replace and own and fan_out >= 0 else wanted
            assert columns[edge : edge + wanted] == [column] * wanted
            picked = collections.Counter(nodes[row] for row in rows[edge : edge + wanted])
            assert set(picked) <= set(own) if replace else picked <= own
            for row in rows[edge : edge + wanted]:
                assert keys[row][1] == keys[column][1]
                assert row == places.setdefault(keys[row], count)
                count += row == count
            edge += wanted
        assert batch.num_sampled_nodes[hop + 1] == count - end
        assert batch.num_sampled_edges[hop] == edge - before
        first, end = end, count
    assert (end, edge) == (len(nodes), len(rows))


SEEDS = [0, 5, NODES - 1, 5, 300, 0, 17, 200]


@pytest.mark.parametrize("fan_outs", [[3, 2], [-1, -1], [40, 0, 2], [1, 1, 1, 1], [10**9], []])
@pytest.mark.parametrize("disjoint", [False, True])
def test_a_batch_is_a_sample_of_incoming_edges_with_their_features(cache, fan_outs, disjoint):
    loader = NeighborLoader(stores(cache), fan_outs, SEEDS, batch_size=5, disjoint=disjoint)
    for batch, seeds in zip(loader, [SEEDS[:5], SEEDS[5:]], strict=True):
        assert_is_sample(batch, seeds, fan_outs, tags=batch.batch.tolist() if disjoint else None)
        assert not disjoint or batch.batch[: len(seeds)].tolist() == list(range(len(seeds)))
        assert torch.equal(batch.x.cpu(), X[batch.n_id.cpu()]) and batch.batch_size == len(seeds)
        assert batch.x.device == batch.edge_index.device == torch.device(DEVICE)
        assert "e_id" not in batch


def test_with_replacement_every_node_that_has_edges_gets_as_many(cache):
    (batch,) = NeighborLoader(stores(cache), [30, -1], SEEDS, batch_size=8, replace=True)
    assert_is_sample(batch, SEEDS, [30, -1], replace=True)


def chi_square_is_likely(counts, kinds):
    """Within five standard deviations, after Wilson and Hilferty. Too even fails as well."""
    expected = sum(counts.values()) / kinds
    total = sum((n - expected) ** 2 for n in counts.values()) / expected
    total += (kinds - len(counts)) * expected
    variance = 2 / (9 * (kinds - 1))
    return abs((total / (kinds - 1)) ** (1 / 3) - 1 + variance) < 5 * math.sqrt(variance)


@pytest.mark.parametrize(
    ("degree", "fan_out", "replace"),
    [(9, 3, False), (20, 2, False), (8, 5, False), (3000, 1, False), (5, 3, True)],
)
def test_every_set_of_edges_is_equally_likely(cache, degree, fan_out, replace):
    _, graph = stores(cache, [range(1, degree + 1), [0] * degree])
    out = sample(graph, [0] * 20_000, [fan_out], replace=replace, seed=degree)
    picks = out.node[out.row].view(-1, fan_out)
    picks = list(map(tuple, (picks if replace else picks.sort().values).tolist()))
    kinds = degree**fan_out if replace else math.comb(degree, fan_out)
    assert replace or all(len(set(pick)) == fan_out for pick in picks)
    assert chi_square_is_likely(collections.Counter(picks), kinds)
    # Neighbouring seeds draw independently.
    firsts = (out.node[out.row].view(-1, fan_out) == 1).any(1).double()
    assert abs(torch.corrcoef(torch.stack([firsts[1:], firsts[:-1]]))[0, 1]) < 0.05


def epochs(data, **options):
    loader = NeighborLoader(data, [4, 3], batch_size=150, shuffle=True, **options)
    return [[(b.n_id.tolist(), b.edge_index.tolist()) for b in loader] for _ in range(2)]


def test_batches_repeat_from_a_seed_whatever_the_cache_and_the_device(cache):
    data = stores(cache)
    first, second = expected = epochs(data, seed=1)
    assert first != second and epochs(data, seed=2) != expected
    assert sorted(n for ids, _ in first[:2] for n in ids[:150]) != list(range(300))
    with GraphStore("g.hrg", cache="4KiB", device="cpu") as tiny:
        assert epochs((FeatureStore({"x": X}), tiny), seed=1) == expected
        assert tiny._cache.stats()["evictions"]
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append(epochs(data))
    assert runs[0] == runs[1]


def test_pygs_own_loaders_take_the_sampler(cache):
    data, seeds = stores(cache), torch.tensor(SEEDS)
    sampler = NeighborSampler(data, [3, 2])
    for loader in (
        torch_geometric.loader.NodeLoader(data, sampler, seeds, batch_size=8),
        torch_geometric.loader.NeighborLoader(
            data, [3, 2], seeds, neighbor_sampler=sampler, batch_size=8
        ),
    ):
        (batch,) = loader
        assert_is_sample(batch, SEEDS, [3, 2])
    mask = torch.arange(NODES) % 100 == 1
    (batch,) = NeighborLoader(data, [2], mask, batch_size=8)
    assert batch.n_id[:4].tolist() == batch.input_id.tolist() == [1, 101, 201, 301]


def test_the_loaders_take_what_pygs_take(cache):
    _, graph = data = stores(cache)
    numpy.save("x0.npy", X[:9])
    numpy.save("x1.npy", X[9:])
    seeds, links = torch.tensor(SEEDS), EDGES[:, :8]
    usual = {"is_sorted": True, "temporal_strategy": "uniform"}
    with FeatureStore({"x": ["x0.npy", Path("x1.npy")]}, cache=cache) as parts:
        for kind, plain, other in [
            (NeighborLoader, seeds, (None, seeds.to(DEVICE))),
            (LinkNeighborLoader, links, (None, links.numpy())),
        ]:
            options = {"batch_size": 8, "disjoint": True}
            (expected,) = kind(data, [2], plain, subgraph_type="induced", seed=3, **options)
            options |= usual | {"pin_memory": DEVICE != "cpu", "seed": numpy.int64(3)}
            (found,) = kind((parts, graph), [2], other, directed=False, **options)
            assert all(torch.equal(found[key], expected[key]) for key in ("x", "edge_index"))
    for cause, options in [
        (r"not the shape \(8, 2\)", {"edge_label_index": links.T}),
        ("another order", {"edge_label": torch.ones(EDGES.shape[1])}),
        ("9 labels for 8 edges", {"edge_label_index": links, "edge_label": torch.ones(9)}),
        ("7 labels for 8 edges", {"edge_label_index": links, "edge_label": torch.ones(7)}),
    ]:
        with pytest.raises(ValueError, match=cause):
            LinkNeighborLoader(data, [2], **options)
    arrays = links.numpy().astype("uint32"), numpy.arange(1, 9)
    (batch,) = LinkNeighborLoader(data, [2], *arrays, batch_size=8, neg_sampling="binary")
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :8]].cpu(), links)
    assert batch.edge_label.tolist() == [*range(1, 9), *[0] * 8]


def test_other_kinds_of_subgraph_and_edge_ids(cache):
    data = stores(cache)
    by_target = EDGES[:, EDGES[1].argsort(stable=True)]
    kinds = {}
    for kind in "directional", "induced", "bidirectional":
        options = {"subgraph_type": kind, "seed": 0, "edge_ids": True, "batch_size": 3}
        (kinds[kind],) = NeighborLoader(data, [3, 2], [0, 9, 90], **options)
    for batch in kinds["directional"], kinds["induced"]:
        assert torch.equal(by_target[:, batch.e_id.cpu()], global_edges(batch).cpu())
    inside = torch.isin(EDGES, kinds["directional"].n_id.cpu()).all(0)
    assert pairs(global_edges(kinds["induced"])) == pairs(EDGES[:, inside])
    one_way = global_edges(kinds["directional"])
    assert set(pairs(global_edges(kinds["bidirectional"]))) == {
        *pairs(one_way),
        *pairs(one_way.flip(0)),
    }


def test_links_with_negative_ones(cache):
    data = stores(cache)

    def first(**options):
        return next(iter(LinkNeighborLoader(data, [3], batch_size=6, seed=4, **options)))

    options = {"edge_label_index": EDGES[:, :6], "neg_sampling": "binary"}
    batch = first(**options)
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :6]].cpu(), EDGES[:, :6])
    assert batch.edge_label.tolist() == [1] * 6 + [0] * 6
    assert batch.edge_label.device == batch.x.device
    assert_is_sample(batch, batch.n_id[batch.edge_label_index].unique().tolist(), [3])
    assert torch.equal(first(**options).n_id, batch.n_id)
    batch = first(neg_sampling="triplet", disjoint=True)
    assert pairs([batch.n_id[batch.src_index], batch.n_id[batch.dst_pos_index]]) <= pairs(EDGES)


def test_nodes_and_edges_of_several_types(cache):
    writes, cites = ("author", "writes", "paper"), ("paper", "cites", "paper")
    written = ("paper", "written by", "author")
    edges = {writes: EDGES % torch.tensor([[NODES], [50]]), cites: EDGES[:, :300] % 50}
    edges[written] = edges[writes].flip(0)
    for (_, name, _), index in edges.items():
        headrace.import_graph(index, name)
    x = {"author": X, "paper": X[:50] + 1}
    features = FeatureStore({(kind, "x"): rows for kind, rows in x.items()})
    data = features, GraphStore({key: key[1] for key in edges}, cache=cache)
    fan_outs = {writes: [2, 1], cites: [-1, 0], written: [5, 3]}
    (batch,) = NeighborLoader(data, fan_outs, ("paper", [1, 7, 49]), batch_size=3)
    assert batch["paper"].n_id[:3].tolist() == [1, 7, 49]
    for kind, rows in x.items():
        assert torch.equal(batch[kind].x.cpu(), rows[batch[kind].n_id.cpu()])
        assert len(batch[kind].n_id.unique()) == sum(batch[kind].num_sampled_nodes)
    for key, index in edges.items():
        (rows, columns), targets = batch[key].edge_index, batch[key[2]].n_id
        assert pairs([batch[key[0]].n_id[rows], targets[columns]]) <= pairs(index)
        degrees = index[1].bincount(minlength=NODES)[targets.cpu()]
        limits = torch.tensor([NODES if n < 0 else n for n in fan_outs[key]] + [0])
        limits = limits.repeat_interleave(torch.tensor(batch[key[2]].num_sampled_nodes))
        assert torch.equal(columns.bincount(minlength=len(targets)).cpu(), degrees.minimum(limits))
    assert len(NeighborLoader(data, [1], "paper")) == 50
    assert len(LinkNeighborLoader(data, [1], cites)) == 300
    assert len(LinkNeighborLoader(data, [1], (cites, None))) == 300
    assert len(LinkNeighborLoader(data, [1], (cites, [[0], [1]]))) == 1
    links = (writes, edges[writes][:, :4])
    (batch,) = LinkNeighborLoader(data, [2], links, batch_size=4, neg_sampling="binary")
    assert torch.equal(
        batch["paper"].n_id[batch[writes].edge_label_index[1, :4]].cpu(), links[1][1]
    )
    with pytest.raises(ValueError, match="node type None, not one of"):
        NeighborLoader(data, [1])
    with pytest.raises(ValueError, match="node type 'papers', not one of"):
        LinkNeighborLoader(data, [1], (("author", "writes", "papers"), links[1]))
    with pytest.raises(ValueError, match="has targets up to 379, but there are 50 nodes"):
        NeighborSampler((features, GraphStore({writes: written[1]}, cache=cache)), [1])


@pytest.mark.parametrize("kind", ["user", "item"])
@pytest.mark.parametrize("size", [10, 100])
def test_a_type_without_features_gets_no_nodes_that_do_not_exist(cache, kind, size):
    rates, other = ("user", "rates", "item"), "user" if kind == "item" else "item"
    sizes = {kind: size, other: 50}
    edges = torch.stack([torch.arange(100) % sizes[end] for end in rates[::2]])
    headrace.import_graph(edges, "rates.hrg")
    features = FeatureStore({(other, "x"): torch.zeros(50, 1)})

    def nodes(data):
        return next(iter(NeighborLoader(data, [0], kind, batch_size=200)))[kind].n_id

    def negatives(data):
        loader = LinkNeighborLoader(data, [0], rates, neg_sampling="binary", batch_size=200)
        return next(iter(loader))[kind].n_id.sort().values

    for counts in None, {kind: size}:
        with GraphStore({rates: "rates.hrg"}, num_nodes=counts, cache=cache) as graph:
            next(iter(NeighborLoader((features, graph), [2], (kind, [3]))))
            for draw in nodes, negatives:
                if counts or size > 50:
                    assert draw((features, graph)).tolist() == list(range(size))
                else:
                    with pytest.raises(ValueError, match=f"num_nodes={{'{kind}'"):
                        draw((features, graph))


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("told", ["num_nodes", "only users", "features", "size"])
def test_edges_given_the_wrong_way_round_yield_no_node_that_does_not_exist(cache, told, disjoint):
    rates, counts = ("user", "rates", "item"), {"user": 10, "item": 50}
    right = torch.stack([torch.arange(50) % 10, torch.arange(50)])
    rows = {(kind, "x"): torch.zeros(count, 1) for kind, count in counts.items()}
    features = FeatureStore(rows if told == "features" else {})

    def store(edges):
        headrace.import_graph(edges, "rates.hrg")
        given = {"num_nodes": counts, "only users": {"user": 10}}.get(told)
        graph = GraphStore({rates: "rates.hrg"}, num_nodes=given, cache=cache)
        if told == "size":
            graph.put_edge_index(tuple(edges), rates, "coo", size=(10, 50))
        return graph

    def users(graph):
        options = {"batch_size": 10, "disjoint": disjoint}
        (batch,) = NeighborLoader((features, graph), [-1], ("item", range(10)), **options)
        return batch["user"].n_id.tolist()

    with store(right) as graph:
        assert users(graph) == [*range(10)]
    with store(right.flip(0)) as graph:
        with pytest.raises(ValueError, match=r"sources of .*'rates'.* up to 49, but there are 10"):
            users(graph)
        for layout in ("coo", "csr", "csc") if told != "features" else ():
            with pytest.raises(ValueError, match="sources up to 49, but there are 10"):
                graph.get_edge_index(rates, layout)


def test_graphsage_reaches_the_loss_of_training_in_memory(cache):
    """The run in memory takes every neighbour, so with -1 the two must agree step by step."""
    sums = torch.zeros(NODES, 7).index_add_(0, EDGES[1], X[EDGES[0]] - 0.5)
    labels, edges, x = sums[:, :3].argmax(1).to(DEVICE), EDGES.to(DEVICE), (X - 0.5).to(DEVICE)
    features, graph = stores(cache, x=X - 0.5)
    features[None, "y", None] = labels

    def train(fan_outs):
        torch.manual_seed(0)
        model = GraphSAGE(7, 16, 2, 3).to(DEVICE)
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        loader = NeighborLoader((features, graph), fan_outs or [], batch_size=NODES // 2)
        for batch in itertools.chain.from_iterable([loader] * 20):
            seeds = batch.n_id[: batch.batch_size]
            scores = model(batch.x, batch.edge_index) if fan_outs else model(x, edges)[seeds]
            loss = torch.nn.functional.cross_entropy(scores[: len(seeds)], batch.y[: len(seeds)])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return torch.nn.functional.cross_entropy(model(x, edges), labels).item()

    in_memory = train(None)
    assert in_memory < 0.4 * math.log(3)
    assert train([-1, -1]) == pytest.approx(in_memory, rel=0.01)
    assert train([25, 25]) == pytest.approx(in_memory, abs=0.05)


# ---- Stores ----


@pytest.mark.parametrize("layout", ["coo", "csc", "csr"])
def test_a_graph_store_gives_and_takes_every_layout(cache, layout):
    stores(cache)
    graph = GraphStore("g.hrg", num_nodes=NODES, cache=cache)
    ends = graph.get_edge_index(None, layout)
    assert layout == "coo" or len(ends[layout == "csc"]) == NODES + 1
    other = GraphStore(cache=cache)
    other.put_edge_index(ends, None, layout, size=(NODES, NODES))
    assert pairs(other.coo()[:2]) == pairs(graph.coo()[:2]) == pairs(EDGES)
    assert sample(other, [NODES - 1], [2]).node.tolist() == [NODES - 1]
    assert other.remove_edge_index(None, layout) and not other.get_all_edge_attrs()


def test_converting_the_edges_leaves_their_ids_as_they_are(cache):
    _, graph = data = stores(cache, EDGES[:, :500])
    by_target = EDGES[:, EDGES[1, :500].argsort(stable=True)]
    for convert in graph.csr, graph.coo, graph.csc:
        convert(store=True)
        (batch,) = NeighborLoader(data, [-1], SEEDS, batch_size=8, edge_ids=True)
        assert torch.equal(by_target[:, batch.e_id.cpu()], global_edges(batch).cpu())
        assert not graph._graphs[None].was_sorted


def test_a_store_closes_the_files_that_it_replaces_or_removes(cache):
    features, graph = stores(cache)
    own = headrace.open("x.npy", cache=cache)
    tables = []
    for change in (
        lambda: features.put_tensor("x.npy", None, "x", None),
        lambda: features.put_tensor(X, None, "x", None),
        lambda: features.put_tensor("x.npy", None, "x", None),
        lambda: features.remove_tensor(None, "x", None),
    ):
        tables.append(features._features[None, "x"])
        change()
    for _ in range(2):
        tables.append(graph._graphs[None].edges)
        graph.put_edge_index(EDGES, None, "coo")
    assert all(table.closed for table in tables if not torch.is_tensor(table))
    features.put_tensor(own, None, "x", None)
    with pytest.raises(FileNotFoundError):
        features.put_tensor("missing.npy", None, "x", None)
    assert len(next(iter(NeighborLoader((features, graph), [1], [0]))).x) == 2
    features.remove_tensor(None, "x", None)
    assert not own.closed
    own.close()


def test_a_feature_store_reads_and_writes_rows(cache):
    table = headrace.create("t.npy", (5, 2), "float32", cache=cache)
    with FeatureStore({"t": table, "m": numpy.zeros((5, 2), "float32")}) as features:
        for name in "tm":
            features.put_tensor(torch.ones(2, 2), None, name, torch.tensor([1, 3]))
            features.update_tensor(torch.full((2,), 2.0), None, name, 4)
            assert features.get_tensor(None, name, None)[:, 0].tolist() == [0, 1, 0, 1, 2]
            assert features.get_tensor(None, name, slice(3, 5))[:, 1].tolist() == [1, 2]
            assert features.get_tensor_size(None, name) == (5, 2)
        assert features.remove_tensor(None, "m", None)
        with pytest.raises(KeyError, match="put the whole of it first"):
            features.put_tensor(torch.ones(2), None, "m", 4)
        assert [attr.attr_name for attr in features.get_all_tensor_attrs()] == ["t"]
    assert not table.closed
    table.close()


def test_stores_without_a_cache_share_one_and_close_their_files(cache):
    stores(cache)
    with (
        FeatureStore({"x": "x.npy"}, device=DEVICE) as features,
        GraphStore("g.hrg", device=DEVICE) as graph,
    ):
        assert features._cache is graph._cache
        loader = NeighborLoader((features, graph), [2], [0])
    with pytest.raises(ValueError, match="closed"):
        list(loader)


def command(*arguments):
    subprocess.run([PROGRAM, "graph", *arguments, "-q"], check=True)


@pytest.mark.parametrize("ids", [[3, 4, 5, 6], [1, 5, 6, 40]])
@pytest.mark.parametrize("form", ["text", "source", "target", "undirected"])
def test_nodes_are_the_ids_of_any_file_and_edges_keep_their_direction(cache, ids, form):
    edges = torch.tensor(ids)[torch.tensor([[0, 0, 1, 2, 3], [1, 2, 2, 3, 3]])]
    Path("text").write_text("".join(f"{a} {b} 0.1\n" for a, b in edges.T.tolist()))
    if form != "text":
        command(
            "import", "text", "-o", form, f"--by={form}" if form != "undirected" else f"--{form}"
        )
    if form == "undirected":
        edges = torch.cat([edges, edges[:, :4].flip(0)], 1)
    if form in ("text", "source"):
        with pytest.warns(UserWarning, match="--by target"):
            graph = GraphStore(form, cache=cache)
    else:
        graph = GraphStore(form, cache=cache)
    assert graph._graphs[None].was_sorted == (form in ("text", "source"))
    (batch,) = NeighborLoader((FeatureStore(), graph), [-1], batch_size=99)
    assert_is_sample(batch, range(ids[-1] + 1), [-1], edges)
    assert pairs(graph.coo()[:2]) == pairs(edges)


def checksum(data, first=1):
    golden = numpy.uint64(0x9E3779B97F4A7C15)
    words = numpy.frombuffer(data, "<u4")
    mixed = numpy.arange(first, first + len(words), dtype="u8") * golden + words
    mixed = (mixed ^ mixed >> 32) * golden
    return (mixed ^ mixed >> 32).sum().tobytes()


@pytest.mark.filterwarnings("ignore:.*not stored by target")
@pytest.mark.parametrize("undirected", [False, True])
def test_a_file_of_version_1_is_sampled(cache, undirected):
    edges = EDGES[:, EDGES[0] != EDGES[1]][:, :900]
    headrace.import_graph(edges, "g", by="source", undirected=undirected)
    data = bytearray(Path("g").read_bytes())  # With one block, the versions differ only in this.
    data[8] = 1
    data[56:64] = checksum(data[:56])
    Path("g").write_bytes(data)
    graph = GraphStore("g", cache=cache)
    (batch,) = NeighborLoader((FeatureStore(), graph), [3, 3], [0, 1], batch_size=2)
    assert_is_sample(
        batch, [0, 1], [3, 3], torch.cat([edges, edges.flip(0)], 1) if undirected else edges
    )
    assert graph._graphs[None].was_sorted != undirected
    with pytest.raises(ValueError, match="has the id 5000000000"):
        GraphStore(ROOT / "tests/cli/fixtures/small-v1.hrg", cache=cache)


def test_a_graph_without_edges(cache):
    headrace.import_graph(numpy.zeros((2, 0), int), "g", num_nodes=3)
    graph = GraphStore("g", cache=cache)
    out = sample(graph, [2, 0], [5, -1])
    assert (out.node.tolist(), out.row.tolist(), len(graph.coo()[0])) == ([2, 0], [], 0)


def test_damage_and_failed_reads_are_errors(cache):
    headrace.import_graph([[1, 2], [0, 0]], "g")
    whole = Path("g").read_bytes()
    Path("g").write_bytes(whole[:4096] + b"\0" + whole[4097:])
    with pytest.raises(OSError, match="g is damaged: its edges do not match their checksum"):
        GraphStore("g", cache=cache)
    Path("g").write_bytes(whole[:4096] + b"\3" + whole[4097:])
    with GraphStore("g", cache=cache, verify=False) as graph:
        for read in graph.coo, lambda: sample(graph, [0], [-1]):
            with pytest.raises(OSError, match="g is damaged: an edge leads to no vertex"):
                read()
    Path("g").write_bytes(whole)
    with GraphStore("g", cache=cache) as graph:
        os.truncate("g", 4096)
        with pytest.raises(OSError, match=r"g: .* has been truncated"):
            sample(graph, [0], [-1])


def test_bad_arguments_are_refused_by_cause(cache):
    features, graph = data = stores(cache)
    for error, cause, arguments, options in [
        (IndexError, f"seed {NODES} is out of bounds", (data, [2], [NODES]), {}),
        (IndexError, "seed -1 is out of bounds", (data, [2], [-1]), {}),
        (TypeError, "list of ids", (data, [2], [0.5]), {}),
        (ValueError, r"mask of the shape \(9,\)", (data, [2], X[:9, 0] > 0), {}),
        (ValueError, r"mask of the shape \(400, 7\)", (data, [2], X > 0), {}),
        (ValueError, "-1 for all", (data, [-2]), {}),
        (ValueError, "must be a list", (data, {("a", "b", "c"): [1]}), {}),
        (ValueError, "num_workers must be 0", (data, [2]), {"num_workers": 2}),
        (ValueError, "no weight_attr", (data, [2]), {"weight_attr": "w"}),
        (ValueError, "by time", (data, [2], [0]), {"input_time": torch.ones(1)}),
        (ValueError, "but there are 9 nodes", ((FeatureStore({"x": X[:9]}), graph), [2]), {}),
        (ValueError, "'e' has 5000 rows", ((FeatureStore({"x": X, "e": EDGES.T}), graph), [2]), {}),
        (ValueError, "have no types", ((FeatureStore({("a", "x"): X}), graph), [2]), {}),
        (TypeError, "headrace.pyg.GraphStore", (features, [2]), {}),
        (TypeError, "a Data's features", ((torch_geometric.data.Data(x=X), graph), [2]), {}),
    ]:
        with pytest.raises(error, match=cause):
            list(NeighborLoader(*arguments, **options))


# ---- Importing ----


@pytest.mark.host_only
def test_every_form_of_an_array_gives_the_commands_file():
    array = EDGES.numpy()
    numpy.save("e.npy", array)
    command("import", "e.npy", "-o", "expected", f"--vertices={NODES}")
    mapped = numpy.load("e.npy", mmap_mode="r")
    strided = array.repeat(2, 1)[:, ::2]
    forms = [EDGES, EDGES.int().T, array.T.copy(), array.astype(">u2"), strided, array.tolist()]
    for edges in *forms, mapped, Path("e.npy"):
        headrace.import_graph(edges, "g", num_nodes=NODES, sort_memory="4KiB")
        assert Path("g").read_bytes() == Path("expected").read_bytes()
    for error, cause, edges, path, options in [
        (TypeError, "integers, not float", array * 1.0, "g", {}),
        (ValueError, r"not the shape \(3, 3\)", numpy.eye(3, dtype=int), "g", {}),
        (ValueError, "edge 1 has the vertex -4", [[0, 1, 2], [1, -4, 0]], "g", {}),
        (ValueError, "run from 0 to 8", array, "g", {"num_nodes": 9}),
        (ValueError, "give num_nodes", array[:, :0], "g", {}),
        (ValueError, "is the input", mapped, "e.npy", {}),
        (FileNotFoundError, "missing", "missing", "g", {}),
    ]:
        with pytest.raises(error, match=cause):
            headrace.import_graph(edges, path, **options)
    assert Path("g").read_bytes() == Path("expected").read_bytes()
    assert sorted(os.listdir()) == ["e.npy", "expected", "g"]
