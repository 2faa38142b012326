"""One call, from its arguments to its result. They make the same journey as to any device."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from vkasync._task import Call
from vkasync.compiler.fold import to_bytes
from vkasync.compiler.frontend.types import parts_of
from vkasync.compiler.frontend.values import Value, assemble, variables_for
from vkasync.executor import marshal
from vkasync.executor.connection import Connection
from vkasync.executor.programs import constants_of
from vkasync.executor.transfers import Transfers
from vkasync.interpreter.debugger import with_users_frames
from vkasync.interpreter.programs import program_for
from vkasync.interpreter.scheduler import Fiber, Run
from vkasync.interpreter.sites import Sites
from vkasync.interpreter.values import add_parts, conform, from_parts


def _template(kind: Any) -> Value:
    return assemble(kind, iter(variables_for(kind, "")))


class Settings(NamedTuple):
    width: int
    checks: bool
    memory: int | None
    seed: int | None


class Submission:
    def __init__(self, connection: Connection, call: Call[Any], settings: Settings) -> None:
        constants = constants_of(call)
        watched = program_for(call._task, constants, settings.width, settings.checks)
        self._connection, self._program, self._transfers = connection, watched.program, Transfers(connection)
        data = marshal.encode_arguments(call, self._program, self._transfers)
        for memory_block, offset, patch in self._transfers.upload():
            connection.device.write(memory_block, offset, memoryview(patch))
        kinds = {
            name: kind for name, kind in self._program.signature.parameters.items() if name not in constants
        }
        parts = marshal.numbers_in(data, [part for kind in kinds.values() for part in parts_of(kind)])
        arguments = constants | {name: from_parts(_template(kind), parts) for name, kind in kinds.items()}
        bound = call._task._signature.bind_partial()
        bound.arguments.update(arguments)

        self.run = Run(settings.memory, settings.seed, self._check)
        self._timeout: tuple[float, float] | None = None
        body = Sites.of(watched.root).function(*bound.args, **bound.kwargs)
        Fiber(self.run, body, None, self.run.end).wake()
        self.run.tasks += 1

    def set_timeout(self, seconds: float) -> None:
        self._timeout = seconds, time.perf_counter() + seconds

    def _check(self) -> None:
        self._connection.require_open()
        if self._timeout is not None and time.perf_counter() >= self._timeout[1]:
            raise TimeoutError(f"the run did not finish within timeout={self._timeout[0]} s")

    def outcome(self) -> Any:
        """Once the run is over. It changes the NumPy arguments only if the run has succeeded."""
        run, kind = self.run, self._program.signature.result
        if run.error is not None:
            try:
                raise with_users_frames(run.error)
            finally:
                run.error = None  # or the exception and the arrays would be in a cycle
        self._transfers.download()
        self._transfers.heap = list(run.allocations)
        template, parts = _template(kind), list[Any]()
        add_parts(template, conform(template, run.result), parts)
        numbers = (
            part if isinstance(part, int | float) else 0 for part in parts
        )  # decoding refuses a channel
        return marshal.decode_result(
            b"".join(map(to_bytes, parts_of(kind), numbers)), self._program, self._transfers
        )
