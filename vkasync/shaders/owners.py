"""What the heap's table of owners says of a block's use, in the top two bits of the block's word."""

from enum import auto

from vkasync.lang.functions import atomic_store
from vkasync.lang.types import u32
from vkasync.shaders.heap import owner_table
from vkasync.shaders.layout import FromZero
from vkasync.shaders.tenancy.layout import RAISED
from vkasync.shaders.tenancy.tenant_accounts import ledger

USE_SHIFT = 30


class Use(FromZero):
    OWNED = auto()  # something will free it, and until then it keeps alive what it refers to
    LEAF = auto()  # the collector frees it once nothing refers to it; it refers to nothing
    REFERRING = auto()  # the same, but it may refer to other blocks
    FIRST_SCOPE = auto()  # as OWNED; see `sync.scopes`


def mark(block: u32, use: u32) -> None:
    """For a block that is still OWNED, and that no other task has seen yet."""
    table, index = owner_table(block)
    table[index] |= use << USE_SHIFT


def note_exception() -> None:
    """Until there is one, tasks free all the marked blocks that do not escape. It orders nothing."""
    atomic_store(ledger(), RAISED, 1)
