"""Tools for finding out what a task does: the Python device, and tracing."""

from __future__ import annotations

from vkasync.debug.tracing.tracer import tracer_for
from vkasync.executor.backend import Backend, DebugTools
from vkasync.executor.options import Options


def _python_backend(options: Options) -> Backend:
    from vkasync.debug.python_device.backend import PythonBackend  # it is large, and few programs need it

    return PythonBackend(options)


DebugTools.python_backend, DebugTools.tracer_for = _python_backend, tracer_for
