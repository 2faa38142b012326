"""Imports the optional libraries that peers use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import vkasync as va
from benchmarks.workloads import Unavailable


def _library(name: str, executor: va.Executor) -> Any:
    if executor.device.vendor != "NVIDIA":
        raise Unavailable(f"{name} would not run on this device")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(f"{name} is not installed") from error


def cupy(executor: va.Executor) -> Any:
    library = _library("cupy", executor)
    if not library.cuda.is_available():
        raise Unavailable("cupy finds no device")
    return library


def torch(executor: va.Executor) -> Any:
    """With f32 meaning f32, not TF32, and with cuDNN free to look for its fastest algorithm."""
    library = _library("torch", executor)
    if not library.cuda.is_available():
        raise Unavailable("torch finds no CUDA device")
    library.backends.cuda.matmul.allow_tf32 = library.backends.cudnn.allow_tf32 = False
    library.backends.cudnn.benchmark = True
    return library


def finished(torch: Any, launch: Callable[[], Any]) -> Any:
    result = launch()
    torch.cuda.synchronize()
    return result
