"""`headrace matvec` and `headrace kmeans` against NumPy, on generated data."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

host_only = pytest.mark.host_only
FORMS = pytest.mark.parametrize("form", [[], ["--sync"]], ids=["async", "sync"])
MANUAL = Path(__file__).resolve().parents[2] / "docs" / "workloads.md"


def run(headrace, *arguments):
    result = headrace.run(*arguments, "-o", "-")
    return np.load(io.BytesIO(result.stdout)), result.stderr


def blobs(rows, columns, count, offset=0.0):
    random = np.random.default_rng(rows)
    centres = random.normal(size=(count, columns)) * 30 + offset
    members = np.sort(random.integers(count, size=rows))
    return centres[members] + random.normal(size=(rows, columns)), members


def lloyd(points, centres, iterations):
    points, centres = points.astype("f8"), centres.astype("f8")
    for iteration in range(iterations + 1):
        distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for cluster in np.unique(labels) if iteration < iterations else []:
            centres[cluster] = points[labels == cluster].mean(axis=0)
    return centres, labels, distances.min(axis=1).sum()


@FORMS
@pytest.mark.parametrize(
    ("shape", "chunk"),
    [((5003, 129), "300KiB"), ((7, 70001), "1"), ((1000,), "40"), ((9, 4, 5), "1GiB")],
)
def test_matvec(headrace, form, shape, chunk):
    random = np.random.default_rng(1)
    matrix = random.normal(size=shape).astype("f4")
    rows = matrix.reshape(len(matrix), -1).astype("f8")
    vector = random.normal(size=rows.shape[1]).astype("f4")
    np.save("a.npy", matrix)
    np.save("x.npy", vector)
    result, _ = run(headrace, "matvec", "a.npy", "--vector", "x.npy", "--chunk", chunk, *form)
    assert result.dtype == "f4"
    np.testing.assert_allclose(result, rows @ vector, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    "kind", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f8", ">f4", ">i2", ">f8"]
)
def test_matvec_of_every_type(headrace, kind):
    matrix = np.random.default_rng(2).integers(-300, 300, size=(50, 7)).astype(kind)
    np.save("a.npy", matrix)
    result, _ = run(headrace, "matvec", "a.npy")
    assert result.dtype == np.result_type(matrix.dtype, "f4")
    np.testing.assert_allclose(result, matrix.astype("f8").sum(axis=1), rtol=1e-12)


def test_other_formats(headrace):
    matrix = np.arange(-60, 60, dtype="f4").reshape(30, 4)
    Path("a.bin").write_bytes(b"odd" + (matrix.view("u4") >> 16).astype("u2").tobytes())
    layout = ["--dtype", "bfloat16", "--shape", "-1,4", "--offset", "3", "--resident"]
    assert (run(headrace, "matvec", "a.bin", *layout)[0] == matrix.sum(axis=1)).all()
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({"other": matrix * 2, "wanted": matrix}, "a.safetensors")
    centres, _ = run(headrace, "kmeans", "a.safetensors", "--tensor", "wanted", "-k", "1")
    assert (centres == matrix.mean(axis=0)).all()


def test_no_rows(headrace):
    np.save("a.npy", np.zeros((0, 3), "f4"))
    assert run(headrace, "matvec", "a.npy")[0].shape == (0,)
    assert "0 rows, too few" in headrace.fails("kmeans", "a.npy", "-k", "1", "-o", "out")


@FORMS
@pytest.mark.parametrize(
    ("kind", "columns", "count", "offset"), [("f4", 37, 5, 0), ("f4", 3, 9, 1e4), ("i2", 8, 131, 0)]
)
def test_kmeans(headrace, form, kind, columns, count, offset):
    points, members = blobs(3001, columns, count, offset)
    points = points.astype(kind)
    start = points[np.unique(members, return_index=True)[1]].astype("f4")
    start = np.vstack([start, start[:1] + 1e6])  # It gets no rows.
    np.save("a.npy", points)
    np.save("start.npy", start)
    command = ["kmeans", "a.npy", "--init", "start.npy", "--chunk", "5KiB", *form]
    centres, labels, inertia = lloyd(points, start, 2)
    found, summary = run(headrace, *command)
    np.testing.assert_allclose(found, centres, rtol=1e-6)
    assert float(re.search(r"inertia (\S+),", summary)[1]) == pytest.approx(inertia, rel=1e-5)
    assert "settled after 2 iterations" in summary
    assert (run(headrace, *command, "--labels")[0] == labels).all()


@pytest.mark.parametrize("iterations", [0, 1, 4])
def test_kmeans_stops_at_the_limit(headrace, iterations):
    points = np.random.default_rng(3).normal(size=(500, 2)).astype("f4")
    np.save("a.npy", points)
    np.save("start.npy", points[:6])
    found, summary = run(
        headrace, "kmeans", "a.npy", "--init", "start.npy", "--iterations", iterations
    )
    centres, _, inertia = lloyd(points, points[:6], iterations)
    np.testing.assert_allclose(found, centres, atol=1e-6)
    assert float(re.search(r"inertia (\S+),", summary)[1]) == pytest.approx(inertia, rel=1e-5)


def test_seeding_finds_the_clusters_of_a_sorted_file(headrace):
    points, members = blobs(9000, 16, 6)
    np.save("a.npy", points.astype("f4"))
    runs = [
        run(headrace, "kmeans", "a.npy", "-k", 6, "--labels", "--seed", n)[0] for n in (0, 0, 1)
    ]
    assert len(set(zip(runs[0], members, strict=True))) == len(set(runs[0])) == 6
    assert (runs[0] == runs[1]).all() and (runs[0] != runs[2]).any()


def test_more_clusters_than_distinct_rows(headrace):
    np.save("a.npy", np.ones((5, 2), "f4"))
    assert (run(headrace, "kmeans", "a.npy", "-k", 3)[0] == 1).all()


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_kmeans_names_a_row_that_is_not_finite(headrace, value):
    points = np.ones((300, 4), "f4")
    points[[217, 290], 2] = value
    np.save("a.npy", points)
    np.save("start.npy", points[:2])
    starts = [["--init", "start.npy"]] + [["-k", "2"]] * (not np.isfinite(value))
    for start in starts:
        assert "row 217" in headrace.fails(
            "kmeans", "a.npy", *start, "--chunk", "1KiB", "-o", "out"
        )


@host_only
@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        ("matvec a.npy --vector a.npy -o out", "needs a vector of 4", 1),
        ("matvec a.npy --vector x.npy -o x.npy", "is the input", 1),
        ("matvec a.npy -o a.npy", "is the input", 1),
        ("matvec complex.npy -o out", "complex64", 1),
        ("matvec text.npy -o out", "not plain numbers", 1),
        ("matvec fortran.npy -o out", "Fortran", 1),
        ("matvec a.npy -o out.safetensors", ".npy", 2),
        ("kmeans a.npy -o out", "--clusters N or --init", 2),
        ("kmeans a.npy -k 7 -o out", "too few for 7", 1),
        ("kmeans a.npy --init x.npy -o out", "have 1 columns", 1),
        ("kmeans a.npy --init a.npy -k 2 -o out", "has 6 centres", 1),
        ("kmeans a.npy --init nan.npy -o out", "centre 0 is not finite", 1),
    ],
)
def test_refusals(headrace, arguments, cause, status):
    matrix = np.ones((6, 4), "f4")
    arrays = {"a": matrix, "x": matrix[0], "complex": matrix.astype("c8"), "nan": matrix * np.nan}
    for name, array in {**arrays, "text": matrix.astype("U3"), "fortran": matrix.T}.items():
        np.save(name, array)
    assert cause in headrace.fails(*arguments.split(), status=status)


@host_only
def test_memory_does_not_grow_with_the_file(headrace):
    peaks = []
    for rows in (1 << 10, 1 << 13):
        np.save("a.npy", np.ones((rows, 1024), "f4"))
        peaks.append(headrace.peak_kib("matvec", "a.npy", "--chunk", "128KiB", "-o", "out"))
    assert peaks[1] - peaks[0] < 18 << 10  # the staging buffers, of a file 28 MiB larger


@host_only
@pytest.mark.parametrize("command", ["dlrm", "kmeans", "matvec"])
def test_the_manual_has_every_option(headrace, command):
    options = set(re.findall(r"--[a-z-]+", headrace.run(command, "-h").stdout.decode()))
    assert "--sync" in options
    assert [option for option in options if option not in MANUAL.read_text()] == []


@pytest.mark.parametrize("scale", [1e-20, 1e-25, 1e-40])
def test_kmeans_tells_tiny_distances_apart(headrace, scale: float) -> None:
    np.save("points.npy", (np.array([[1, 0], [9, 9], [0, 1], [8, 9], [5, 6]]) * scale).astype("f4"))
    np.save("centres.npy", (np.array([[0, 0], [9, 9]]) * scale).astype("f4"))
    words = ("points.npy", "--init", "centres.npy", "--iterations", "0", "--labels")
    headrace.run("kmeans", *words, "-o", "labels.npy")
    assert np.load("labels.npy").tolist() == [0, 1, 0, 1, 1]
