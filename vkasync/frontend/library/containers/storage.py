"""The operations on a container's storage that `frontend.containers` supplies.

Positions are ints that the caller has checked. An entry is the u32 handle of a key with its value, or 0 for none.
"""

from typing import Any, NoReturn


def _device_only() -> NoReturn:
    raise TypeError("this function exists only on a device")


def draft(like: Any) -> Any:
    """A new container that only the library sees, and so fills without atomics. `like` is a class, or a
    container that it will have room for.
    """
    _device_only()


def finish(draft: Any) -> Any:
    """Gives the draft to the task, which will free it."""
    _device_only()


def class_of(value: Any) -> Any:
    """`list`, `dict` and so on, or None for what is no container."""
    _device_only()


def as_class(container: Any, cls: Any) -> Any:
    """The same storage seen as another class: a view of a dict, or the list in which a deque lies."""
    _device_only()


def make_room(container: Any, source: Any) -> None:
    """Lets the container hold the items of another of its class, whose own type stays as it is."""
    _device_only()


def steady(items: Any) -> Any:
    """What a loop can go over without seeing the items that it appends itself."""
    _device_only()


def size(container: Any) -> int:
    _device_only()


def field(container: Any, name: str) -> int:
    """A word of its header."""
    _device_only()


def set_field(container: Any, name: str, value: int) -> None:
    _device_only()


def is_alone(container: Any) -> bool:
    """Whether no other task can be using it here."""
    _device_only()


def first_place(items: Any) -> int:
    """Where a deque's first item lies in its list."""
    _device_only()


def allot(draft: Any, count: int) -> None:
    """Gives an empty list that length. The caller stores all the items."""
    _device_only()


def load(items: Any, position: int) -> Any:
    _device_only()


def store(items: Any, position: int, item: Any) -> None:
    _device_only()


def store_copy(draft: Any, position: int, item: Any) -> None:
    """For an item of a list that the draft has room for. So a copy of literals can still take any type."""
    _device_only()


def push(items: Any, item: Any) -> None:
    _device_only()


def forget(items: Any, start: int, stop: int) -> None:
    """Lets the collector have what the items at these positions refer to."""
    _device_only()


def shorten(items: Any, count: int) -> None:
    _device_only()


def find(table: Any, key: Any) -> Any:
    _device_only()


def find_or_add(table: Any, key: Any, value: Any = None) -> tuple[Any, bool]:
    """The key's entry, and whether it is new. Only a new one gets the value."""
    _device_only()


def last_entry(table: Any) -> Any:
    _device_only()


def key_of(table: Any, entry: Any) -> Any:
    _device_only()


def value_of(table: Any, entry: Any) -> Any:
    _device_only()


def default_of(table: Any) -> Any:
    """A new value from the factory of a `defaultdict`, or a `Counter`'s 0."""
    _device_only()


def set_value(table: Any, entry: Any, value: Any) -> None:
    _device_only()


def remove_entry(table: Any, entry: Any) -> None:
    _device_only()


def remove_all(table: Any) -> None:
    _device_only()


def as_index(number: Any) -> int:
    """Any integer as an int. One that is too large becomes the largest."""
    _device_only()


def equal(a: Any, b: Any) -> bool:
    """`==` as in the user's code, where comparisons are exact."""
    _device_only()


def add(a: Any, b: Any) -> Any:
    """Likewise `+`, which raises on overflow."""
    _device_only()


def less(a: Any, b: Any) -> bool:
    """Likewise `<`. Tuples are compared only as far as they tie, so their later items need have no order."""
    _device_only()


def insist(condition: bool, error: type[Exception], message: str, container: Any = None) -> None:
    """As `require`, but `checks=False` keeps it. The name of the container's class goes in the message."""
    _device_only()


def insist_on_key(entry: Any, key: Any) -> None:
    """Raises `KeyError` unless there is an entry."""
    _device_only()
