"""Placeholders, in device code, for values that are chosen when a program is linked."""

from __future__ import annotations

import dataclasses
from typing import TypeVar, cast

_Record = TypeVar("_Record")


@dataclasses.dataclass(frozen=True)
class Linked:
    """Stands for the field of that name in the options of the program being compiled."""

    name: str


class _Placeholders:
    def __init__(self, names: list[str]) -> None:
        vars(self).update({name: Linked(name) for name in names})


def placeholders(record: type[_Record]) -> _Record:
    """Has the type of the dataclass `record`, and a `Linked` for each of its fields."""
    return cast(_Record, _Placeholders([field.name for field in dataclasses.fields(record)]))  # type: ignore[arg-type]
