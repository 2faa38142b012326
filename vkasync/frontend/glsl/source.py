"""`va.glsl`: GLSL functions that tasks can call."""

from __future__ import annotations

import hashlib
import linecache
import os
from pathlib import Path
from typing import Any

from vkasync.frontend.glsl import glslang, module
from vkasync.frontend.glsl.glslang import Output
from vkasync.frontend.glsl.module import Function
from vkasync.lang.source import MadeFromText


class Glsl(MadeFromText):
    """What `va.glsl` gives. Each function in the source is an attribute."""

    def __init__(self, source: str, filename: str, output: Output) -> None:
        _show_in_tracebacks(source, filename)
        self._source, self._filename, self._output = source, filename, output
        self._module = module.Module(output)
        self._functions: dict[str, GlslFunction] = {}
        for function in self._module.functions.values():
            if function.name not in ("main", glslang.USERS_MAIN):
                found = self._functions.setdefault(function.name, GlslFunction(self, function.name))
                found._overloads.append(function)

    def __getattr__(self, name: str) -> GlslFunction:
        functions: dict[str, GlslFunction] = vars(self).get("_functions", {})
        if name not in functions:
            raise AttributeError(
                f"the GLSL has no function `{name}`. It has: {', '.join(functions) or 'none'}."
            )
        return functions[name]

    def __dir__(self) -> list[str]:
        return list(self._functions)

    def __reduce__(self) -> tuple[Any, ...]:
        """With its SPIR-V, so that the receiver needs no glslang."""
        return Glsl, (self._source, self._filename, self._output)

    def __repr__(self) -> str:
        return f"<GLSL functions {', '.join(self._functions)}>"


class GlslFunction(MadeFromText):
    """All the overloads of one name."""

    def __init__(self, library: Glsl, name: str) -> None:
        self.__name__ = name
        self._library = library
        self._overloads: list[Function] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"`{self.__name__}` is a GLSL function, which only a task on a device can call")

    def __reduce__(self) -> tuple[Any, ...]:
        return Glsl.__getattr__, (self._library, self.__name__)

    def __repr__(self) -> str:
        return f"<GLSL function {self.__name__}>"


def glsl(source: str | os.PathLike[str]) -> Glsl:
    """Compiles GLSL functions with glslang. `source` is their text, or the `pathlib.Path` of a file."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"va.glsl takes GLSL text or a pathlib.Path, not {type(source).__name__}")
    if isinstance(source, str):
        if source.endswith((".glsl", ".comp", ".frag")) and "\n" not in source:
            raise ValueError(f"a str is taken as GLSL text; for a file, give pathlib.Path({source!r})")
        text = source.removeprefix("\ufeff").replace("\r\n", "\n")
        filename = f"<glsl {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    else:
        text, filename = Path(source).read_text("utf-8-sig", errors="replace"), os.path.abspath(source)
    _show_in_tracebacks(text, filename)
    return Glsl(text, filename, glslang.run(text, filename))


def _show_in_tracebacks(source: str, filename: str) -> None:
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)
