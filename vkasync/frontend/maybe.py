"""How a value that may be None is held; see `optionals`."""

from typing import Any, NamedTuple

IS_NONE = "this value is None; test it with `is None` before it is used"


class Maybe(NamedTuple):
    """Its methods serve the host, which prints it, and `device="python"`."""

    is_present: bool
    value: Any  # zero unless it is present

    def get(self) -> Any:
        if not self.is_present:
            raise TypeError(IS_NONE)
        return self.value

    def __bool__(self) -> bool:
        return self.is_present and bool(self.value)

    def __repr__(self) -> str:
        return repr(self.value if self.is_present else None)

    def __format__(self, spec: str) -> str:
        return format(self.value if self.is_present else None, spec)
