"""The arrays of a submission: copies of arguments on the device, and the way back from an address.

Invariant: copying back changes only the elements that differ from what was copied in, and each of them whole.
So what the host has meanwhile stored in the others stays.
"""

from __future__ import annotations

import math
import operator
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from vkasync.device.cuda.context import Addresses
from vkasync.device.interface import CudaDevice, Memory, Region
from vkasync.executor import dtypes
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, Storage, borrow, bytes_of, check_shape, is_foreign
from vkasync.executor.interop.arrow import with_mask
from vkasync.executor.interop.chunks import Chunks
from vkasync.executor.interop.cuda_copies import CudaCopy
from vkasync.executor.interop.dlpack import Borrowed, protection_of
from vkasync.executor.overlaps import Cluster, Footprint, clusters_of, find_overlap, overlaps_itself
from vkasync.executor.strided_views import c_order, extent_of, merged_axes, view_of_line, view_within
from vkasync.frontend.table_contents import parts_that_can_change
from vkasync.frontend.type_system.types import ArrayType, TextType
from vkasync.ir.writes import Use
from vkasync.lang.errors import DeviceError
from vkasync.link.program import Program

# A map can have thousands of small arrays. After the first few they share allocations, and travel together.
_FEW_COPIES = 8
_SMALL_BYTES = 1 << 14
_BUNDLE_BYTES = 1 << 18
_ALIGNMENT = 16


@dataclass(slots=True)
class _Copy:
    name: str
    array: NDArray[Any]  # the caller's
    dtype: np.dtype[Any]  # in the device's byte order and alignment
    memory: Memory
    offset: int
    is_written: bool = False  # or may be
    before: NDArray[Any] | None = None  # what was copied in from the host, if it may be written
    original: NDArray[Any] | None = None  # the caller's, if `array` is a conversion of it
    #: In another API's device memory. `array` is then a copy of it, or its `Addresses`.
    remote: Borrowed | None = None
    on_gpu: CudaCopy | None = None

    def footprint(self) -> Footprint:
        addresses = (
            self.remote.footprint() if self.remote else self.array if self.original is None else self.original
        )
        return Footprint(self.name, addresses, self.is_written)

    def refusal(self) -> ValueError:
        return ValueError(
            f"the task wrote to {self.name}, which {protection_of(self.array)}; "
            "pass a copy, from np.array(...) or ex.array(...)"
        )


_Source = _Copy | DeviceArray | Memory  # the last where nothing on the host stands for it


def changed_elements(before: NDArray[Any], after: NDArray[Any]) -> NDArray[np.bool_]:
    """By their bits, without the padding of structures."""
    if not before.dtype.names:
        bits = f"u{before.itemsize}"
        return before.view(bits) != after.view(bits)  # type: ignore[no-any-return]
    changed = np.zeros(before.shape, np.bool_)
    for name in before.dtype.names:
        field = changed_elements(before[name], after[name])
        changed |= field.any(axis=tuple(range(before.ndim, field.ndim)))
    return changed


def bytes_on_device(value: Any) -> int:
    """0 for what is no array."""
    if isinstance(value, DeviceArray | Chunks | Borrowed):
        return value.nbytes
    if isinstance(value, np.ndarray):
        return value.size * (dtypes.on_device(value.dtype) if value.dtype.names else value.dtype).itemsize
    return Borrowed(value).nbytes if is_foreign(value) else 0


def identity_of(array: NDArray[Any]) -> tuple[object, ...]:
    """Equal for arrays that name the same elements in the same order."""
    order = array.size if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, order


def _refuse_overlap(members: Sequence[Footprint]) -> None:
    if pair := find_overlap(members):
        raise ValueError(
            f"{pair[0].name}, which the task writes, overlaps {pair[1].name}; "
            "pass the whole array and slice it in the task, or use views of one ex.array(...)"
        )


def _refuse_captured(written: list[Footprint], program: Program) -> None:
    """The program has its own copy of each table that it captures, which would miss the writes."""
    parts = (part for slot in program.tables if slot.is_read for part in parts_that_can_change(slot.owner))
    if captured := [Footprint("", each, False) for each in parts if isinstance(each, np.ndarray)]:
        for cluster in clusters_of([*written, *captured]):
            if pair := find_overlap(cluster.members):
                raise ValueError(
                    f"{pair[0].name}, which the task writes, is also read by its name as a global or in a closure; "
                    "use only the parameter, and pass it on to the functions that need it"
                )


class Transfers:
    """The caller holds the connection's lock for whatever touches the device."""

    nbytes = 0  # of the copies
    _bundle: Memory | None = None

    def __init__(self, connection: Connection, originals: dict[int, Any] | None = None) -> None:
        self._connection, self._device = connection, connection.device
        self._originals = originals  # by the `id` of a snapshot that stands for one among the arguments
        self._copies: dict[tuple[object, ...], _Copy] = {}
        self.on_device: dict[tuple[int, tuple[int, ...]], DeviceArray] = {}  # by address and shape
        self._fetched: dict[tuple[object, ...], NDArray[Any]] = {}
        self._memories: list[Memory] = []
        self._bundles: dict[Memory, bytearray] = {}
        self._uploads: dict[Chunks, Memory] = {}
        self._claimed: list[Cluster] = []
        self._in_place: list[tuple[str, Any, bool, Memory]] = []  # with whether the task may write it
        self._segments: set[Memory] = set()  # of PyTorch's pool
        self._sources: list[tuple[int, int, _Source]] | None = None
        self.holders: set[object] = set()  # if there are several: a map and its parts

    def place_of(self, name: str, array: Any, kind: ArrayType, written: int) -> tuple[int, tuple[int, ...]]:
        """The array's address on the device, and its shape."""
        values = remote = None
        if isinstance(array, Chunks):
            if not written and array.nbytes > _SMALL_BYTES:
                return self._upload(name, array, kind), array.shape
            array = array.joined()
        if self._originals and id(array) in self._originals:
            values, array = array, self._originals[id(array)]
        original = None
        if not written and dtypes.can_convert(array, kind):
            original = array if isinstance(array, np.ndarray) else None
            array, values = dtypes.as_argument(name, array if values is None else values, kind), None
        if type(array) is not np.ndarray and not isinstance(array, DeviceArray):
            array, remote = self._as_numpy(name, array)
        if array.dtype != kind.element.dtype or array.ndim != kind.rank:
            dtypes.check_argument(name, array, kind)
        if shared := self._connection.shared:
            if isinstance(array, DeviceArray):
                self._note_in_place(name, array, written, array._storage)
            elif found := shared.find_whole(array):
                self._note_in_place(name, array, written, owner := found[0])
                if not isinstance(owner, Storage):
                    check_shape(array.shape)
                    self._segments.add(owner.memory)
                    return owner.memory.address + found[1], array.shape
                array = DeviceArray(*found, array.shape, array.dtype)
        if isinstance(array, DeviceArray):
            if array._storage.connection is not self._connection:
                raise ValueError(f"{name} belongs to another executor; copy it with ex.array(a.numpy())")
            address = array._storage.memory.address + array._offset
            self.on_device[address, array.shape] = array
            return address, array.shape
        check_shape(array.shape)
        if (
            written is Use.WRITTEN_AND_RESHAPED
            and array.size
            and len(merged_axes(remote.footprint() if remote else array)) > 1
        ):
            raise ValueError(
                f"{name} is transposed or has gaps, and the task both reshapes and writes it or a result of it, "
                "where NumPy's reshape may give a copy; pass np.ascontiguousarray(...) of it"
            )
        copy = self._copies.get(key := identity_of(array))
        if copy is None or (written and not copy.is_written):
            fill = self._fill_on_gpu if isinstance(array, Addresses) else self._fill
            copy = self._copies[key] = fill(copy, name, array, values, bool(written))
            copy.remote, copy.original = remote, original if copy.original is None else copy.original
        # Nobody can tell which of an array's names a write went through, so a read-only one prevails.
        if written and not (copy.is_written and array.flags.writeable):
            copy.name, copy.array, copy.is_written = name, array, True
        return copy.memory.address + copy.offset, array.shape

    def _fill(self, copy: _Copy | None, name: str, array: Any, snapshot: Any, is_written: bool) -> _Copy:
        """For an array's first use, and for the first that may write it."""
        dtype = dtypes.on_device(array.dtype)
        make: Any = np.array if is_written and snapshot is None else np.asarray
        values = make(array if snapshot is None else snapshot, dtype, order="C")
        copy = copy or _Copy(name, array, dtype, *self._copy_in(bytes_of(values)))
        copy.before = values if is_written else None
        return copy

    def _fill_on_gpu(
        self, copy: _Copy | None, name: str, array: Any, snapshot: Any, is_written: bool
    ) -> _Copy:
        if copy is None:
            on_gpu = CudaCopy(cast(CudaDevice, self._device), array.nbytes, self._memories)
            copy = _Copy(name, array, array.dtype, on_gpu.memory, 0, on_gpu=on_gpu)
            self.nbytes += array.nbytes
        assert copy.on_gpu is not None
        copy.on_gpu.fill(array if snapshot is None else snapshot._shared(), is_written=is_written)
        return copy

    def place_of_text(self, data: bytes) -> tuple[int, tuple[int, ...]]:
        """Equal strings share one copy."""
        if (key := (data,)) not in self._copies:
            array = np.frombuffer(data, np.uint8)
            self._copies[key] = _Copy("a string", array, array.dtype, *self._copy_in(array.data))
        copy = self._copies[key]
        return copy.memory.address + copy.offset, copy.array.shape

    def _upload(self, name: str, chunks: Chunks, kind: ArrayType) -> int:
        if chunks not in self._uploads:
            dtypes.check_argument(name, chunks, kind)
            check_shape(chunks.shape)
            self._memories.append(memory := self._device.allocate(chunks.nbytes + -chunks.nbytes % 4))
            self._uploads[chunks], self.nbytes = memory, self.nbytes + chunks.nbytes
            for offset, piece in chunks.placed():
                self._device.write(memory, offset, piece.data)
        return self._uploads[chunks].address

    def _note_in_place(self, name: str, array: Any, written: int, owner: Any) -> None:
        """A copy of memory that the task also uses in place would not see its writes, so `seal` looks for those."""
        self._in_place.append((name, array, bool(written), owner.memory))
        if isinstance(array, DeviceArray) and owner.cuda:  # nothing says which stream has used it
            owner.cuda.wait()

    def _refuse_copies_of_shared(self) -> None:
        for copy in self._copies.values():
            if found := self._connection.shared.find(copy.array):
                for name, array, is_written, memory in self._in_place:
                    if memory is found[0].memory:
                        addresses = array._shared() if isinstance(array, DeviceArray) else array
                        _refuse_overlap([copy.footprint(), Footprint(name, addresses, is_written)])

    def _as_numpy(self, name: str, array: Any) -> tuple[NDArray[Any], Borrowed | None]:
        if is_foreign(array):
            borrowed = borrow(self._connection, array)
            if borrowed.is_on_host:
                return borrowed.on_host(), None
            if borrowed.cuda:
                return borrowed.footprint(), borrowed
            if borrowed.identity not in self._fetched:
                self._fetched[borrowed.identity] = borrowed.on_host()
            return self._fetched[borrowed.identity], borrowed
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            remedy = (
                f";{' the task may write it, so' * isinstance(array, list)} convert it with np.array(values, dtype)"
                if isinstance(array, list | tuple | range)
                else ""
            )
            raise TypeError(
                f"{name} must be a NumPy array or a device array, or support DLPack, not {type(array).__name__}{remedy}"
            )
        return np.asarray(array), None

    def _copy_in(self, data: memoryview) -> tuple[Memory, int]:
        size = data.nbytes
        self.nbytes += size
        if len(self._copies) < _FEW_COPIES or size > _SMALL_BYTES:
            self._memories.append(memory := self._device.allocate(size + -size % 4))
            self._device.write(memory, 0, data)
            return memory, 0
        if self._bundle is None or len(self._bundles[self._bundle]) + size >= _BUNDLE_BYTES:
            self._bundle = self._device.allocate(_BUNDLE_BYTES)
            self._memories.append(self._bundle)
            self._bundles[self._bundle] = bytearray()
        contents = self._bundles[self._bundle]
        offset = len(contents)
        contents += data
        contents += bytes(_ALIGNMENT - size % _ALIGNMENT)  # at least a byte, so no two have one address
        return self._bundle, offset

    def seal(self, *programs: Program) -> None:
        """After the last `place_of`. It refuses arrays that overlap, and claims those that may be written."""
        for memory, contents in self._bundles.items():
            self._device.write(memory, 0, memoryview(contents))
        if self._in_place:
            self._refuse_copies_of_shared()
        written = [each for each in self._copies.values() if each.is_written]
        if not written:
            return
        writable = [each.footprint() for each in written if each.array.flags.writeable]
        for each in writable:
            if each.array.size and overlaps_itself(each.array):
                raise ValueError(f"the elements of {each.name} overlap, and the task writes it; pass a copy")
        clusters = claimed = clusters_of(writable)
        if len(writable) < len(self._copies):
            clusters = clusters_of([each.footprint() for each in self._copies.values()])
        for cluster in clusters:
            if len(cluster.members) > 1:
                _refuse_overlap(cluster.members)
        for program in programs:
            _refuse_captured(writable, program)
        self._claimed = claimed
        self._connection.claims.take(claimed)

    def copy_back(self) -> None:
        """Reads everything before it changes anything, so that an error leaves the arguments as they were."""
        written = [each for each in self._copies.values() if each.is_written and each.array.size]
        for memory, contents in self._bundles.items() if written else ():
            self._device.read(memory, 0, memoryview(contents))
        changes, remotes = [], []
        for copy in written:
            if copy.on_gpu:
                if not copy.array.flags.writeable and copy.on_gpu.has_changed(copy.array):
                    raise copy.refusal()
                continue
            after = self._contents_of(copy)
            changed = changed_elements(copy.before.reshape(after.shape), after)  # type: ignore[union-attr]
            if not (count := np.count_nonzero(changed)):
                continue
            if not copy.array.flags.writeable:
                raise copy.refusal()
            change = (..., after) if count == after.size else (changed, after[changed])
            if copy.remote:
                present = np.array(copy.remote.on_host())
                present.reshape(after.shape)[change[0]] = change[1]
                remotes.append((copy.remote, present))
            changes.append((copy.array, *change))
        for remote, values in remotes:
            remote.assign(values)
        for copy in written:
            if copy.on_gpu and copy.array.flags.writeable:
                copy.on_gpu.copy_back(copy.array)
        if changes:  # one call into C, so that Ctrl-C cannot come between two arrays
            deque(map(operator.setitem, *zip(*changes, strict=True)), maxlen=0)

    def _contents_of(self, copy: _Copy) -> NDArray[Any]:
        shape = copy.array.shape
        if (contents := self._bundles.get(copy.memory)) is not None:
            return np.frombuffer(contents, copy.dtype, copy.array.size, copy.offset).reshape(shape)
        array = np.empty(shape, copy.dtype)
        self._device.read(copy.memory, 0, bytes_of(array))
        return array

    def _source_of(self, address: int, nbytes: int) -> tuple[int, _Source] | None:
        """The argument that those bytes lie in, and its address. A device array stands for all its storage."""
        if self._sources is None:
            spans: dict[int, tuple[int, int, _Source]] = {}
            for array in self.on_device.values():
                memory = array._storage.memory
                spans[memory.address] = memory.address, memory.nbytes, array
            for memory in (*self._uploads.values(), *self._segments):
                spans[memory.address] = memory.address, memory.nbytes, memory
            for copy in self._copies.values():
                start = copy.memory.address + copy.offset
                spans[start] = (
                    start,
                    copy.array.size * copy.dtype.itemsize,
                    copy.memory if copy.on_gpu else copy,
                )
            self._sources = sorted(spans.values(), key=operator.itemgetter(0))
        if place := bisect(self._sources, address, key=operator.itemgetter(0)):
            start, size, source = self._sources[place - 1]
            if address + nbytes <= start + size:
                return start, source
        return None

    def region_at(self, address: int, nbytes: int, heap: Sequence[Memory]) -> Region | None:
        """Where those bytes lie, if that is in the heap or in an argument."""
        if (region := region_in(heap, address, nbytes)) is None and (
            found := self._source_of(address, nbytes)
        ):
            source = found[1]._storage if isinstance(found[1], DeviceArray) else found[1]
            memory: Memory = getattr(source, "memory", source)  # type: ignore[arg-type]
            return Region(memory, address - memory.address, nbytes)
        return region

    def array_at(
        self,
        heap: Sequence[Memory],
        address: int,
        shape: tuple[int, ...],
        kind: ArrayType | TextType,
        strides: Sequence[int] = (),
    ) -> Any:
        """An array that a task gave as its result: a view of an argument, or a copy of what it allocated."""
        if strides:
            view = self._view_of_copy(address, shape, kind, strides)
            return (
                view_of_line(partial(self.array_at, heap), address, shape, kind, strides)
                if view is None
                else view
            )
        dtype = kind.element.dtype
        nbytes = math.prod(shape) * dtype.itemsize
        region = region_in(heap, address, nbytes)
        found = None if region else self._source_of(address, nbytes)
        if found and (isinstance(kind, TextType) or not isinstance(found[1], _Copy | DeviceArray)):
            region = self.region_at(address, nbytes, ())
        if region:
            result = np.empty(shape, dtype)
            self._device.read(region.memory, region.offset, bytes_of(result))
            return with_mask(result)
        if found:
            start, source = found
            assert isinstance(source, _Copy | DeviceArray)
            array = source.array if isinstance(source, _Copy) else source
            whole = (*shape, *_component_axes(array, kind))
            if isinstance(source, _Copy):
                first = (address - start) // source.dtype.itemsize
                return array if whole == array.shape else _part_of(array, first, whole)
            given = self.on_device.get((address, whole))
            return (
                DeviceArray(source._storage, address - start, whole, array.dtype) if given is None else given
            )
        if nbytes:
            raise DeviceError("the task's result lies outside its arguments; run it with checks=True")
        return with_mask(np.empty(shape, dtype))

    def _view_of_copy(
        self, address: int, shape: tuple[int, ...], kind: ArrayType | TextType, strides: Sequence[int]
    ) -> Any:
        """None unless it lies in an argument that NumPy can view in that way. The device's copy is in C order."""
        size, (before, extent) = kind.element.dtype.itemsize, extent_of(shape, strides)
        found = self._source_of(address - before * size, extent * size)
        if found is None or not isinstance(copy := found[1], _Copy):
            return None
        inner, first = _component_axes(copy.array, kind), (address - found[0]) // copy.dtype.itemsize
        steps = [*(stride * math.prod(inner) for stride in strides), *c_order(inner)]
        return view_within(copy.array, first, (*shape, *inner), steps)

    def give_up_claims(self) -> None:
        if self._claimed:
            self._connection.claims.give_back(self._claimed)
            self._claimed = []

    def release(self, holder: object = None) -> None:
        """For when no dispatch can use the copies any more. A second call does what an interrupt left undone."""
        self.holders.discard(holder)
        if not self.holders:
            self.give_up_claims()
            for memory in self._memories:
                memory.free()


def region_in(memories: Sequence[Memory], address: int, nbytes: int) -> Region | None:
    for memory in memories:
        if 0 <= address - memory.address <= memory.nbytes - nbytes:
            return Region(memory, address - memory.address, nbytes)
    return None


def _component_axes(array: Any, kind: ArrayType | TextType) -> tuple[int, ...]:
    """Those that an argument has beyond the task's view of it, if they hold the components of vectors or matrices."""
    holds_whole = array.dtype == kind.element.dtype or dtypes.holds(array.dtype, kind.element)
    return () if holds_whole else dtypes.component_shape(kind.element)


def _part_of(array: Any, first: int, shape: tuple[int, ...]) -> Any:
    """Goes down by rows where it can, because flattening a strided array would copy it."""
    size = math.prod(shape)
    while size and array.ndim > 1:
        row = array.size // len(array)
        if first % row == 0 and size % row == 0:
            return array[first // row : (first + size) // row].reshape(shape)
        if first % row + size > row:
            break
        array, first = array[first // row], first % row
    return array.reshape(-1)[first : first + size].reshape(shape)
