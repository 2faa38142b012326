"""Asynchronous breadth-first search and shortest paths, checked against SciPy.

There are no levels and no barriers: whoever improves a vertex's distance spawns a task to expand it.
"""

import argparse
import fileinput
import re
import zlib
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import io, sparse
from scipy.sparse import csgraph

import vkasync as va

_WHOLE, _REAL = r"[+-]?[0-9]+", r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?"


class Graph(NamedTuple):
    """Compressed sparse rows. For breadth-first search every weight is 1."""

    starts: va.Array[int]
    targets: va.Array[int]
    weights: va.Array[va.f32]


@va.task
async def search(graph: Graph, distances: va.Array[va.f32], expansions: va.Array[int], source: int) -> None:
    async def reset(vertex: int) -> None:
        distances[vertex], expansions[vertex] = float("inf"), 0

    async def expand(vertex: int, distance: float) -> None:
        if va.atomic_load(distances, vertex) < distance:
            return  # a better task for this vertex has been spawned since
        va.atomic_add(expansions, vertex, 1)
        for edge in range(graph.starts[vertex], graph.starts[vertex + 1]):
            target, further = graph.targets[edge], distance + graph.weights[edge]
            if further < va.atomic_min(distances, target, further):
                group.spawn(expand(target, further))

    await va.each(reset(vertex) for vertex in range(len(distances)))
    distances[source] = 0
    async with va.TaskGroup() as group:
        group.spawn(expand(source, 0))


def grid(side: int) -> Any:
    """Each vertex is joined to its four neighbours, by seeded weights from 1 to 9."""
    line = sparse.diags([np.ones(side - 1)] * 2, [-1, 1], shape=(side, side))
    matrix = sparse.csr_matrix(sparse.kronsum(line, line))
    matrix.eliminate_zeros()
    matrix.data = np.random.default_rng(0).integers(1, 10, matrix.nnz).astype(np.float64)
    return matrix


def check_numbers(text: str) -> None:
    """SciPy stops silently at a character that it does not expect, so it would read 1,5 as 1. A NUL crashes it."""
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; a packed file's name must end in .gz or .bz2")
    banner = text.partition("\n")[0].lower()
    if "matrixmarket" not in banner:
        return  # SciPy says so
    number, wanted = (_WHOLE, "whole numbers") if "integer" in banner else (_REAL, "like 1.5 or 1.5e3")
    if found := re.search(rf"(?im)^(?!(?:[ \t]*{number}(?!\S))*[ \t]*$|[ \t]*%).*", text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"line {line} has {found[0]!r}; values must be {wanted}")


def lightest_edges(entries: Any) -> Any:
    """Of parallel edges, whose weights SciPy would add up."""
    order = np.lexsort((entries.data, entries.col, entries.row))
    rows, columns = entries.row[order], entries.col[order]
    is_first = (np.diff(rows, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
    return sparse.csr_matrix(
        (entries.data[order][is_first], (rows[is_first], columns[is_first])), entries.shape
    )


def read_graph(path: Path) -> Any:
    with fileinput.hook_compressed(path, "r", encoding="utf-8-sig", errors="replace") as file:
        text = file.read() + "\n"  # SciPy crashes if the last line ends in a space and no newline
    check_numbers(text)
    matrix = sparse.coo_matrix(io.mmread(StringIO(text)))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"a graph's matrix is square, not {matrix.shape}")
    return lightest_edges(matrix)


def as_graph(matrix: Any, *, weighted: bool) -> Graph:
    if weighted and (np.iscomplexobj(matrix.data) or not np.all(matrix.data >= 0)):
        raise ValueError("shortest paths need real weights that are not negative")
    limits = np.finfo(np.float32)
    if weighted and np.any(
        unfit := (matrix.data > limits.max) | ((matrix.data > 0) & (matrix.data < limits.tiny))
    ):
        raise ValueError(
            f"a weight of {matrix.data[unfit][0]:g} does not fit a 32-bit float; "
            f"scale the weights to between {limits.tiny:.1e} and {limits.max:.1e}"
        )
    weights = matrix.data.astype(np.float32) if weighted else np.ones(matrix.nnz, np.float32)
    return Graph(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), weights)


def agrees_with_scipy(graph: Graph, source: int, distances: NDArray[np.float32]) -> bool:
    shape = (len(distances), len(distances))
    matrix = sparse.csr_matrix((np.asarray(graph.weights, np.float64), graph.targets, graph.starts), shape)
    return np.allclose(distances, csgraph.dijkstra(matrix, indices=source), rtol=1e-4, atol=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", type=Path, nargs="?", help="Matrix Market (.mtx, .gz, .bz2); by default a grid"
    )
    parser.add_argument("--side", type=int, default=100, help="of the grid")
    parser.add_argument("--source", type=int, default=0)
    parser.add_argument("--weighted", action="store_true", help="shortest paths, not breadth-first search")
    options = parser.parse_args()
    if options.side < 1:
        parser.error("the grid's side must be at least 1")
    try:
        matrix = read_graph(options.file) if options.file else grid(options.side)
        graph, vertices = as_graph(matrix, weighted=options.weighted), matrix.shape[0]
    except (OSError, EOFError, OverflowError, ValueError, zlib.error) as error:
        parser.error(f"{options.file or 'the grid'}: {error}")
    if not 0 <= options.source < vertices:
        parser.error(f"the source must be one of the {vertices} vertices, counted from 0")
    distances, expansions = np.empty(vertices, np.float32), np.empty(vertices, np.int32)
    va.run(search(graph, distances, expansions, options.source))
    print(
        f"reached {np.isfinite(distances).sum():,} of {vertices:,} vertices in {expansions.sum():,} expansions"
    )
    if not agrees_with_scipy(graph, options.source, distances):
        raise SystemExit("the distances differ from SciPy's")
    print("the distances agree with SciPy's")


if __name__ == "__main__":
    main()
