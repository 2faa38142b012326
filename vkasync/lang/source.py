"""Finds the syntax tree of a Python function."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import weakref
from collections import defaultdict
from types import CodeType, FunctionType

from vkasync.lang.errors import CompileError

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_lines: weakref.WeakKeyDictionary[FunctionType, list[str]] = weakref.WeakKeyDictionary()
#: A method that cloudpickle sends, or sends back home, loses its file's name and the globals that only its
#: annotations use. Code objects are equal whatever their file, so this finds them again.
_travelled: dict[CodeType, tuple[str, list[str], dict[str, object]]] = {}


class MadeFromText:
    """Source in another language. The first two arguments from its `__reduce__` say all that it holds."""


def remember(function: FunctionType) -> list[str]:
    """Keeps the function's file as it is now, so that editing the file does not change a running program."""
    if function not in _lines:
        code = function.__code__
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__) or _typed_at_the_prompt(code)
        if code in _travelled and not lines:
            filename, lines, names = _travelled[code]
            function.__globals__.update(names | function.__globals__)
            function.__code__ = code.replace(co_filename=filename)
        _lines[function] = lines
    return _lines[function]


def _typed_at_the_prompt(code: CodeType) -> list[str]:
    """Python keeps these from 3.13 on."""
    return list(getattr(linecache, "_getlines_from_code", lambda code: [])(code))


def adopt(function: FunctionType, lines: list[str]) -> None:
    """Gives its file to a function that came from another process."""
    _lines[function] = lines
    _show_in_tracebacks(function.__code__.co_filename, lines)


def note_travelling(code: CodeType, lines: list[str], names: dict[str, object]) -> None:
    _travelled[code] = code.co_filename, lines, names
    _show_in_tracebacks(code.co_filename, lines)


def _show_in_tracebacks(filename: str, lines: list[str]) -> None:
    if lines and not os.path.exists(filename):
        linecache.cache[filename] = (0, None, lines, filename)


def definition(function: FunctionType) -> FunctionNode | None:
    """The function's node, or None if Python kept no source for it."""
    code, lines = function.__code__, remember(function)
    if not lines:
        return None
    candidates = _definitions("".join(lines)).get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _encloses(node, code)]
    if not candidates:
        raise CompileError(
            f"the source of {function.__qualname__} has changed since it was imported",
            "reload its module, or restart the program",
            code.co_filename,
            code.co_firstlineno,
        )
    return max(candidates, key=lambda node: node.col_offset)


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[int, str], list[FunctionNode]]:
    found: dict[tuple[int, str], list[FunctionNode]] = defaultdict(list)
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found[node.lineno, "<lambda>"].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found[first.lineno, node.name].append(node)
    return found


def _encloses(node: FunctionNode, code: CodeType) -> bool:
    """Tells lambdas on one line apart by where their instructions come from."""
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return all(
        start <= (line, column or 0) and (end_line or line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column and end_column != column
    )
