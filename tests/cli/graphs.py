"""The graph algorithms in plain Python, and ways to compare the program with them."""

import collections
import heapq
import math
from pathlib import Path

import pytest

ALGORITHMS = ["bfs", "cc", "pagerank", "sssp", "spmv"]
ITERATIONS = 3


def adjacency(edges, vertices=(), undirected=False):
    """From each vertex, ascending, to its (target, weight) pairs."""
    graph = {vertex: [] for vertex in vertices}
    for tail, head, *rest in edges:
        weight = rest[0] if rest else 1
        graph.setdefault(tail, []).append((head, weight))
        graph.setdefault(head, []).extend([(tail, weight)] if undirected and tail != head else [])
    return dict(sorted(graph.items()))


def distances(graph, source, weighted):
    found = {}
    waiting = [(0, source)]
    while waiting:
        distance, vertex = heapq.heappop(waiting)
        if vertex not in found:
            found[vertex] = distance
            for head, weight in graph[vertex]:
                if head not in found:
                    heapq.heappush(waiting, (distance + (weight if weighted else 1), head))
    return {vertex: found.get(vertex, math.inf) for vertex in graph}


def components(graph):
    both = adjacency([(tail, head) for tail in graph for head, _ in graph[tail]], graph, True)
    names = {}
    for smallest in both:
        waiting = [smallest]
        while waiting:
            if (vertex := waiting.pop()) not in names:
                names[vertex] = smallest
                waiting += [head for head, _ in both[vertex]]
    return names


def pagerank(graph, iterations=ITERATIONS, damping=0.85):
    ranks = dict.fromkeys(graph, 1 / len(graph))
    for _ in range(iterations):
        spread = sum(ranks[vertex] for vertex in graph if not graph[vertex]) / len(graph)
        sent = collections.Counter()
        for tail, edges in graph.items():
            for head, _ in edges:
                sent[head] += ranks[tail] / len(edges)
        ranks = {v: (1 - damping) / len(graph) + damping * (sent[v] + spread) for v in graph}
    return ranks


def product(graph, x=None):
    return {v: sum(w * (x[head] if x else 1) for head, w in graph[v]) for v in graph}


def solve(algorithm, graph, source):
    if algorithm in ("bfs", "sssp"):
        return distances(graph, source, algorithm == "sssp")
    return {"cc": components, "pagerank": pagerank, "spmv": product}[algorithm](graph)


def read_results(path):
    """Whole numbers stay whole, as ids need all their 64 bits."""
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    return {int(vertex): int(value) if value.isdigit() else float(value) for vertex, value in rows}


def compute(headrace, algorithm, file, source=None, *options):
    own = {"bfs": ["--source", source], "sssp": ["--source", source]}
    own["pagerank"] = ["--iterations", ITERATIONS]
    flags = [*own.get(algorithm, []), "--cache", "64KiB", "-o", "out", *options]
    headrace.run("graph", algorithm, file, *flags)
    results = read_results("out")
    assert list(results) == sorted(results)
    return results


def assert_same(algorithm, results, expected):
    exact = algorithm in ("bfs", "cc", "sssp")
    assert results == (expected if exact else pytest.approx(expected, rel=1e-11, abs=1e-14))


def assert_solves(headrace, algorithm, file, graph, source, *options):
    results = compute(headrace, algorithm, file, source, *options)
    assert_same(algorithm, results, solve(algorithm, graph, source))
    return results
