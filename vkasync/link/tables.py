"""The linker's part in captured tables; see `frontend.captured_tables`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vkasync.frontend import Unit, table_contents
from vkasync.frontend.captured_tables.packing import TableSlot, with_tables
from vkasync.frontend.reads import Reads
from vkasync.frontend.type_system.types import ArrayType, TableType, TupleType, ValueType
from vkasync.ir.nodes import Operand
from vkasync.ir.refusals import refuse_at


def _holds_array(kind: ValueType) -> bool:
    if isinstance(kind, TupleType):
        return any(map(_holds_array, kind.items))
    return _holds_array(kind.row) if isinstance(kind, TableType) else isinstance(kind, ArrayType)


def refuse_writes(unit: Unit, written: Collection[Operand]) -> None:
    """Only an array could be written. One that is put in memory counts as written, since it is not followed there."""
    for high, (slot, span) in unit.table_uses.items():
        if high in written and _holds_array(slot.kind):
            refuse_at(
                span,
                "a captured array is read-only, but this one may be written, sent or put in a container",
                "pass it as an argument, annotated as va.Array[...], or use a copy, from .copy()",
            )


def with_captured_data(
    constants: bytes, state_table: bytes, slots: Sequence[TableSlot], reads: Reads
) -> bytes:
    """The constants follow the state table in memory, which decides where the tables are aligned."""
    tables = (
        (slot, reads.read(table_contents.contents_of, slot.owner, table_contents.KEY)) for slot in slots
    )
    return with_tables(constants, len(state_table), tables)
