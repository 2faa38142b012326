"""Channels, locks, events, groups and cancellation, as ordinary tasks over one kind of object, the port.

An undecorated `async def` here is inlined where it is awaited. `docs/architecture.md` has the overview.
"""

from vkasync.lang.privilege import Privilege, mark_privileged
from vkasync.shaders.sync import exceptions, groups, layout, polling, ports, scopes, sleeping, timers, waiting

mark_privileged(__name__, Privilege.SYNC)

__all__ = ["exceptions", "groups", "layout", "polling", "ports", "scopes", "sleeping", "timers", "waiting"]
