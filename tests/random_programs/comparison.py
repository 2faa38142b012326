"""Runs a program both ways."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np

import vkasync as va
from tests.random_programs.oracle import PROGRAM_ERRORS, Oracle, Outcome


class Disagreement(Exception):
    pass


def load(source, path):
    Path(path).write_text(source)
    return runpy.run_path(str(path))["main"]


def run_on_device(executor, main, arguments):
    data = np.array(arguments[-1], np.int32)
    try:
        return Outcome(executor.run(main(*arguments[:-1], data), timeout=120), data.tolist())
    except va.DeviceError:
        raise
    except PROGRAM_ERRORS as error:
        return Outcome(errors=(type(error),))


def compare(executor, program, main):
    """Raises `Disagreement` unless `main` does what the program does in CPython. Counts the outcomes."""
    oracle, counts = Oracle(program.python_source), Counter()
    for arguments in program.inputs:
        expected = oracle.run(*arguments)
        if expected is None:
            counts["too long or too large"] += 1
            continue
        try:
            actual = run_on_device(executor, main, arguments)
        except va.DeviceError as error:
            if "loop" not in str(error):
                raise
            counts["cut by the driver"] += 1
            continue
        if actual != expected and not (actual.errors and issubclass(actual.errors[0], expected.errors)):
            raise Disagreement(f"main{arguments}: CPython gives {expected}, the device {actual}")
        counts["raised" if actual.errors else "returned"] += 1
    return counts
