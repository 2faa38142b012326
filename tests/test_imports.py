"""`lint-imports` checks the order of the folders. This finds circles between single modules, also across folders."""

import graphlib
import subprocess
import sys

import pytest


def test_no_module_imports_itself_by_any_route():
    graph = pytest.importorskip("grimp").build_graph("vkasync", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # it raises on a circle, and names it
    assert order.index("vkasync.ir.nodes") < order.index("vkasync.link.program")


def test_importing_the_package_leaves_slow_libraries_alone():
    script = "import sys, vkasync; print(*{'ml_dtypes', 'pyarrow', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
