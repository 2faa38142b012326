"""Makes an exception that only some lanes of a subgroup task raise go to its handler with all of them.

A lane that throws skips to the nearest place where the lanes meet. There they look whether any has thrown, and
take the exception of the first. Where the whole `try` stands under a branch that varies, or some lanes may already
have jumped out of it, there is no such place before the handler, and each lane handles its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, Op, Stmt, Type, Var
from vkasync.ir.tasks import LANE, Throw
from vkasync.passes.uniformity import Uniformity
from vkasync.passes.webs import End

_Path = tuple[tuple[list[Stmt], Stmt], ...]  # the statements around one, outermost first, each with its list


class _Site(NamedTuple):
    throw: Throw
    exit: ir.Exit
    path: _Path


def _sites(body: list[Stmt], path: _Path = ()) -> Iterator[_Site]:
    for statement, following in zip(body, [*body[1:], None], strict=False):
        if isinstance(statement, Throw) and isinstance(following, ir.Exit):
            yield _Site(statement, following, path)
        for inner in statement.bodies():
            yield from _sites(inner, (*path, (body, statement)))


def gather_lane_throws(body: list[Stmt]) -> None:
    """More may vary after a meeting than at its throws, so this repeats until it finds no new one."""
    gathered: set[Throw] = set()
    while sites := [each for each in _sites(body) if each.throw not in gathered]:
        uniformity = Uniformity(body, {each for site in sites for each in (site.throw, site.exit)})
        for statements in list(ir.bodies_in(body)):  # the analysis has added `End`s to them
            statements[:] = (each for each in statements if not isinstance(each, End))
        if not (found := _add_meetings(sites, uniformity)):
            for site in (each for each in sites if each.exit not in uniformity.divergent):
                _take_first_lanes(site.throw, uniformity)
            return
        gathered |= found


def _take_first_lanes(throw: Throw, uniformity: Uniformity) -> None:
    """For an exception that all lanes raise, each perhaps with its own arguments."""
    builder = Builder()
    for copy in throw.body:
        if uniformity.cause_among(copy, copy.reads()):
            builder.assign(copy.writes()[0], builder.emit(Op.BROADCAST, Type.U32, *copy.reads(), ir.u32(0)))
        else:
            builder.add(copy)
    throw.body[:] = builder.out


def _add_meetings(sites: list[_Site], uniformity: Uniformity) -> set[Throw]:
    """Gives the throws that now lead to one."""
    meetings: dict[Stmt, list[_Site]] = defaultdict(list)
    lists: dict[Stmt, list[Stmt]] = {}
    for site in (each for each in sites if each.exit in uniformity.divergent):
        for statements, around in reversed(site.path):
            if around is site.exit.block:
                break
            if uniformity.reconverges_around(around):
                meetings[around].append(site)
                lists[around] = statements
                break
    for around, inside in meetings.items():
        at = lists[around].index(around)
        lists[around][at : at + 1] = _meeting_after(around, inside)
    return {site.throw for inside in meetings.values() for site in inside}


def _meeting_after(statement: Stmt, sites: list[_Site]) -> list[Stmt]:
    # Lanes that leave a block and lanes that throw must go to one place, if it holds an await.
    builder, skip = Builder(), statement if type(statement) is Block else Block([statement])
    handlers = {site.exit.block: (Var("thrown", Type.BOOL), site.throw) for site in sites}
    words = {handler: [each.writes()[0] for each in throw.body] for handler, (_, throw) in handlers.items()}
    for handler, (flag, _) in handlers.items():
        builder.out += [ir.copy(each, ir.zero(each.type)) for each in (flag, *words[handler])]
    for site in sites:
        site.throw.body.append(ir.copy(handlers[site.exit.block][0], ir.TRUE))
        site.exit.block = skip
    builder.add(skip)
    has_thrown: ir.Operand = ir.FALSE
    for flag, _ in handlers.values():
        has_thrown = builder.op(Op.OR, has_thrown, flag)
    with builder.when(builder.op(Op.ANY, has_thrown)):
        first = builder.emit(Op.FIRST, Type.U32, has_thrown)
        is_first = builder.op(Op.EQ, builder.convert(builder.snapshot(LANE), Type.U32), first)
        for handler, (flag, _) in handlers.items():
            with builder.when(builder.op(Op.ANY, builder.op(Op.AND, flag, is_first))):
                for word in words[handler]:
                    builder.assign(word, builder.emit(Op.BROADCAST, Type.U32, word, first))
                builder.add(ir.Exit(handler))
    return builder.out
