"""Finds the syntax tree of a Python function."""

from __future__ import annotations

import ast
import functools
import linecache
import weakref
from collections import defaultdict
from types import CodeType, FunctionType

from vkasync._errors import CompileError

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_lines: weakref.WeakKeyDictionary[FunctionType, list[str]] = weakref.WeakKeyDictionary()


def remember(function: FunctionType) -> list[str]:
    """Keeps the function's file as it is now, so that editing the file does not change a running program."""
    if function not in _lines:
        linecache.checkcache(function.__code__.co_filename)
        _lines[function] = linecache.getlines(function.__code__.co_filename, function.__globals__)
    return _lines[function]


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
