"""The storage operations of dicts and sets. A set's values are None, which takes no room."""

from __future__ import annotations

from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import operand
from vkasync.frontend.containers.access import (
    RACED,
    Callback,
    access,
    admitted,
    as_user,
    field,
    from_words,
    item_type,
    kind_of,
    learn,
    refers,
    require_changeable,
    runtime,
    to_words,
    words_in,
)
from vkasync.frontend.containers.keys import as_key, equal, hash_of, is_told_by_hash, is_told_by_words
from vkasync.frontend.containers.lists import is_alone
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check, fail
from vkasync.frontend.library.containers import storage
from vkasync.frontend.optionals import contents_of
from vkasync.frontend.type_system.types import NONE, Static, ValueType, parts_of, settled
from vkasync.frontend.type_system.values import (
    Array,
    Reference,
    Scalar,
    Tuple,
    Value,
    boolean,
    leaves,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.ir.sharing import Role

_NO_ENTRY = Scalar(ir.u32(0))


def _value_type(cx: Context, table: Reference) -> ValueType:
    cells = kind_of(table).cells
    return item_type(cx, cells[1]) if len(cells) == 2 else NONE


def _matcher(cx: Context, table: Reference, key: Value) -> tuple[Value, Value]:
    """The key's hash, and the function that says whether an entry with that hash has that key, if it may not."""
    with as_user(cx):
        hashed = hash_of(cx, key)
        if is_told_by_hash(key):
            return Scalar(hashed), NONE
    return Scalar(hashed), Static(Callback(lambda entry: equal(cx, key_of(cx, table, entry), key)))


@FUNCTIONS.on(storage.find)
def find(cx: Context, table: Reference, key: Value, role: Role | None = None) -> Value:
    cells = kind_of(table).cells
    if (known := cells[0].known) is None or (known != settled(known) and contents_of(key) != NONE):
        learn(cx, cells[0], contents_of(key))
    if cells[-1].read() is None:
        return _NO_ENTRY
    with as_user(cx):
        key, fits = as_key(cx, key, item_type(cx, cells[0]))
    found = runtime_word(cx, runtime(cx).tables.find, access(cx, table, role), *_matcher(cx, table, key))
    return Scalar(cx.select(fits, found, ir.u32(0)))


@FUNCTIONS.on(storage.find_or_add)
def find_or_add(cx: Context, table: Reference, key: Value, value: Value = NONE) -> Value:
    key = admitted(cx, table, 0, key)
    contents = Tuple((admitted(cx, table, 1, value) if table.type.cls is dict else NONE, key))
    require_changeable(cx, table)
    cx.unit.note_block(runtime(cx).layout.Entry.VALUE + words_in(contents.type))
    arguments = access(cx, table, Role.ADDS), *_matcher(cx, table, key), to_words(cx, contents)
    return call_runtime(cx, runtime(cx).tables.find_or_add, *arguments, boolean(refers(contents.type)))


def number_to_add_to(
    cx: Context, table: Reference, key: Value, added: Value, element: Type
) -> tuple[Array, Operand]:
    """For `va.atomic_add`. Also says whether the key has just been added with that number."""
    key = admitted(cx, table, 0, key)
    if not (is_told_by_words(key) and 0 < words_in(type_of(key)) <= cx.unit.options.tallied_key_words):
        entry, is_new = operands_of(find_or_add(cx, table, key, added))
        return number_in(cx, Scalar(entry), element), is_new
    require_changeable(cx, table)
    words = to_words(cx, admitted(cx, table, 1, added)), to_words(cx, key)
    arguments = access(cx, table, Role.SUMS), _matcher(cx, table, key)[1], *words
    low, high, is_new = operands_of(call_runtime(cx, cx.unit.runtime.tallies.number_for, *arguments))
    return Array(element, low, high, (Const(Type.I32, 1),)), is_new


@FUNCTIONS.on(storage.key_of)
def key_of(cx: Context, table: Reference, entry: Value) -> Value:
    kind = item_type(cx, kind_of(table).cells[0])
    first = int(runtime(cx).layout.Entry.VALUE) + words_in(_value_type(cx, table))
    words = [runtime_word(cx, runtime(cx).lists.field, entry, first + at) for at in range(words_in(kind))]
    return from_words(cx, kind, iter(words))


def number_in(cx: Context, entry: Value, element: Type) -> Array:
    """The entry's value, as an array of one element."""
    low, high = operands_of(call_runtime(cx, runtime(cx).values.address_in, entry))
    return Array(element, low, high, (Const(Type.I32, 1),))


def _atomic_type(kind: ValueType) -> Type | None:
    """The type of the one atomic that reads or writes such a value, if one does."""
    if len(parts := parts_of(kind)) != 1 or refers(kind):
        return None
    return Type.U64 if parts[0].bits == 64 else Type.U32


@FUNCTIONS.on(storage.value_of)
def value_of(cx: Context, table: Reference, entry: Value) -> Value:
    kind, values = _value_type(cx, table), runtime(cx).values
    if (bits := _atomic_type(kind)) is not None:
        number = runtime_word(cx, values.read_number, access(cx, table), number_in(cx, entry, bits))
        return from_words(cx, kind, iter(cx.to_words([number])))

    def gather(read: Static) -> Value:
        return Tuple(tuple(cx.call(read.obj, Scalar(ir.u32(at))) for at in range(words_in(kind))))

    words = call_runtime(cx, values.read, access(cx, table), entry, Static(Callback(gather)))
    return from_words(cx, kind, iter(operands_of(words)))


@FUNCTIONS.on(storage.set_value)
def _set_value(cx: Context, table: Reference, entry: Value, value: Value) -> Value:
    words, description = to_words(cx, admitted(cx, table, 1, value)), access(cx, table, Role.ADDS)
    if (bits := _atomic_type(_value_type(cx, table))) is None:
        return call_runtime(cx, runtime(cx).values.write, description, entry, words)
    number = cx.from_words(bits, iter(operands_of(words)))
    return call_runtime(cx, runtime(cx).values.write_number, description, number_in(cx, entry, bits), number)


def entry_at(cx: Context, table: Reference, position: Operand) -> Operand:
    return runtime_word(cx, runtime(cx).tables.entry_at, access(cx, table), position)


@FUNCTIONS.on(storage.last_entry)
def _last_entry(cx: Context, table: Reference) -> Value:
    places = field(cx, table, "LENGTH")
    is_empty = cx.op(Op.EQ, places, 0)
    return choose(
        cx, is_empty, lambda: _NO_ENTRY, lambda: Scalar(entry_at(cx, table, cx.op(Op.SUB, places, 1)))
    )


@FUNCTIONS.on(storage.remove_entry)
def _remove_entry(cx: Context, table: Reference, entry: Value) -> Value:
    require_changeable(cx, table)
    is_done = runtime_word(cx, runtime(cx).tables.remove, table.handle, entry, is_alone(cx, table))
    check(cx, is_done, RuntimeError, RACED, always=True)
    return NONE


@FUNCTIONS.on(storage.remove_all)
def _remove_all(cx: Context, table: Reference) -> Value:
    for cell in kind_of(table).cells:
        cell.read()  # whether it may be an argument depends on its type
    require_changeable(cx, table)
    return call_runtime(cx, runtime(cx).tables.clear, table.handle, is_alone(cx, table))


@FUNCTIONS.on(storage.insist_on_key)
def insist_on_key(cx: Context, entry: Value, key: Value) -> Value:
    can_show = not any(isinstance(leaf, Array | Reference) for leaf in leaves(key))
    with cx.when(cx.op(Op.EQ, operand(cx, entry), 0)):
        fail(cx, KeyError, [key] if can_show else [])
    return NONE
