"""Finds the syntax tree of a Python function.

Invariant: the tree is that of the code that Python loaded, whatever has happened to the file since. So the text
of a file is kept from as early as possible, and is used only if it compiles to the function's own bytecode.
"""

from __future__ import annotations
import __future__

import ast
import functools
import hashlib
import linecache
import marshal
import os
import sys
import textwrap
import weakref
from collections import defaultdict
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from vkasync.lang import LOADED_AT
from vkasync.lang.errors import CompileError
from vkasync.lang.privilege import is_own_function

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_MOST_VERSIONS = 8  # of one file
_INSTALLED = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)) + os.sep)


class MadeFromText:
    """Source in another language. The first two arguments from its `__reduce__` say all that it holds."""


class _Text(NamedTuple):
    lines: list[str]
    is_old: bool  # the file was last changed before vkasync was imported
    spec: object  # of its module then, which `importlib.reload` replaces
    is_imported: bool  # it was read while its module was being run


class _Found(NamedTuple):
    code: CodeType
    lines: list[str]
    is_checked: bool
    moved: FunctionNode | None = None  # its node, if that is not at the line which the code names


_versions: dict[str, list[_Text]] = {}  # by file name, the newest first
_found: weakref.WeakKeyDictionary[FunctionType, _Found] = weakref.WeakKeyDictionary()
_seen_modules: dict[str, object] = {}
#: A method that cloudpickle sends, or sends back home, loses its file's name and the globals that only its
#: annotations use. Code objects are equal whatever their file, so this finds them again.
_travelled: dict[CodeType, tuple[str, list[str], dict[str, object]]] = {}


def keep_imported_files() -> None:
    """Keeps the text of each of the user's modules that has been imported since the last call."""
    if _seen_modules == sys.modules:
        return
    modules = sys.modules.copy()
    for name, module in modules.items():
        names = vars(module) if type(module) is ModuleType and _seen_modules.get(name) is not module else {}
        file = names.get("__file__")
        if isinstance(file, str) and file.endswith(".py"):
            if not (file.startswith(_INSTALLED) or "-packages" in file):
                _read_file(file, names)
    _seen_modules.clear()
    _seen_modules.update(modules)


def _read_file(filename: str, names: dict[str, Any], *, is_imported: bool = False) -> list[str]:
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, names)
    versions, spec = _versions.get(filename, []), names.get("__spec__")
    last = versions[0] if versions else None
    if last and last.lines == lines and last.spec is spec and last.is_imported >= is_imported:
        return last.lines
    if lines:
        try:
            is_old = os.stat(filename).st_ctime < LOADED_AT
        except (OSError, ValueError):
            is_old = False
        _versions[filename] = [_Text(lines, is_old, spec, is_imported), *versions[: _MOST_VERSIONS - 1]]
    return lines


def remember(function: FunctionType, *, is_imported: bool = False) -> list[str]:
    """The lines of the function's file, as they most likely were. `is_imported` says that the file is being run."""
    code = function.__code__
    if (found := _found.get(function)) and found.code is code:
        return found.lines
    lines = [] if is_imported or found else _as_imported(function)  # new code most likely has a new text
    lines = lines or _read_file(code.co_filename, function.__globals__, is_imported=is_imported)
    lines = lines or _typed_at_the_prompt(code)
    if code in _travelled and not lines:
        filename, lines, names = _travelled[code]
        function.__globals__.update(names | function.__globals__)
        function.__code__ = code.replace(co_filename=filename)
        _found[function] = _Found(function.__code__, lines, is_checked=True)
    else:
        _found[function] = _Found(code, lines, is_checked=False)
    return lines


def _as_imported(function: FunctionType) -> list[str]:
    """The text that was kept closest to the last loading of the function's module."""
    spec, versions = function.__globals__.get("__spec__"), _versions.get(function.__code__.co_filename, [])
    since = [each for each in versions if each.spec is spec]
    imported = [each for each in since if each.is_imported]
    # A script has no spec to tell its runs apart.
    return next((each.lines for each in imported + (since[::-1] if spec else [])), [])


def _typed_at_the_prompt(code: CodeType) -> list[str]:
    """Python keeps these from 3.13 on."""
    return list(getattr(linecache, "_getlines_from_code", lambda code: [])(code))


def adopt(function: FunctionType, lines: list[str]) -> None:
    """Gives its file to a function that came from another process, which has checked it."""
    _found[function] = _Found(function.__code__, lines, is_checked=True)
    _show_in_tracebacks(function.__code__.co_filename, lines)


def note_travelling(code: CodeType, lines: list[str], names: dict[str, object]) -> None:
    _travelled[code] = code.co_filename, lines, names
    _show_in_tracebacks(code.co_filename, lines)


def _show_in_tracebacks(filename: str, lines: list[str]) -> None:
    if lines and not os.path.exists(filename):
        linecache.cache[filename] = (0, None, lines, filename)


def own_lines(function: FunctionType) -> list[str]:
    """The lines that hold the function, from its first. This parses nothing, so it may give a few more."""
    code, lines = function.__code__, remember(function)
    if _found[function].moved:
        return lines
    first, end = code.co_firstlineno - 1, max((line or 0 for _, line, _, _ in code.co_positions()), default=0)
    if first >= len(lines):
        return []
    deeper = " " * (len(lines[first]) - len(lines[first].lstrip()) + 1)
    while end < len(lines) and (lines[end].startswith((deeper, "\t")) or lines[end].lstrip()[:1] in "#)]"):
        end += 1
    return lines[first:end]


def definition(function: FunctionType) -> FunctionNode | None:
    """The function's node, or None if Python kept no source for it."""
    if not (likeliest := remember(function)):
        return None
    code, _, is_checked, moved = _found[function]
    if moved:
        return moved
    for lines in _candidates(function, likeliest):
        text = "".join(lines)
        nodes = _definitions(text, of_lambdas=code.co_name == "<lambda>").get(
            (code.co_firstlineno, code.co_name), []
        )
        if len(nodes) > 1:
            nodes = [node for node in nodes if _encloses(node, code)]
        if nodes and (is_checked or _is_trusted(function, lines) or _compiles_to(text, code)):
            _found[function] = _Found(code, lines, is_checked=True)
            return max(nodes, key=lambda node: node.col_offset)
    for lines in (*(each.lines for each in _versions.get(code.co_filename, ())), likeliest):
        if moved := _elsewhere_in("".join(lines), code):
            _found[function] = _Found(code, lines, True, moved)
            return moved
    raise CompileError(
        f"the source of {function.__qualname__} has changed since it was imported",
        "reload its module, or restart the program",
        code.co_filename,
        code.co_firstlineno,
    )


def _candidates(function: FunctionType, likeliest: list[str]) -> Iterator[list[str]]:
    yield likeliest
    _read_file(filename := function.__code__.co_filename, function.__globals__)
    yield from (each.lines for each in _versions.get(filename, ()))


def _is_trusted(function: FunctionType, lines: list[str]) -> bool:
    """An old file needs no check if it is vkasync's, and allows none if its loader rewrites it, as pytest's does."""
    versions, loader = (
        _versions.get(function.__code__.co_filename, ()),
        function.__globals__.get("__loader__"),
    )
    may_rewrite = hasattr(loader, "exec_module") and type(loader) is not SourceFileLoader
    return (may_rewrite or is_own_function(function)) and any(
        each.is_old and each.lines is lines for each in versions
    )


def code_digest(code: CodeType) -> bytes:
    """Of what the code does, but not of where it stands."""
    constants = [
        code_digest(each) if isinstance(each, CodeType) else _constant_text(each) for each in code.co_consts
    ]
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    parts = code.co_code, code.co_exceptiontable, constants, names, counts
    return hashlib.sha256(marshal.dumps(parts, 2)).digest()  # later versions depend on reference counts


def _constant_text(constant: object) -> object:
    if isinstance(constant, tuple | slice):
        # A slice is a constant from Python 3.14, and `marshal` refuses it.
        parts = constant if isinstance(constant, tuple) else (constant.start, constant.stop, constant.step)
        return type(constant).__name__, *map(_constant_text, parts)
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else (constant,)


def _compiles_to(text: str, code: CodeType) -> bool:
    """A notebook compiles each statement alone, and that can give other bytecode than the whole text does."""
    flags, wanted = code.co_flags & __future__.annotations.compiler_flag, code_digest(code)
    for line in (None, code.co_firstlineno):
        for each in _compiled(text, flags, line).get((code.co_firstlineno, code.co_name), ()):
            is_in_place = code.co_name != "<lambda>" or [*each.co_positions()] == [*code.co_positions()]
            if is_in_place and code_digest(each) == wanted:
                return True
    return False


def _elsewhere_in(text: str, code: CodeType) -> FunctionNode | None:
    """IPython's %autoreload compiles an edited function by itself, so its code does not know its line."""
    flags, wanted, found = code.co_flags & __future__.annotations.compiler_flag, code_digest(code), {}
    for (_, name), nodes in _definitions(text, of_lambdas=False).items():
        for node in nodes if name == code.co_name != "<lambda>" else ():
            alone = ast.unparse(node)
            for form in (alone, f"class _:\n{textwrap.indent(alone, '    ')}"):
                compiled = (each for codes in _compiled(form, flags, None).values() for each in codes)
                if wanted in map(code_digest, compiled):
                    found[alone] = node
    return found.popitem()[1] if len(found) == 1 else None


@functools.lru_cache(maxsize=64)
def _compiled(text: str, flags: int, line: int | None) -> dict[tuple[int, str], list[CodeType]]:
    """The code objects of the whole text, or of the statement that holds the line."""
    body = _parsed(text).body
    if line is not None:
        body = [each for each in body if line <= (each.end_lineno or 0)][:1]
    found: dict[tuple[int, str], list[CodeType]] = defaultdict(list)
    try:
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        pending = [compile(ast.Module(body, []), "<source>", "exec", flags, dont_inherit=True)]
    except SyntaxError:
        return {}
    except RecursionError:  # a tree may be less deep than a text
        pending = [compile(text, "<source>", "exec", flags, dont_inherit=True)]
    while pending:
        code = pending.pop()
        found[code.co_firstlineno, code.co_name].append(code)
        pending += (each for each in code.co_consts if isinstance(each, CodeType))
    return found


@functools.lru_cache(maxsize=128)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


@functools.lru_cache(maxsize=128)
def _definitions(text: str, *, of_lambdas: bool) -> dict[tuple[int, str], list[FunctionNode]]:
    found: dict[tuple[int, str], list[FunctionNode]] = defaultdict(list)
    for node in ast.walk(_parsed(text)) if of_lambdas else _statements(_parsed(text)):
        if isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found[first.lineno, node.name].append(node)
    return found


def _statements(tree: ast.Module) -> Iterator[ast.AST]:
    """This is several times quicker than `ast.walk`, which also visits expressions."""
    pending: list[ast.AST] = [tree]
    while pending:
        yield (node := pending.pop())
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, name, ())


def _encloses(node: FunctionNode, code: CodeType) -> bool:
    """Tells lambdas on one line apart by where their instructions come from."""
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return all(
        start <= (line, column or 0) and (end_line or line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column and end_column != column
    )
