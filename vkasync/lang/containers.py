"""What tasks can do to containers beyond their own methods."""

from typing import TypeVar

_T = TypeVar("_T")


def add_new(items: set[_T], item: _T) -> bool:
    """Adds the item, and says whether it was new. Of tasks that add the same item at once, one is told so."""
    is_new = item not in items
    items.add(item)
    return is_new
