"""The types of lists, deques, dicts and sets, whose items' types are learnt from their use.

`found = []` has a type before anything is known of its items: it holds a `Cell`, which later code fills in. Where two
containers meet in one variable or parameter, their cells become one.

Invariants:
- A cell belongs to the place that makes the container, and outlasts a translation.
- A cell only widens. If code has been built on what it held before, the program is translated again.
- A container whose items have no type yet is empty, so code that takes an item from it is unreachable.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.type_system.types import (
    ReferenceType,
    TableType,
    TextType,
    TupleType,
    ValueType,
    hinted,
    is_whole,
    optional_of,
    settled,
    widest,
    without_none,
)
from vkasync.frontend.type_system.values import Reference
from vkasync.ir.nodes import Type

#: Each class, with how many types it takes.
CONTAINERS: dict[type, int] = {list: 1, deque: 1, set: 1, dict: 2, defaultdict: 2, Counter: 1}
VIEWS: dict[type, str] = {KeysView: "dict_keys", ValuesView: "dict_values", ItemsView: "dict_items"}


class Cell:
    def __init__(self, declared: ValueType | None = None) -> None:
        self._kind, self._is_declared = declared, declared is not None
        self._was_missed = False  # code has been built on there being no items
        self._was_lent = False
        self._merged_into: Cell | None = None
        self.is_resized = self.became_tuple = False  # see `containers.lengths`

    @property
    def _root(self) -> Cell:
        cell = self
        while cell._merged_into is not None:
            cell = cell._merged_into
        return cell

    @property
    def known(self) -> ValueType | None:
        """What has been learnt so far. It may still have literals."""
        return self._root._kind

    @property
    def may_round(self) -> bool:
        """Whether an annotation has asked for floats, so that an integer may be rounded to one."""
        return self._root._is_declared and not self._root._was_lent

    def lend(self) -> None:
        """Its container is a task's argument. The caller does not expect that task's annotation to round it."""
        self._root._was_lent |= (
            not self._root._is_declared and self.known is not None and is_whole(self.known)
        )

    def read(self) -> ValueType | None:
        """The type, for code that will be built on it."""
        root = self._root
        root._was_missed |= root._kind is None
        return None if root._kind is None else settled(root._kind)

    def learn(self, given: ValueType, floats: Type, *, unsigned: bool = False) -> None:
        """Makes room for such an item, if that can be done."""
        root = self._root
        if not root._is_declared:
            wider = (
                given if root._kind is None else widest(root._kind, given, floats=floats, unsigned=unsigned)
            )
            if wider is not None and root._change_to(wider):
                raise Relearn

    def _change_to(self, kind: ValueType) -> bool:
        """Says whether that outdates some code."""
        old, self._kind = self._kind, kind
        return self._was_missed if old is None else settled(old) != settled(kind)

    def merge(self, other: Cell, floats: Type) -> bool:
        """Says whether the two can be one, and if so makes them that."""
        own, other = sorted((self._root, other._root), key=lambda cell: not cell._is_declared)
        if own is other or other._is_declared:
            return own._kind == other._kind
        kind = own._kind or other._kind
        if own._kind is not None and other._kind is not None:
            wider = widest(own._kind, other._kind, floats=floats)
            if wider is None:
                return False
            kind = kind if own._is_declared else wider
        if kind is not None and (own.is_within(kind) or other.is_within(kind)):
            return False
        is_outdated = kind is not None and any([own._change_to(kind), other._change_to(kind)])
        other._merged_into, own._was_missed = own, own._was_missed | other._was_missed
        own._was_lent |= other._was_lent
        if is_outdated:
            raise Relearn
        return True

    def is_within(self, kind: ValueType) -> bool:
        return any(cell._root is self._root for each in containers_in(kind) for cell in each.cells)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Cell):
            return False
        mine, theirs = self.known, other.known
        return (
            self._root is other._root if mine is None or theirs is None else settled(mine) == settled(theirs)
        )

    def __hash__(self) -> int:
        return 0  # what it equals changes

    def __str__(self) -> str:
        return "..." if self.known is None else str(self.known)

    def __repr__(self) -> str:
        return f"Cell({id(self._root) if self.known is None else settled(self.known)!r})"


@dataclass(frozen=True)
class Subclass:
    """What makes a dict a `Counter` or a `defaultdict`."""

    cls: type
    identity: Hashable  # the same for factories that are alike, and `int` for all that give a zero
    factory: Any = field(compare=False, repr=False)

    @property
    def is_implied(self) -> bool:
        """Whether an annotation can stand for its factory."""
        return self.identity in (None, int, str, bytes, *CONTAINERS)


COUNTS = Subclass(Counter, int, int)


@dataclass(frozen=True)
class ContainerType(ReferenceType):
    """`cls` is list, deque, set, dict or one of `VIEWS`. A dict and its views have cells for keys and values."""

    cells: tuple[Cell, ...] = ()
    # That with which a list was made, if it is a constant. It is only a guess at the present one, for `tuple`.
    length: int | None = field(default=None, compare=False, repr=False)
    is_packed: bool = False  # it is an argument on its way from the host, and so an address and not a handle
    subclass: Subclass | None = None

    @property
    def python(self) -> type:
        return self.subclass.cls if self.subclass else self.cls

    @property
    def words(self) -> int:
        return 2 if self.is_packed else 1

    @property
    def is_table(self) -> bool:
        return self.cls not in (list, deque)

    @property
    def name(self) -> str:
        return VIEWS.get(self.cls, self.python.__name__)

    @property
    def usage(self) -> str:
        return "take one of its items, or go over them with `for`"

    def merged(self, other: ValueType, floats: Type) -> ValueType | None:
        if self.subclass != getattr(other, "subclass", None):
            return None
        if isinstance(other, TableType) and other.cls is self.cls and self.cells[0].read() is None:
            return other  # as in `TABLE.get(key, [])`
        if isinstance(other, ContainerType) and other.cls is self.cls:
            pairs = zip(self.cells, other.cells, strict=True)
            return self if all(mine.merge(theirs, floats) for mine, theirs in pairs) else None
        return None

    def standing_for(self, given: ValueType) -> ValueType:
        if not (isinstance(given, ContainerType) and given.cls is self.cls):
            return self
        cells = list(self.cells)
        for position, (mine, theirs) in enumerate(zip(self.cells, given.cells, strict=True)):
            if (
                mine.known
                and theirs.known
                and (kind := with_subclasses(mine.known, theirs.known)) != mine.known
            ):
                cells[position] = Cell(kind)
        is_open = self.subclass is None or (self.subclass.is_implied and self.python is given.python)
        return replace(self, cells=tuple(cells), subclass=given.subclass if is_open else self.subclass)

    def on_host(self, items: Iterable[Any], maxlen: int | None) -> Any:
        if self.subclass is None:
            return self.cls(items) if maxlen is None else self.cls(items, maxlen)
        return Counter(dict(items)) if self.python is Counter else defaultdict(self.subclass.factory, items)

    def __str__(self) -> str:
        own = "" if self.subclass is None or self.subclass.is_implied else " with a function for its factory"
        return f"{self.name}[{', '.join(map(str, self.cells[: CONTAINERS.get(self.python)]))}]{own}"


def declared_type(cls: type, items: list[ValueType]) -> ContainerType:
    """What an annotation names. That of a `defaultdict` implies the class of its values as the factory."""
    if cls is Counter:
        return ContainerType(dict, cells=(Cell(items[0]), Cell(Type.I32)), subclass=COUNTS)
    if cls is not defaultdict:
        return ContainerType(cls, cells=tuple(map(Cell, items)))
    subclass, value = Subclass(cls, None, None), items[1]
    if isinstance(value, Type):
        subclass = Subclass(cls, int, float if value.is_float else bool if value is Type.BOOL else int)
    elif isinstance(value, TextType | ContainerType) and value.python is not defaultdict:
        subclass = Subclass(cls, value.python, value.python)
    return ContainerType(dict, cells=tuple(map(Cell, items)), subclass=subclass)


def with_subclasses(declared: ValueType, given: ValueType) -> ValueType:
    """The declared type, with the classes and factories of the given dicts. In Python an annotation changes neither."""
    given = without_none(given)
    if (contents := without_none(declared)) is not declared:
        return optional_of(with_subclasses(contents, given))
    if (
        isinstance(declared, TupleType)
        and isinstance(given, TupleType)
        and len(declared.items) == len(given.items)
    ):
        return TupleType(tuple(map(with_subclasses, declared.items, given.items)), declared.cls)
    return declared.standing_for(given) if isinstance(declared, ContainerType) else declared


def containers_in(kind: ValueType | None) -> Iterator[ContainerType]:
    """At any depth."""
    if isinstance(kind, ContainerType):
        yield kind
        for cell in kind.cells:
            yield from containers_in(cell.known)
    elif isinstance(kind, TupleType):
        for item in kind.items:
            yield from containers_in(item)


def parameter_type(hint: ValueType, given: ValueType) -> ValueType:
    """As `hinted`. A caller's integers do not become floats because a function would accept those."""
    return given if _has_integers_for_floats(hint, given) else hinted(hint, given)


def _has_integers_for_floats(hint: ValueType, given: ValueType) -> bool:
    if not (isinstance(hint, ContainerType) and isinstance(given, ContainerType) and hint.cls is given.cls):
        return False
    pairs = ((mine.known, theirs.known) for mine, theirs in zip(hint.cells, given.cells, strict=True))
    return any(
        is_whole(found)
        if isinstance(wanted, Type) and wanted.is_float
        else _has_integers_for_floats(wanted, found)
        for wanted, found in pairs
        if wanted is not None and found is not None
    )


def is_container(value: object) -> TypeGuard[Reference]:
    return isinstance(value, Reference) and isinstance(value.type, ContainerType)
