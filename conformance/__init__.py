"""The suite behind `vkasync conformance`. Private; `docs/conformance.md` says how to run and extend it.

`runner` plans a run and hands each case to a `child` process through `supervisor`, so it never loads a driver.
The cases are under `cases`, where `catalogue` finds them, and each gets a `bench` to run its programs on.
"""
