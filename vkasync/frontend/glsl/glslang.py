"""Runs glslang on a user's source, and turns its complaints into `CompileError`s."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from vkasync.lang.errors import CompileError

USERS_MAIN = "vkasync_users_main"
_BEFORE = f"#version 460\n#define main {USERS_MAIN}\n#line 1\n"
_AFTER = "\n\n#undef main\nvoid main() {}\n"
_OPTIONS = ("--target-env", "vulkan1.2", "--keep-uncalled", "-g", "--stdin", "-S", "comp")
_VERSION = re.compile(r"^[ \t]*#[ \t]*version\b[ \t\w]*", re.MULTILINE)
_ERROR = re.compile(r"^ERROR: (?:.*?:(\d+): )?(.*(?:\n    \S.*)*)", re.MULTILINE)
_DEFINITION = re.compile(r"Function Definition: (\S+) .*\n.*Function Parameters: *\n((?:\S+ +'.*\n)*)")
_DIRECTION = re.compile(r"^\S+ +'\w*' \([^{]*? (out|inout) ")
_AFTERMATH = ("compilation terminated", "compilation errors", "Missing entry point")


@dataclass(frozen=True)
class Output:
    spirv: bytes
    directions: dict[str, tuple[str, ...]]  # "in", "out" or "inout" for each parameter, by mangled name


def run(source: str, filename: str) -> Output:
    program = shutil.which("glslang") or shutil.which("glslangValidator")
    if program is None:
        raise CompileError(
            "va.glsl needs the program glslang, which is not on the PATH",
            "install it with `apt install glslang-tools`, `conda install -c conda-forge glslang`, "
            "`brew install glslang`, or the Vulkan SDK",
        )
    text = _BEFORE + _VERSION.sub("", source) + _AFTER
    with tempfile.TemporaryDirectory(prefix="vkasync-glsl-") as folder:
        module = Path(folder, "module.spv")
        command = [program, *_OPTIONS, "-o", str(module)]
        succeeded, tree = _log_of([*command, "-i"], text)
        if not (succeeded and module.exists()):
            raise _error(_log_of(command, text)[1], source, filename)  # the tree would garble it
        return Output(module.read_bytes(), _directions(tree))


def _log_of(command: list[str], text: str) -> tuple[bool, str]:
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    return result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace").replace(
        "\r\n", "\n"
    )


def _directions(tree: str) -> dict[str, tuple[str, ...]]:
    """SPIR-V passes every parameter by pointer, so these come from glslang's syntax tree."""
    return {
        name: tuple(found[1] if (found := _DIRECTION.match(line)) else "in" for line in lines.splitlines())
        for name, lines in _DEFINITION.findall(tree)
    }


def _error(log: str, source: str, filename: str) -> CompileError:
    last = max(len(source.rstrip().split("\n")), 1)  # an unclosed brace is noticed in `_AFTER`
    found = {
        (
            min(int(line or 0), last),
            " ".join(text.removeprefix("'' :").partition(": Possible extensions")[0].split()),
        ): None
        for line, text in _ERROR.findall(log)
        if not any(each in text for each in _AFTERMATH)
    }
    if not found:
        return CompileError(
            f"glslang failed without naming an error. {log.replace('stdin', '', 1).strip()[-500:]}".strip(),
            "it does so when a function is declared and called but has no definition; "
            "if none is, check that `glslang --version` works",
        )
    messages = (f"GLSL line {line}: {text}" if line else f"GLSL: {text}" for line, text in found)
    line, first = next(iter(found))
    remedy = "correct the GLSL, which is compiled as version 460 for Vulkan"
    if "uniform" in first:
        remedy = "make the uniform a parameter of the functions that use it"
    return CompileError("\n".join(messages), remedy, filename if line else None, line, columns(source, line))


def columns(source: str, line: int) -> tuple[int, int]:
    """Those of the line's text, in UTF-8 bytes."""
    text = "".join(source.split("\n")[line - 1 : line]).encode().rstrip()
    return len(text) - len(text.lstrip()), len(text)
