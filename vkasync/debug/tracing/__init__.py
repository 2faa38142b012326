"""`Executor(trace=...)` and `vkasync profile`. The device's part is `shaders.trace`."""
