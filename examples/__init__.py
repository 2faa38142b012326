"""Small programs that use vkasync. Run one with `python -m examples.fib`."""
