"""What an edge list says of itself: its declarations, the names of its columns, and its titles."""

import math
from pathlib import Path

import pytest
from graphs import adjacency, assert_solves, compute

pytestmark = pytest.mark.host_only
EDGES = [(1, 2, 7), (3, 2, 0.5)]
PLAIN = [edge[:2] for edge in EDGES]
SNAP = "graph (each unordered pair of nodes is saved once): g.txt"


def assert_reads(headrace, text, graph, *options):
    """Between them, the three show every vertex, edge, direction and weight."""
    Path("g").write_bytes(text.encode())
    for algorithm in "sssp", "spmv", "pagerank":
        assert_solves(headrace, algorithm, "g", graph, min(graph), *options)


def refusal(headrace, text, *options):
    Path("g").write_bytes(text.encode())
    return headrace.fails("graph", "spmv", "g", "-o", "out", *options)


# ---- Direction ----

UNDIRECTED = {
    "KONECT": "% sym unweighted\n1 2\n3 2\n",
    "KONECT with counts and times": "%sym\tpositive\r\n% 2 3 3\r\n1 2 1 99\r\n3 2 1 98.5\r\n",
    "KONECT from a spreadsheet": '\ufeff"% sym unweighted",\n%,2,3,3\n1,2\n3,2\n',
    "SNAP": f"# Undirected {SNAP}\n# Nodes: 3 Edges: 2\n# NodeId\tNodeId\n1\t2\n3\t2\n",
    "SNAP with both directions": "# Undirected graph\n# Nodes: 3 Edges: 2\n1 2\n2 1\n2 3\n3 2\n",
    "a setting": "# name: g\n# directed: false\n1 2\n3 2\n",
    "a title": "Undirected road network,\n,\nfrom,to\n1,2\n3,2\n",
    "Gephi": "Source,Target,Type,Id,Label\n1,2,Undirected,0,\n3,2,undirected,1,\n",
    "Gephi in a comment": "# Source;Target;Type\n1;2;Undirected\n3;2;Undirected\n",
    "a direction": "fromNode\ttoNode\tdirection\n1\t2\tundirected\n3\t2\tundirected\n",
    "no header": "1,2,1,Undirected\n3,2,1,Undirected\n",
    "a remark, and both directions": "# a symmetric list\n1 2\n3 2\n2 1\n2 3\n",
    "a flag": "u,v,directed\n1,2,FALSE\n3,2,FALSE\n",
}


@pytest.mark.parametrize("form", UNDIRECTED)
def test_a_file_that_says_it_is_undirected(headrace, form):
    graph = adjacency(PLAIN, undirected=True)
    assert_reads(headrace, UNDIRECTED[form], graph)
    assert_solves(headrace, "spmv", "g", graph, None, "--undirected")
    headrace.run("graph", "import", "g", "-o", "g.hrg")
    assert_solves(headrace, "spmv", "g.hrg", graph, None, "--undirected")


@pytest.mark.parametrize(
    "text",
    [
        "% asym unweighted\n% 2 3 3\n1 2\n3 2\n",
        f"# Directed {SNAP}\n# Mail (undirected edges)\n# FromNodeId\tToNodeId\n1\t2\n3\t2\n",
        "# undirected = no\n1 2\n3 2\n",
        "Source,Target,Type\n1,2,Directed\n3,2,\n",
        "Source,Target,Type\n1,2,road\n3,2,rail\n",
    ],
)
def test_a_file_that_says_it_is_directed(headrace, text):
    assert_reads(headrace, text, adjacency(PLAIN))


def test_each_of_gephis_rows_has_its_own_direction(headrace):
    text = "Source,Target,Type,Weight\n1,2,Directed,7\n3,2,Undirected,0.5\n3,3,Undirected,2\n"
    assert_reads(headrace, text, adjacency([*EDGES, (2, 3, 0.5), (3, 3, 2)]))
    assert_reads(headrace, text, adjacency([*EDGES, (3, 3, 2)], undirected=True), "--undirected")


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("g:1: this may say that the graph is undirected", "# An undirected graph\n1 2\n3 2\n"),
        ("g:2: the type 'Mixed' leaves", "Source,Target,Type\n1,2,Mixed\n3,2,Mixed\n"),
        ("g:3: the type 'Directed'", "# Undirected\nfrom,to,type\n1,2,Directed\n3,2,Directed\n"),
    ],
)
def test_an_unclear_direction_needs_the_option(headrace, cause, text):
    message = refusal(headrace, text)
    assert cause in message and "--undirected" in message
    assert_reads(headrace, text, adjacency(PLAIN, undirected=True), "--undirected")
    assert compute(headrace, "cc", "g") == {1: 1, 2: 1, 3: 1}
    assert b"4, counting both" in headrace.run("graph", "check", "g", "--undirected").stdout


def test_the_summary_says_how_the_file_was_read(headrace):
    Path("g").write_text("# Undirected graph\n# weight src dst\n7 1 2\n")
    summary = headrace.run("graph", "import", "g", "-o", "out").stderr
    assert (
        "input:  line 2 is a header; edges go from 'src' to 'dst', and weigh 'weight'; "
        "line 1 says that edges go both ways\n"
    ) in summary


# ---- KONECT's and SNAP's other declarations ----


@pytest.mark.parametrize(
    "kind",
    ["posweighted", "multiposweighted", "signed", "multisigned", "weighted", "multiweighted"],
)
def test_konects_weights(headrace, kind):
    assert_reads(headrace, f"% asym {kind}\n1 2 7 99\n3 2 .5 98\n", adjacency(EDGES))


@pytest.mark.parametrize("kind", ["positive", "unweighted"])
def test_konects_third_column_may_count_edges(headrace, kind):
    text = f"% sym {kind}\n% 3 3 3\n1 2 3\n2 1 1\n3 2 1\n"
    graph = adjacency([(1, 2)] * 4 + [(3, 2)], undirected=True)
    assert_reads(headrace, text, graph)
    assert_solves(headrace, "spmv", "g", graph, None, "--unweighted")
    weighted = adjacency([(1, 2, 3), (2, 1, 1), (3, 2, 1)], undirected=True)
    assert_reads(headrace, text, weighted, "--columns", "source,target,weight")


def test_two_of_konects_edges_are_not_one_edge_both_ways(headrace):
    assert_reads(headrace, "% sym positive\n1 2\n2 1\n", adjacency([(1, 2)] * 2, undirected=True))


@pytest.mark.parametrize(
    ("text", "edges", "vertices"),
    [
        ("% asym unweighted\n% 1 4 4\n2 3\n", [(2, 3)], range(1, 5)),
        ("# Nodes: 4 Edges: 1\n0 2\n", [(0, 2)], range(4)),
        ("# Nodes: 4 Edges: 1\n2 4\n", [(2, 4)], range(1, 5)),
        ("# Nodes: 2 Edges: 1\n20 40\n", [(20, 40)], []),
    ],
)
def test_declared_vertices_without_edges_count(headrace, text, edges, vertices):
    assert_reads(headrace, text, adjacency(edges, vertices))


@pytest.mark.parametrize(
    ("counts", "advice", "vertices"), [("% 2 2 3\n", "2", range(1, 6)), ("", "LARGEST-SOURCE", [])]
)
def test_the_two_sides_of_a_bipartite_graph_stay_apart(headrace, counts, advice, vertices):
    text = f"% bip unweighted\n{counts}1 1\n2 2\n"
    assert f"are two vertices; give --target-offset {advice} " in refusal(headrace, text)
    assert "bipartite" in headrace.fails("graph", "cc", "g", "-o", "out")
    assert "--target-offset" in refusal(headrace, text, "--target-offset", 1)
    graph = adjacency([(1, 3), (2, 4)], vertices, undirected=True)
    assert_reads(headrace, text, graph, "--target-offset", 2)


FALSE_TO_ITSELF = {
    "g:1: KONECT's 'dynamic' says that rows add and remove": "% sym dynamic\n1 2 +1 5\n1 2 -1 6\n",
    "g:1: 'heavy' is not one of KONECT's kinds": "% sym heavy\n1 2\n",
    "g:2: line 1 declares that the third column counts edges": "% sym positive\n1 2 0.5\n",
    "but '1700000000' is no count": "% sym positive\n1 2 1700000000\n",
    "g:2: the weight is missing": "% sym posweighted\n1 2\n",
    "g:3: the file is truncated: it ends after 1 edges, but line 2": "% sym\n% 2 3 3\n1 2\n",
    "it ends after 1 edges, but line 1 declares 2": "# Nodes: 3 Edges: 2\n1 2\n",
    "the file has 2 edges, but line 1 declares 1": "# Nodes: 2 Edges: 1\n1 2\n2 1\n",
    "g:3: the vertex 4 is out of bounds: line 2 declares ids from 1 to 3": "% sym\n% 1 3 3\n1 4\n",
    "g:3: the vertex 0 is out of bounds": "% sym\n% 1 3 3\n0 1\n",
    "g:1: 2 vertices are declared, but the edges name 3": "# Nodes: 2 Edges: 2\n1 2\n2 3\n",
    "do not show the ids of the rest": "# Nodes: 3 Edges: 1\n10 20\n",
    "g:1: the graph has more than 4294967294 vertices": "# Nodes: 4294967295 Edges: 1\n0 1\n",
    "g:2: this line and line 1 disagree": "% asym unweighted\n# Undirected graph\n1 2\n",
}


@pytest.mark.parametrize("cause", FALSE_TO_ITSELF)
def test_a_declaration_that_cannot_be_honoured(headrace, cause):
    assert cause in refusal(headrace, FALSE_TO_ITSELF[cause])


# ---- Names of columns ----

WEIGHTED = {
    "savetxt": "# source,target,timestamp,weight\n1,2,99,7\n3,2,98,0.5\n",
    "savetxt, reordered": "# weight target source\n7.0e+00 2.0e+00 1.0e+00\n5.0e-01 2 3\n",
    "among other comments": "% by hand\n%% dst, w, src\n% made on this date\n2,7,1\n2,0.5,3\n",
    "a decimal comma first": "# weight;source;target\n7,0;1;2\n0,5;3;2\n",
    "after a label": "# Columns: <weight> <from> <to>\n7 1 2\n0.5 3 2\n",
    "an arrow": "# source -> target\n1 2 7\n3 2 0.5\n",
    "a conjunction": "# source and target\n1 2 7\n3 2 0.5\n",
    "a sentence": "# each line has a source, a target and more\n1 2 7\n3 2 0.5\n",
    "a description": "# weighted edge list\n# roads from A to B\n1 2 7\n3 2 0.5\n",
    "fewer names": "# FromNodeId\tToNodeId\n1\t2\t7\n3\t2\t0.5\n",
    "SNAP": "# SrcNodeId\tDstNodeId\tEdgeW\n1\t2\t7\n3\t2\t0.5\n",
    "a pair": "node1,node2,day,cost\n1,2,5,7\n3,2,6,0.5\n",
    "Sedgewick": "v w cost\n1 2 7\n3 2 0.5\n",
    "unknown names beside words": "city,town,road,km,weight\n1,2,a,0.5,7\n3,2,b,1,0.5\n",
    "OSMnx": "1 2 {'osmid': [4, 5], 'name': \"a, b'}\", 'length': 7}\n"
    "3 2 {'length': np.float64(0.5), 'lanes': 2}\n",
    "JSON": '1 2 {"length": 1, "weight": 7}\n3 2 {"weight":0.5}\n',
    "a nested weight": "1 2 {'a': {'weight': 1}, 'weight': 7}\n3 2 {'weight': 0.5}\n",
    "attributes after commas": "1,2,{'weight': 7}\n3,2,{'a': 1, 'weight': 0.5}\n",
    "attributes under a header": "source target\n1 2 {'weight': 7}\n3 2 {'weight': 0.5}\n",
}


@pytest.mark.parametrize("form", WEIGHTED)
def test_names_show_the_vertices_and_the_weights(headrace, form):
    assert_reads(headrace, WEIGHTED[form], adjacency(EDGES))


@pytest.mark.parametrize(
    "text",
    [
        "# src dst timestamp\n1 2 99\n3 2 98\n",
        "# user item time\n1 2 99\n3 2 98\n",
        "# target source\n2 1\n2 3\n",
        "1 2 {'time': 99, 'name': 'a'}\n3 2 {}\n",
    ],
)
def test_names_show_that_there_are_no_weights(headrace, text):
    assert_reads(headrace, text, adjacency(PLAIN))


# The cause, the file, and the columns that settle it.
UNCLEAR_COLUMNS = [
    ("g:1: the header does not show", "head,relation,tail\n1,0,2\n3,1,2\n", "source,_,target"),
    ("g:1: the header does not show", "# head relation tail\n1 0 2\n3 1 2\n", "source,_,target"),
    ("g:2: column 3 may or may not hold vertices", "h,r,t\n1,0,2\n3,1,2\n", "source,_,target"),
    ("g:2: column 3 may or may not", "# day,cites,paper\n9,2,1\n8,2,3\n", "_,target,source"),
    ("g:2: column 3 may or may not", "# t i j\n9 1 2\n8 3 2\n", "_,source,target"),
    ("g:2: column 3 may or may not", "V1,V2,V3\n9,1,2\n8,3,2\n", "_,source,target"),
    ("g:2: column 1 may or may not", "u,v,from,to\n1,2,8,9\n3,2,8,9\n", "source,target"),
    ("g:2: column 1 may or may not", "by,for,start,end\n1,2,8,9\n3,2,8,9\n", "source,target"),
    ("both 'source' and 'start'", "source,target,start,end\n1,2,8,9\n3,2,8,9\n", "source,target"),
    ("g:1: this has 4 names for 2", "# first target then source\n2 1\n2 3\n", "target,source"),
    ("g:2: the '#' line above", "#,source,target\n0,1,2\n1,3,2\n", "_,source,target"),
    ("a row of sources above a row of targets", "1 2 5 6\n3 2 5 6\n", "source,target"),
    ("a matrix, lists of neighbours", "1 2 5 6 7\n3 2 5 6 7\n", "source,target"),
]


@pytest.mark.parametrize(("cause", "text", "columns"), UNCLEAR_COLUMNS)
def test_unclear_columns_are_refused_until_they_are_named(headrace, cause, text, columns):
    Path("g").write_text(text)
    message = headrace.fails("graph", "cc", "g", "-o", "out")
    assert cause in message and "--columns" in message
    assert_reads(headrace, text, adjacency(PLAIN), "--columns", columns)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,0\n1,0,1\n0,1,0\n",
        "0 5 2\n5 0 3\n2 3 0\n",
        "1.0e+00 1.0e+00 0.0e+00\n1 1 1\n0 1 1\n",
        "1 2 0 0\n2 1 3 0\n0 3 1 4\n0 0 4 1\n",
        "1 0 1\n0 1 1\n1 1 0\n0 0 1\n1 0 0\n1 1 1\n",
        "a,b,c\n0,1,0\n1,0,1\n0,1,0\n",
        "0,1,2,3,4\n" + "0,1,0,0,1\n" * 5,
        "# source target\n0 1 2 3 4\n1 2 3 4 0\n",
        "0 1 2 3 4\n1 2 3 4 0\n0.5 1 1 1 1\n",
        " ".join(["1"] * 2000) + "\n",
    ],
    ids=lambda text: text[:40],
)
def test_other_tables_are_not_taken_for_edges(headrace, text):
    message = headrace.fails("graph", "cc", "-", "-o", "out", input=text.encode())
    assert "write one edge on each line" in message or "may or may not hold vertices" in message


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("g:1: the attribute 'km' may or may not", "1 2 {'km': 7}\n3 2 {'km': 0.5}\n"),
        ("may or may not be the weight", "1 2 {'cost': 1, 'w': 2, 'km': 7}\n3 2 {'km': 0.5}\n"),
        (
            "g:2: this edge's weight has another",
            "1 2 {'w': 1, 'km': 7}\n3 2 {'cost': 1, 'km': .5}\n",
        ),
        ("g:1: both the third column and", "1 2 0 {'w': 1, 'km': 7}\n3 2 0 {'km': 0.5}\n"),
        ("g:2: column 3 may or may not hold weights", "# from to km\n1 2 7\n3 2 0.5\n"),
    ],
)
def test_an_unclear_weight_is_refused_until_it_is_named(headrace, cause, text):
    message = refusal(headrace, text)
    assert cause in message and "--weight NAME" in message
    assert_reads(headrace, text, adjacency(EDGES), "--weight", "km")
    assert "no column or attribute is named 'miles'" in refusal(headrace, text, "--weight", "miles")


def test_attributes_in_a_cell_are_not_passed_over(headrace):
    assert "column 3 may or may not" in refusal(headrace, "from,to,data\n1,2,\"{'weight': 7}\"\n")


@pytest.mark.parametrize("columns", ["source", "source,target,source", "source,target,wieght", ","])
def test_a_bad_list_of_columns_is_a_usage_error(headrace, columns):
    message = headrace.fails("graph", "check", "g", "--columns", columns, status=2)
    assert f"--columns: '{columns}' must list" in message


def test_named_columns_must_be_there(headrace):
    assert "g:1: the vertex is missing" in refusal(
        headrace, "1 2\n", "--columns", "_,source,target"
    )
    options = ["--columns", "source,target,weight"]
    assert "g:1: the weight is missing" in refusal(headrace, "1 2\n", *options)


@pytest.mark.parametrize("option", ["--columns=target,source", "--weight=km", "--target-offset=1"])
def test_only_an_edge_list_takes_its_options(headrace, option):
    text = "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n"
    assert "g is not an edge list" in refusal(headrace, text, option)
    headrace.run("graph", "import", "g", "-o", "g.hrg")
    assert "g.hrg is not an edge list" in headrace.fails("graph", "check", "g.hrg", option)


# ---- Titles, and numbers as R writes them ----

TITLED = {
    "a spreadsheet": "Roads of the valley,,\n,,\nfrom,to,weight\n1,2,7\n3,2,0.5\n",
    "numbers in it": "2024 survey\r\nSaved,2024-01-05,12:00\r\nw;to;from\r\n7;2;1\r\n.5;2;3\r\n",
    "quotes in it": '"Roads" from A to B\n# note\nu v w\n1 2 7\n3 2 0.5\n',
    "over unknown names": "Roads,,\nas of 2024,,\ncity,town,cost\n1,2,7\n3,2,0.5\n",
    "with no header": "Roads of the valley, \n\n1,2,7\n3,2,0.5\n",
    "between blanks": "Roads of the valley in 2024\n1 2 7\n3 2 0.5\n",
}


@pytest.mark.parametrize("form", TITLED)
def test_titles_are_passed_over(headrace, form):
    assert_reads(headrace, TITLED[form], adjacency(EDGES))
    piped = headrace.run("graph", "spmv", "-", "-o", "-", input=TITLED[form].encode())
    assert piped.stdout == b"1 7\n2 0\n3 0.5\n"


NO_TITLES = {
    "g:1: the vertex 'l' is not": "l 2\n3 2\n",
    "g:2: the vertex 'cy' is not": "al bo\ncy di\n3 2\n",
    "g:1: expected two vertices": "3\n1 2\n3 2\n",
    "g:2: the vertex 'from' is not": "1,2,1,a\nfrom,to,w,kind\n3,2,1,b\n",
    "g:2: expected 2 fields as on line 1, but found 3": '"V1" "V2"\n"1" 1 2\n',
    "g:1: the vertex '*Vertices' is not": "*Vertices 3\n*Edges\n1 2\n",
    "g:1: expected a banner": '"%%MatrixMarket matrix coordinate real general"\n2 2 1\n1 2 1\n',
    "g:2: the header does not show": "# weight,source,target\n-,-,-\n7,1,2\n",
    "g:5: the vertex 'x' is not": "Roads,\n\nfrom,to\n1,2\nx,3\n",
}


@pytest.mark.parametrize("cause", NO_TITLES)
def test_what_may_be_data_is_no_title(headrace, cause):
    assert cause in refusal(headrace, NO_TITLES[cause])


def test_vertices_as_r_writes_them(headrace):
    Path("g").write_text('"","from","to"\n"1",99999,1e+05\n"2",1e+05,1.2e+07\n"3",5,99999\n')
    levels = compute(headrace, "bfs", "g", 99999)
    assert levels == {5: math.inf, 99999: 0, 100_000: 1, 12_000_000: 2}


@pytest.mark.parametrize(
    "text", ["Loads in 2024,\n,\nnode,load\n1,3\n2,1\n3,2\n", "# value vertex\n3 1\n1 2\n2 3\n"]
)
def test_a_vector_with_a_title_or_its_value_first(headrace, text):
    Path("g").write_text("1 1\n2 2\n3 3\n")
    Path("x").write_text(text)
    assert compute(headrace, "spmv", "g", None, "--vector", "x") == {1: 3, 2: 1, 3: 2}
