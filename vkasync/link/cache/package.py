"""A digest of vkasync's own files, which is part of every program's key."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time

import numpy as np

from vkasync.lang import LOADED_AT

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_COMPILER = ("lang", "ir", "frontend", "passes", "shaders", "spirv_gen", "link")
_FILE_CLOCK_SLACK = 0.05  # seconds


def _source_files() -> list[str]:
    pending, found = [os.path.join(_PACKAGE, name) for name in _COMPILER], []
    while pending:
        for entry in os.scandir(pending.pop()):
            if entry.name.endswith(".py"):
                found.append(entry.path)
            elif entry.name != "__pycache__" and entry.is_dir():
                pending.append(entry.path)
    return sorted(found)


def _is_as_loaded(status: os.stat_result) -> bool:
    latest = time.time() + 1  # a later time is another machine's, from before the file came here
    return not any(
        LOADED_AT - _FILE_CLOCK_SLACK <= when <= latest for when in (status.st_mtime, status.st_ctime)
    )


def is_package_unchanged() -> bool:
    """Whether the files on disk are still the code that is running."""
    try:
        return all(_is_as_loaded(os.stat(path)) for path in _source_files())
    except OSError:
        return False


@functools.cache
def package_digest() -> bytes | None:
    """None if the files cannot be read, or are no longer the code that is running."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__}".encode())
    try:
        for path in _source_files():
            with open(path, "rb", buffering=0) as file:
                text = file.readall()
                if not _is_as_loaded(os.fstat(file.fileno())):
                    return None
            digest.update(f"{path.removeprefix(_PACKAGE)} {len(text)} ".encode() + text)
    except OSError:
        return None
    return digest.digest()
