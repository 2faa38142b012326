"""The storage of lists, deques, dicts and sets. Their methods are in `frontend.library.containers`."""

from vkasync.lang.privilege import Privilege, mark_privileged
from vkasync.shaders.containers import layout, lists, tables, values

__all__ = ["layout", "lists", "tables", "values"]

mark_privileged(__name__, Privilege.STORAGE)
