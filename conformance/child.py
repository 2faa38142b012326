"""The process in which drivers are loaded and cases run: a JSON request and a JSON reply to a line."""

from __future__ import annotations

import faulthandler
import json
import os
import queue
import sys
import threading
import traceback
import warnings
from dataclasses import asdict
from functools import cached_property
from typing import Any

import vkasync as va
from vkasync.conformance import catalogue
from vkasync.conformance.bench import Bench, Rig, Skip, WrongAnswer
from vkasync.conformance.compiling import Compiler
from vkasync.conformance.results import Result
from vkasync.device.interface import MissingFeature
from vkasync.device.selection import describe_device


def _explain(error: Exception) -> str:
    if isinstance(error, WrongAnswer | va.DeviceError | va.CompileError):
        return f"{type(error).__name__}: {error}"
    lines = traceback.format_exception(error, limit=-12)
    return "".join([f"{type(error).__name__}: {error}\n", *lines[:-1]]).rstrip()


class Responder:
    """Serves the requests for one device at one width."""

    def __init__(self, package: str, choice: str | None, width: int) -> None:
        self._package, self._choice, self._width = package, choice, width
        self._rig: Rig | None = None

    @cached_property
    def _cases(self) -> dict[str, catalogue.Case]:
        return {case.name: case for case in catalogue.cases_in(self._package)}

    @cached_property
    def _compiler(self) -> Compiler:
        return Compiler(self._choice, self._width)

    def run(self, name: str, seed: int | None) -> Result:
        try:
            if self._rig is None or self._rig.seed != seed:
                self.close()
                self._rig = Rig(self._choice, describe_device(self._choice), self._width, seed)
            case = self._cases[name]
            case.check(Bench(self._rig, case))
        except Skip as skip:
            return Result(name, "skipped", str(skip), seed)
        except Exception as error:
            self.close()  # a lost device must not fail the next case too
            return Result(name, "failed", _explain(error), seed)
        return Result(name, "passed", seed=seed)

    def build(self, name: str, *, measures: bool) -> Result:
        (program,) = (each for each in catalogue.programs_in(self._package) if each.name == name)
        try:
            return Result(name, "passed", statistics=self._compiler.build(program.code, measures=measures))
        except Exception as error:
            if isinstance(error, MissingFeature) and program.optional:
                return Result(name, "skipped", error.reason)
            return Result(name, "failed", _explain(error))

    def close(self) -> None:
        rig, self._rig = self._rig, None
        if rig is not None:
            rig.close()


def _describe(choice: str | None) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            info = describe_device(choice)
        except (va.DeviceError, ValueError) as error:
            return {"error": str(error)}
    return {"device": asdict(info), "notes": [str(note.message) for note in notes]}


def _listen(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the runner has gone, and a case that hangs must not outlive it


def main(package: str, choice: str | None, width: int) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers and layers print to standard output
    faulthandler.enable()
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    responder = Responder(package, choice, width)
    while True:
        request = json.loads(requests.get())
        # `dump_traceback_later` reads frames without the GIL, and can crash a case that is only slow.
        alarm = threading.Timer(0.9 * request["timeout"], faulthandler.dump_traceback)
        alarm.daemon = True
        alarm.start()
        match request["action"]:
            case "describe":
                reply = _describe(choice)
            case "build" | "measure" as action:
                reply = asdict(responder.build(request["name"], measures=action == "measure"))
            case _:
                reply = asdict(responder.run(request["name"], request["seed"]))
        alarm.cancel()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
