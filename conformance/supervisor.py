"""Keeps a `child` process, and replaces it when it crashes or hangs."""

from __future__ import annotations

import copy
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, Literal, cast

_MOST_OUTPUT_BYTES = 4000
_SECONDS_TO_END = 5


class ChildLost(Exception):
    def __init__(self, status: Literal["crashed", "hung"], detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Child:
    def __init__(self, arguments: list[object], environment: Mapping[str, str]) -> None:
        self._output = tempfile.TemporaryFile("a+b")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "vkasync.conformance.child", json.dumps(arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                self._replies.put(line)
        self._replies.put(b"")

    def ask(self, request: dict[str, object], timeout: float) -> Any:
        start = self._output.seek(0, os.SEEK_END)
        with suppress(OSError):  # a child that has died gives an empty reply
            self._requests.write(json.dumps({**request, "timeout": timeout}).encode() + b"\n")
            self._requests.flush()
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise ChildLost("hung", f"no answer within {timeout:g} s{self._output_since(start)}") from None
        if not line.endswith(b"\n"):
            raise ChildLost("crashed", f"the process {self._ending()}{self._output_since(start)}")
        return json.loads(line)

    def _ending(self) -> str:
        try:
            code = self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return "closed its output"
        return f"exited with status {code}" if code >= 0 else f"was ended by: {signal.strsignal(-code)}"

    def _output_since(self, start: int) -> str:
        self._output.seek(max(start, self._output.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
        text = self._output.read().decode(errors="replace").strip()
        return text and f"\n{text}"

    def end(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a GPU driver cannot be killed
            self._process.wait(_SECONDS_TO_END)
        with suppress(OSError):
            self._requests.close()
        self._output.close()


class Supervisor:
    def __init__(self, package: str, choice: str | None, width: int, environment: Mapping[str, str]) -> None:
        self._arguments: list[object] = [package, choice, width]
        self._environment = environment
        self._child: _Child | None = None

    def twin(self) -> Supervisor:
        """It has a child of its own."""
        twin = copy.copy(self)
        twin._child = None
        return twin

    def ask(self, timeout: float, **request: object) -> Any:
        """The child's reply. After `ChildLost`, the next request starts a new child."""
        self._child = self._child or _Child(self._arguments, self._environment)
        try:
            return self._child.ask(request, timeout)
        except ChildLost:
            self.close()
            raise

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.end()
