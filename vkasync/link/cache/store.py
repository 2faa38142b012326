"""Bytes on disk, by key.

Invariants:
- An entry appears by a rename, and starts with the digest of its key and contents. So whatever other processes
  do, a reader gets the whole of what was stored under that key, or nothing.
- No failure of the disk reaches the caller.
- Only files that are named like entries are ever removed.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

_DEFAULT_MEGABYTES = 256
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes, which also bounds their number
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.vkasync(\.[0-9a-f]+)?")


def _most_bytes() -> int:
    text = os.environ.get("VKASYNC_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"VKASYNC_CACHE_MB must be a whole number, or 0 for no cache, not {text!r}")
    return int(text) << 20


def folder() -> Path | None:
    """None if there is to be no cache."""
    if not _most_bytes():
        return None
    if chosen := os.environ.get("VKASYNC_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    base = base or os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(base, "vkasync") if os.path.isabs(base) else None


def _path(key: bytes) -> Path | None:
    return (place := folder()) and place / f"{hashlib.sha256(key).hexdigest()}.vkasync"


def _digest(key: bytes, data: bytes) -> bytes:
    return hashlib.sha256(hashlib.sha256(key).digest() + data).digest()


def load(key: bytes) -> bytes | None:
    if (path := _path(key)) is None:
        return None
    try:
        whole = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that were used last are kept
    digest, data = whole[:_DIGEST_BYTES], whole[_DIGEST_BYTES:]
    return data if digest == _digest(key, data) else None


def save(key: bytes, data: bytes) -> None:
    if (path := _path(key)) is None or _DIGEST_BYTES + len(data) > _most_bytes():
        return
    unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(_digest(key, data) + data)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        _trim(path.parent)


def _trim(place: Path) -> None:
    entries = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(place)):
        with contextlib.suppress(OSError):  # another process may have removed it
            status = os.stat(path := os.path.join(place, name))
            entries.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), path))
    room = _most_bytes()
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
