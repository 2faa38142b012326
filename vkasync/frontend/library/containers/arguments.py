"""Fills a container with the items that the host has packed."""

from typing import Any

from vkasync.frontend.library.containers.storage import class_of, find_or_add, push


def fill(container: Any, count: Any, row_at: Any) -> None:
    for position in range(count):
        row = row_at(position)
        if class_of(container) is dict:
            container[row[0]] = row[1]
        elif class_of(container) is set:
            find_or_add(container, row[0])
        else:
            push(container, row[0])
