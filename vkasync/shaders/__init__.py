"""What runs on the device besides users' tasks, written in the same language. Private.

`worker` is the entry point, and `docs/architecture.md` draws a task's life. The `layout` modules and `tuning` also run
on the host.
"""

from vkasync.lang.privilege import Privilege, mark_privileged

mark_privileged(__name__, Privilege.SCHEDULER)
