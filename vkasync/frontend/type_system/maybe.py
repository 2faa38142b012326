"""How a value that may be None is held; see `optionals`."""

from typing import Any

IS_NONE = "this value is None; test it with `is None` before it is used"


class Maybe:
    """The class of a pair that stands for `T | None`. Making one on the host gives that value itself."""

    _fields = ("is_present", "value")

    def __new__(cls, is_present: bool, value: Any) -> Any:
        return value if is_present else None


def require_present(is_present: bool, error: type[Exception]) -> None:
    """An intrinsic. Unlike `require`, it stays with `checks=False`, since nothing may follow an absent reference."""
