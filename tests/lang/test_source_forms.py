"""Tasks compile however their source is written down, and say so when there is none."""

import importlib.util
import sys
import textwrap
import zipfile
import zipimport

import pytest

import vkasync as va
from vkasync.executor.compile import link_for, portable_options

PLAIN = '''\
import vkasync as va

def größe(数):
    """A docstring
whose second line is not indented."""
    return 数 * 2

@va.task
async def tâche(é: int) -> int:
    await va.yield_now()
    return größe(é) + \\
1

@va.task
async def refusée(é: int) -> int:
    return é + nom
'''
FUTURE = "from __future__ import annotations\n"
NESTED = f"def make():\n  if True:\n{textwrap.indent(PLAIN, '    ')}    return locals()\nglobals().update(make())\n"
IN_A_CLASS = PLAIN.replace("@va.task", "class Tasks:\n  @staticmethod\n  @va.task", 1).replace(
    "async def t", "  async def t"
)
FORMS = {
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "CRLF": PLAIN.replace("\n", "\r\n").encode(),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "BOM": PLAIN.encode("utf-8-sig"),
    "Latin-1": ("# coding: latin-1\n" + PLAIN.replace("数", "ñ")).encode("latin-1"),
    "form feed": PLAIN.replace("\n\n@", "\n\f\n# \u2028 \x1c\n@").encode(),
    "no last newline": PLAIN.rstrip().encode(),
    "future annotations": (FUTURE + PLAIN).encode(),
    "nested": NESTED.encode(),
    "nested with future annotations": (FUTURE + NESTED).encode(),
    "in a class": (IN_A_CLASS + "tâche = Tasks.tâche\n").encode(),
}


def states_of(call):
    """Stops before the scheduler, which is most of the time."""
    return link_for(call, portable_options(4)).states


def check(names):
    assert [state.saved for state in states_of(names["tâche"](1))] == [(), ("é",)]
    with pytest.raises(va.CompileError) as caught:
        states_of(names["refusée"](1))
    assert "\n    return é + nom\n               ^^^\n" in str(caught.value)


@pytest.mark.parametrize("form", FORMS)
def test_files(form, tmp_path):
    (file := tmp_path / "modulé.py").write_bytes(FORMS[form])
    names = {}
    exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), names)
    check(names)


def test_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "tasks.zip", "w") as archive:
        archive.writestr("zipped.py", PLAIN)
    importer = zipimport.zipimporter(str(tmp_path / "tasks.zip"))
    module = importlib.util.module_from_spec(importer.find_spec("zipped"))
    importer.exec_module(module)
    check(vars(module))


def test_notebook_cells(tmp_path, monkeypatch):
    shells = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = shells.InteractiveShell()

    def cell(text):
        shell.run_cell(text).raise_error()
        return shell.user_ns

    check(cell("\n\n%env A=1\n" + PLAIN + "import asyncio\nawait asyncio.sleep(0)"))
    check(cell("%%capture\n" + PLAIN))
    cell("def größe(x):\n    return 10 * x")
    assert cell("result = va.run(tâche(4), device='simulator', subgroup_size=4)")["result"] == 41


def test_without_source_the_error_says_so():
    names = {}
    exec(PLAIN, names)
    with pytest.raises(va.CompileError, match="Python has kept no source for `tâche`"):
        va.compile(names["tâche"])
