"""What lets the next operation on a tile be fused with the one that made it."""

from __future__ import annotations

from dataclasses import dataclass

from vkasync.frontend.context import Context
from vkasync.frontend.type_system.values import Tile
from vkasync.ir.nodes import Stmt


@dataclass(frozen=True)
class Fusible(Tile):
    last: Stmt  # of the code that made it

    def is_fresh(self, cx: Context) -> bool:
        """No code has been built since, so nothing else uses it, and what it was made from has not changed."""
        return bool(cx.out) and cx.out[-1] is self.last
