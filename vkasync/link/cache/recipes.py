"""What a translation read, in a form with which another one can make the same reads."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from vkasync.frontend.reads import Accessor, Path, Reads, floats_in, replace_floats
from vkasync.frontend.traced_floats import Step, Tape
from vkasync.link.cache.description import Description, is_constant

_Place = tuple[int, Path]  # of a float: the number of the read, and the way into the tuple that it gave


class Uncheckable(Exception):
    """Something was read from an object that no other process can find."""


@dataclass
class Recipe:
    reads: list[tuple[Accessor, int, Hashable]]  # the owner is a position in the description so far
    inputs: list[_Place]  # the floats that travel as data
    tape: list[Step]
    #: The values that they all had, to tell which have changed.
    floats: dict[_Place, str] = field(compare=False)


def start(given: tuple[object, ...], reads: Reads) -> Description:
    description = Description()
    description.add((reads, builtins, *given))
    return description


def describe(given: tuple[object, ...], reads: Reads) -> tuple[Recipe, Description]:
    """The description lacks the tape's outcomes, as storing a program can add to them."""
    description, recipe = start(given, reads), Recipe([], [], reads.tape.steps, {})
    numbers = {}
    for key, (accessor, owner, name, value) in reads.log.items():
        if id(owner) not in description.positions:
            if is_constant(owner) and not any(key == each for each, _ in reads.inputs):
                continue
            raise Uncheckable
        number = numbers[key] = len(recipe.reads)
        recipe.reads.append((accessor, description.positions[id(owner)], name))
        recipe.floats |= {(number, path): float(each).hex() for path, each in floats_in(value)}
        description.add_read(
            owner, name, _masked(value, {path for each, path in reads.inputs if each == key})
        )
    recipe.inputs = [(numbers[key], path) for key, path in reads.inputs]
    return recipe, description


def follow(recipe: Recipe, given: tuple[object, ...], changed: set[tuple[Any, Path]]) -> Description:
    """Makes the reads again. Adds to `changed` the floats that have changed, now or before."""
    description, floats, inputs = start(given, reads := Reads()), {}, set(recipe.inputs)
    for number, (accessor, position, name) in enumerate(recipe.reads):
        owner, masked = description.objects[position], set()
        value = reads.read(accessor, owner, name)
        for path, each in floats_in(value):
            floats[place := (number, path)] = each
            if place in inputs:
                masked.add(path)
            if place in inputs or recipe.floats.get(place) not in (None, float(each).hex()):
                changed.add(((id(owner), name), path))
        description.add_read(owner, name, _masked(value, masked))
    reads.tape = Tape.replay(recipe.tape, [floats[place] for place in recipe.inputs])
    finish(description, reads)
    return description


def finish(description: Description, reads: Reads) -> None:
    steps = (
        f"{getattr(each.function, '__qualname__', each.function)} {each.arguments}"
        for each in reads.tape.steps
    )
    description.add((*steps, *reads.tape.outcomes()))


def _masked(value: object, paths: set[Path]) -> object:
    """With a class in place of each of those floats."""
    if not paths:
        return value
    return replace_floats(value, lambda path, each: ("varies", type(each)) if path in paths else each)
