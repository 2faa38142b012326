"""Moves bytes between the host and device memory through one reused, mapped buffer.

A long transfer alternates between the buffer's halves, so that the host copies one chunk while the device
copies its neighbour.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

from vkasync.device.vulkan.api import ffi
from vkasync.device.vulkan.buffers import Buffers, RawBuffer
from vkasync.device.vulkan.queue import Queue

FIRST_CHUNK_BYTES = 256 << 10  # mapped memory is slow to get, so the full size waits for a long transfer
CHUNK_BYTES = 4 << 20
_MOST_PIECES = 1024  # in one command buffer


class Staging:
    def __init__(self, buffers: Buffers, queue: Queue) -> None:
        self._buffers = buffers
        self._queue = queue
        self._buffer = buffers.on_host(2 * FIRST_CHUNK_BYTES)

    def upload(self, target: RawBuffer, offset: int, data: memoryview) -> None:
        chunk = self._chunk_bytes(len(data))

        def stage(start: int) -> None:
            if piece := data[start : start + chunk]:
                ffi.memmove(self._buffer.mapped + start % (2 * chunk), piece, len(piece))

        stage(0)
        for start in range(0, len(data), chunk):
            nbytes = min(chunk, len(data) - start)
            self._queue.begin()
            self._queue.copy(self._buffer, start % (2 * chunk), target, offset + start, nbytes)
            self._queue.run(meanwhile=partial(stage, start + chunk))

    def download(self, source: RawBuffer, offset: int, into: memoryview) -> None:
        chunk = self._chunk_bytes(len(into))

        def collect(start: int) -> None:
            piece = into[start : start + chunk]
            ffi.memmove(piece, self._buffer.mapped + start % (2 * chunk), len(piece))

        collect_previous = None
        for start in range(0, len(into), chunk):
            nbytes = min(chunk, len(into) - start)
            self._queue.begin()
            self._queue.copy(source, offset + start, self._buffer, start % (2 * chunk), nbytes)
            self._queue.run(meanwhile=collect_previous)
            collect_previous = partial(collect, start)
        if collect_previous is not None:
            collect_previous()

    def gather(self, pieces: Sequence[tuple[RawBuffer, int, int]]) -> list[bytes]:
        """Each is a buffer, an offset and a length. As many as fit travel together."""
        found: list[bytes] = []
        while len(found) < len(pieces):
            source, offset, nbytes = pieces[len(found)]
            if nbytes > self._buffer.nbytes:
                self.download(source, offset, memoryview(whole := bytearray(nbytes)))
                found.append(bytes(whole))
                continue
            self._queue.begin()
            ends = [0]
            for source, offset, nbytes in pieces[len(found) : len(found) + _MOST_PIECES]:
                if ends[-1] + nbytes > self._buffer.nbytes:
                    break
                self._queue.copy(source, offset, self._buffer, ends[-1], nbytes)
                ends.append(ends[-1] + nbytes)
            self._queue.run()
            data = ffi.unpack(self._buffer.mapped, ends[-1])
            found += (data[start:end] for start, end in pairwise(ends))
        return found

    def run_and_fetch(self, source: RawBuffer, offset: int, nbytes: int) -> bytes:
        """Runs the commands that have been recorded, and then reads at most FIRST_CHUNK_BYTES."""
        self._queue.copy(source, offset, self._buffer, 0, nbytes)
        self._queue.run()
        fetched: bytes = ffi.unpack(self._buffer.mapped, nbytes)
        return fetched

    def _chunk_bytes(self, transfer_bytes: int) -> int:
        if self._buffer.nbytes < 2 * min(transfer_bytes, CHUNK_BYTES):
            with suppress(MemoryError):  # the small one is only slower
                small, self._buffer = self._buffer, self._buffers.on_host(2 * CHUNK_BYTES)
                self._buffers.destroy(small)
        return self._buffer.nbytes // 2
