"""Many small tasks that check themselves with `assert`, compiled into one program because each is slow."""

import inspect
from functools import cached_property

import numpy as np
import pytest

import vkasync as va


class Cases:
    """Each case takes `one`, which is 1 but not to the compiler, and `a`, which holds 0 to 23."""

    def __init__(self, **options):
        self.options = options
        self.tasks, self.errors, self.in_python = [], [], []

    def add(self, function, error=None):
        self.tasks.append(va.task(function))
        self.errors.append(error)

    def like_python(self, function):
        """A case that CPython runs too, which vouches for its assertions."""
        self.in_python.append(len(self.tasks))
        self.add(function)

    def raises(self, error, match=None):
        return lambda function: self.add(function, (error, match))

    @cached_property
    def main(self):
        tasks = tuple(self.tasks)

        @va.task
        async def main(which: int, one: int, a: va.Array[int]) -> int:
            for index, case in enumerate(tasks):
                if which == index:
                    await case(one, a)
                    return index
            return -1

        return main

    def each(self):
        return pytest.mark.parametrize("which", range(len(self.tasks)), ids=[t.__name__ for t in self.tasks])

    def check(self, which):
        if which in self.in_python:
            with pytest.raises(StopIteration):
                inspect.unwrap(self.tasks[which])(1, np.arange(24)).send(None)
        call = self.main(which, 1, np.arange(24, dtype=np.int32))
        if self.errors[which] is None:
            assert va.run(call, **self.options) == which
        else:
            with pytest.raises(self.errors[which][0], match=self.errors[which][1]):
                va.run(call, **self.options)
