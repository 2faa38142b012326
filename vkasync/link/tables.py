"""The linker's part in captured tables; see `frontend.captured_tables`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vkasync.frontend import Unit, table_contents
from vkasync.frontend.captured_tables.packing import TableSlot, with_tables
from vkasync.frontend.reads import Reads
from vkasync.frontend.type_system.types import ArrayType, TableType, TupleType, ValueType
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, walk
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import reached_from, sources_in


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


def _is_copy(statement: Stmt) -> bool:
    return isinstance(statement, Instr) and statement.op is Op.COPY


def slots_of(unit: Unit, tasks: Sequence[TaskCode]) -> tuple[TableSlot, ...]:
    """For tasks that no pass has changed."""
    if not unit.tables:
        return ()
    users = (each for task in tasks for each in walk(task.body) if not _is_copy(each))
    used = reached_from((operand for each in users for operand in each.reads()), sources_in(tasks, _is_copy))
    read = {slot.offset for high, (slot, _) in unit.table_uses.items() if high in used}
    return tuple(slot._replace(is_read=slot.offset in read) for slot in unit.tables.values())


def with_captured_data(
    constants: bytes, state_table: bytes, slots: Sequence[TableSlot], reads: Reads
) -> bytes:
    """The constants follow the state table in memory, which decides where the tables are aligned."""
    tables = (
        (slot, reads.read(table_contents.contents_of, slot.owner, table_contents.KEY)) for slot in slots
    )
    return with_tables(constants, len(state_table), tables)
