"""What runs on the device besides users' tasks, written in the same language. Private.

`worker` is the main loop, and `docs/architecture.md` draws a task's life. `layout` alone also runs on the host.
"""
