"""`vkasync inspect`: what a task compiles to."""

from __future__ import annotations

import argparse
import ast
import importlib
import linecache
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from vkasync.conformance.compiling import Compiler
from vkasync.device.selection import choose_device, list_devices, offered_width, resolve_width
from vkasync.executor.compile import Compiled, compiled_from, link_for, portable_options, require_width
from vkasync.executor.programs import signature
from vkasync.ir.nodes import Kernel
from vkasync.ir.printer import format_body
from vkasync.lang.errors import CompileError
from vkasync.lang.task import Call, Task
from vkasync.link.program import Program
from vkasync.spirv_gen import Target

_WIDTH_WITHOUT_DEVICE = 32


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", metavar="MODULE:TASK", help="a module's name or a .py file, and a task in it")
    add("--device", help="an index, or part of a name or vendor; by default the best GPU")
    add("--subgroup-size", type=int, metavar="N", help="by default the device's own")
    add(
        "--const",
        type=_constant,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="the value of a va.Const parameter",
    )
    add("--ir", action="store_true", help="show the IR of the tasks and the scheduler")
    add("--spirv", action="store_true", help="show the disassembly; needs spirv-dis")
    add("-o", dest="output", type=Path, metavar="FILE", help="write the SPIR-V module")
    parser.set_defaults(action=_run)


def _constant(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), ast.literal_eval(value.strip())
    except (SyntaxError, ValueError):
        raise argparse.ArgumentTypeError(f"give a name and a literal, as in n=16, not {text!r}") from None


def _run(options: argparse.Namespace) -> int:
    if options.spirv and not shutil.which("spirv-dis"):
        raise OSError(
            "--spirv needs spirv-dis on the PATH. Install SPIRV-Tools: `apt install spirv-tools`, "
            "`conda install -c conda-forge spirv-tools`, or the Vulkan SDK."
        )
    call = _with_constants(_find_task(options.task), dict(options.const))
    compiler, width = _compiler(options.device, resolve_width(options.subgroup_size))
    build = compiler.options if compiler else portable_options(width)
    try:
        program = link_for(call, replace(build, traits=replace(build.traits, target=None)))  # to keep the IR
    except (CompileError, TypeError, OverflowError) as error:
        print("".join(traceback.format_exception_only(error)), end="", file=sys.stderr)
        return 1
    compiled = compiled_from(program, compiler.device.physical.target if compiler else Target())
    if options.output:
        options.output.write_bytes(compiled.spirv)
    where = compiler.device.physical.info.name if compiler else "any Vulkan 1.2 device"
    print(f"{options.task} for {where}, subgroup size {width}\n")
    print(*_states(compiled), sep="\n")
    print(f"\nLargest frame: {compiled.frame_bytes:,} bytes")
    print(f"SPIR-V: {len(compiled.spirv):,} bytes, with the scheduler", flush=True)
    print(*_statistics(compiler, program), sep="\n")
    if options.ir and isinstance(program.kernel, Kernel):
        print(f"\n{format_body(program.kernel.body)}")
    if options.spirv:
        print(f"\n{_disassembly(compiled.spirv)}", end="")
    return 0


def _find_task(target: str) -> Task[..., Any]:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise ValueError(f"give a module or file and a task, as in examples.fib:fib, not {target!r}")
    module = _import(place)
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, Task):
        tasks = [each for each, value in vars(module).items() if isinstance(value, Task)]
        problem = f"there is no `{name}` in {place}" if found is None else f"`{name}` is not a @va.task"
        raise ValueError(f"{problem}. Its tasks: {', '.join(tasks) or 'none'}.")
    return found


def _import(place: str) -> ModuleType:
    """Finds imports as `python FILE` or `python -m MODULE` would, but does not run it as `__main__`."""
    path = Path(place)
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise FileNotFoundError(f"there is no file {place}")
    sys.path.insert(0, str(path.resolve().parent) if is_file else os.getcwd())
    if is_file:
        return _run_file(path.resolve())
    if not all(part.isidentifier() for part in place.split(".")):
        raise ValueError(f"{place!r} is neither a module's name nor a .py file")
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise  # one that the module itself imports
        raise ValueError(f"there is no module {place} here or on Python's path") from None


def _run_file(path: Path) -> ModuleType:
    module = ModuleType(path.stem if path.stem not in sys.modules else f"<{path.stem}>")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _with_constants(task: Task[..., Any], given: dict[str, object]) -> Call[Any]:
    try:
        names = signature(task).constants
    except CompileError:
        return Call(task, {})  # linking reports it
    if unknown := sorted(given.keys() - names):
        raise ValueError(f"`{unknown[0]}` is not a va.Const parameter of {task._function.__name__}")
    parameters = [task._signature.parameters[name] for name in sorted(names - given.keys())]
    for parameter in parameters:
        if parameter.default is parameter.empty:
            raise ValueError(
                f"`{parameter.name}` is a va.Const parameter; give --const {parameter.name}=VALUE"
            )
    return Call(task, given | {parameter.name: parameter.default for parameter in parameters})


def _compiler(choice: str | None, width: int | None) -> tuple[Compiler | None, int]:
    """None where no device has that width, unless one was asked for."""
    if choice is None and not os.environ.get("VKASYNC_DEVICE", "").strip():
        fitting = (
            i for i, each in enumerate(list_devices()) if width is None or width in each.subgroup_sizes
        )
        choice = next(map(str, fitting), "simulator")
    physical = choose_device(choice)
    if physical is None:
        return None, require_width(_WIDTH_WITHOUT_DEVICE if width is None else width)
    width = offered_width(physical.info, width)
    return Compiler(choice, width), width


def _states(compiled: Compiled) -> Iterator[str]:
    by_task: dict[tuple[str, str], list[int]] = {}
    for number, state in enumerate(compiled.states):
        by_task.setdefault((state.task, state.filename), []).append(number)
    for (task, filename), numbers in by_task.items():
        yield f"{task} ({filename})"
        for number in numbers:
            state = compiled.states[number]
            text = linecache.getline(state.filename, state.lineno).strip()
            yield f"  state {number}, line {state.lineno}: {text}"
            if state.frame_bytes:
                yield f"      frame {state.frame_bytes:,} bytes; saves {', '.join(state.saved) or 'nothing'}"


def _statistics(compiler: Compiler | None, program: Program) -> Iterator[str]:
    if compiler is None:
        yield "Registers: unknown, as no driver compiled it"
    elif "pipelineExecutableInfo" not in compiler.device.physical.feature_names:
        yield "Registers: this driver does not report them"
    else:
        yield "The driver reports:"
        for name, value in compiler.device.measure(program.kernel).items():
            yield f"  {name}: {value:,}"


def _disassembly(spirv: bytes) -> str:
    result = subprocess.run(["spirv-dis", "-"], input=spirv, capture_output=True, check=False)
    if result.returncode:
        raise OSError(f"spirv-dis failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout.decode(errors="replace")
