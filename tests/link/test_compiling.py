"""What the process does while it compiles."""

import gc
import io
import sys
import threading

import pytest

import vkasync as va
from vkasync.link import compiling, program


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.flushed = lambda: is_terminal, threading.Event()

    def flush(self):
        self.flushed.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_compile_says_so_only_on_a_terminal(is_terminal, monkeypatch):
    @va.task
    async def slow() -> int:
        return 1

    stream, build, seconds = Stream(is_terminal), program._build, 30 if is_terminal else 0.1
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(compiling, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(program, "_build", lambda *args: (stream.flushed.wait(seconds), build(*args))[1])
    assert va.run(slow(), device="simulator", subgroup_size=4) == 1
    assert stream.getvalue().count("compiling `slow`") == is_terminal


def test_collections_resume_after_an_error():
    @va.task
    async def wrong() -> int:
        return []

    with pytest.raises(va.CompileError):
        va.compile(wrong)
    assert gc.isenabled()


def test_recursion_in_a_compile_maps_no_new_memory():
    """Without room, each call that crosses the end of a chunk of frames touches a fresh page."""
    resource = pytest.importorskip("resource")

    def descend(depth):
        for _ in range(2000):
            (lambda: None)()
        if depth:
            descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    compiling.with_deep_stack(lambda: descend(600))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000
