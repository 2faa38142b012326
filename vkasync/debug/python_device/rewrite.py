"""Rewrites a function so that its `Sites` do its arithmetic. Lines, columns and variables stay as they were.

Every function takes its `Sites` as a first argument, and `<at>[n]` is the site of the node whose id is n.
The tree that is given is the front end's own, and is not changed.
"""

from __future__ import annotations

import ast
import copy
import sys
import weakref
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, TypeVar

from vkasync.frontend.scope import own_nodes

_Node = TypeVar("_Node", bound=ast.AST)
_AT, _ITEM = "<at>", "<item>"
_FRAMES_PER_LEVEL = 8
_codes: weakref.WeakKeyDictionary[ast.AST, CodeType] = weakref.WeakKeyDictionary()


def rewritten(function: FunctionType, node: Any) -> FunctionType:
    if node not in _codes:
        _codes[node] = _compile(function.__code__, node)
    code = _codes[node]
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _compile(original: CodeType, node: Any) -> CodeType:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(
        limit + _FRAMES_PER_LEVEL * sum(isinstance(each, ast.BinOp) for each in ast.walk(node))
    )
    try:  # a long sum is a deep tree
        bare = copy.copy(node)
        bare.args = copy.copy(node.args)
        bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        definition = _Rewriter().visit(bare)
        # The outer function never runs. It makes the names of the original's closure free in this one too.
        module: Any = ast.parse(f"def outer({', '.join(original.co_freevars)}): pass")
        if isinstance(definition, ast.Lambda):
            module.body[0].body = [ast.Expr(definition)]
        else:
            definition.name = "<function>"  # so that its own name is a global still
            module.body[0].body = [definition]
        code = compile(
            ast.fix_missing_locations(module), original.co_filename, "exec", dont_inherit=True, optimize=0
        )
    finally:
        sys.setrecursionlimit(limit)
    for _ in ("outer", "function"):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return _named(code, original.co_name).replace(co_qualname=original.co_qualname)


def _named(code: CodeType, name: str) -> CodeType:
    """An item of a generator is part of the function around it, as in a device's tracebacks."""
    if code.co_name not in ("<function>", "<genexpr>", "<listcomp>") and code.co_varnames[1:2] != (_ITEM,):
        name = code.co_name
    inner = (_named(each, name) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_name=name, co_consts=tuple(inner))


def _placed(new: _Node, node: Any) -> _Node:
    return ast.copy_location(new, node)


def _at(node: Any, name: str | None = None, *, site: bool = False) -> ast.expr:
    """Python takes the line of a method call from the end of its attribute."""
    found: ast.expr = ast.Name(_AT, ast.Load())
    found = ast.Subscript(found, ast.Constant(id(node)), ast.Load()) if site else found
    return _at_start(ast.Attribute(found, name, ast.Load()) if name else found, node)


def _site(node: ast.AST, method: str | None, *args: ast.expr) -> ast.Call:
    return _placed(ast.Call(_at(node, method, site=True), list(args), []), node)


def _control(node: ast.AST, method: str, *args: ast.expr) -> ast.Call:
    return _placed(ast.Call(_at(node, method), [ast.Constant(id(node)), *args], []), node)


def _at_start(new: _Node, node: Any) -> _Node:
    """Places all of it there, with no width, so that it adds no line to those that run."""
    for each in ast.walk(new):
        each.lineno = each.end_lineno = node.lineno  # type: ignore[attr-defined]
        each.col_offset = each.end_col_offset = node.col_offset  # type: ignore[attr-defined]
    return new


def key_operands(key: ast.expr) -> list[ast.expr]:
    """The expressions in a subscript."""
    if isinstance(key, ast.Slice):
        return [bound for bound in (key.lower, key.upper, key.step) if bound]
    if isinstance(key, ast.Tuple) and any(isinstance(item, ast.Slice) for item in key.elts):
        return [inner for item in key.elts for inner in key_operands(item)]
    return [key]


def element_of(target: ast.expr) -> ast.Subscript:
    """`a[i]`, for `a[i]` or `a[i].x.y`."""
    return target if isinstance(target, ast.Subscript) else element_of(target.value)  # type: ignore[attr-defined]


class _Rewriter:
    def __init__(self) -> None:
        self._can_await = False

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.visit(each) for each in node]
        if not isinstance(node, ast.AST) or isinstance(node, ast.pattern):
            return node
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            return self._target(node)
        return getattr(self, f"_{type(node).__name__}", self._inside)(node)

    def _inside(self, node: _Node, **instead: Any) -> _Node:
        new = copy.copy(node)
        for name, value in ast.iter_fields(node):
            setattr(new, name, instead[name] if name in instead else self.visit(value))
        return new

    def _function(self, node: Any) -> Any:
        arguments = self._inside(node.args)
        arguments.posonlyargs.insert(0, _placed(ast.arg(_AT), node))
        outer, self._can_await = self._can_await, isinstance(node, ast.AsyncFunctionDef)
        new = self._inside(node, args=arguments, decorator_list=[], returns=None, type_params=[])
        self._can_await = outer
        return new

    _FunctionDef = _AsyncFunctionDef = _Lambda = _function

    def _arg(self, node: ast.arg) -> ast.arg:
        return self._inside(node, annotation=None)

    def _AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return self._inside(node, annotation=ast.Constant(None)) if node.value else _placed(ast.Pass(), node)

    def _Name(self, node: ast.Name) -> ast.expr:
        return _site(node, None, node) if isinstance(node.ctx, ast.Load) else node

    def _choice(self, node: ast.expr) -> ast.expr:
        return _site(node, None, self._inside(node))

    _IfExp = _BoolOp = _choice

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        return _site(node, "apply", self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return (
            self._inside(node)
            if isinstance(node.op, ast.Not)
            else _site(node, "apply", self.visit(node.operand))
        )

    def _List(self, node: Any) -> ast.expr:
        items = _placed(ast.Tuple(self.visit(node.elts), getattr(node, "ctx", ast.Load())), node)
        return _site(node, "display", items) if isinstance(items.ctx, ast.Load) else items

    _Set = _List

    def _Dict(self, node: ast.Dict) -> ast.expr:
        return _site(node, "display", self._inside(node))

    def _Delete(self, node: Any) -> ast.stmt:
        deletions = [_site(each, "delete", *self._element(each)) for each in node.targets]
        return _placed(ast.Expr(ast.Tuple([*deletions], ast.Load())), node)

    def _Compare(self, node: ast.Compare) -> ast.expr:
        operands = self.visit([node.left, *node.comparators])
        if len(node.ops) == 1:
            return _site(node, "compare", ast.Constant(0), *operands)
        links = [_site(node, "link", ast.Constant(index), each) for index, each in enumerate(operands)]
        return _placed(ast.Compare(links[0], [ast.Lt() for _ in node.ops], [*links[1:]]), node)

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        return _site(node, "attribute", self.visit(node.value), ast.Constant(node.attr))

    def _element(self, node: ast.Subscript) -> list[ast.expr]:
        return [self.visit(each) for each in (node.value, *key_operands(node.slice))]

    def _Subscript(self, node: ast.Subscript) -> ast.expr:
        return _site(node, "item", *self._element(node))

    def _target(self, node: ast.expr) -> ast.expr:
        return _placed(
            ast.Attribute(_site(node, "place", *self._element(element_of(node))), "value", ast.Store()), node
        )

    def _AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        target, value = node.target, self.visit(node.value)
        if isinstance(target, ast.Name):
            old = _site(target, None, _placed(ast.Name(target.id, ast.Load()), target))
            return _placed(ast.Assign([target], _site(node, "apply", old, value)), node)
        place = _site(node, "fetch", *self._element(element_of(target)))
        return _placed(ast.Expr(_site(node, "update", place, value)), node)

    def _Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute):
            callee = _site(node, "method", self.visit(node.func.value))
        else:
            callee = _site(node, "callee", self.visit(node.func))
        return _site(node, None, self._inside(node, func=callee))

    def _Raise(self, node: ast.Raise) -> ast.stmt:
        return self._inside(node, exc=self._raised(node.exc), cause=self._raised(node.cause))

    def _raised(self, node: ast.expr | None) -> ast.expr | None:
        """The front end takes the call of a class together with its `raise`."""
        if not isinstance(node, ast.Call):
            return node
        return self._inside(node, func=_control(node, "maker", self.visit(node.func)))

    def _Match(self, node: ast.Match) -> ast.stmt:
        return self._inside(
            node, subject=_on_first_line(_site(node, "subject", self.visit(node.subject)), node)
        )

    def _Await(self, node: ast.Await) -> ast.expr:
        return _site(node, None, _placed(ast.Await(_control(node, "begin", self.visit(node.value))), node))

    def _GeneratorExp(self, node: Any) -> ast.expr:
        """Only the front end knows whether its items run in parallel, so it is written in both ways."""
        pair = [node.key, node.value] if isinstance(node, ast.DictComp) else []
        element = _placed(ast.Tuple(pair, ast.Load()), node) if pair else node.elt
        value, clauses = self.visit(element), self.visit(node.generators)
        parallel: ast.expr = _placed(ast.Await(_control(element, "finish", value)), element)
        whole = _generator_function(element, _in_turn(node, value, clauses))
        for clause in reversed(clauses):
            # A clause is its items and a function of one. That is an async generator, as a lambda cannot await.
            one = ast.comprehension(clause.target, ast.Name(_ITEM, ast.Load()), clause.ifs, 1)
            functions = [whole] * (clause is clauses[0]) + [
                _generator_function(element, ast.GeneratorExp(parallel, [one]))
            ]
            method = _at(clause.iter, "generator" if clause is clauses[0] else "clause")
            parallel = _placed(
                ast.Call(method, [ast.Constant(id(node)), clause.iter, *functions], []), clause.iter
            )
        return parallel

    def _comprehension_of(self, node: ast.expr) -> ast.expr:
        if _awaits(node):
            return _placed(ast.Await(_site(node, "collect_awaiting", self._GeneratorExp(node))), node)
        return _site(node, "collect", self._GeneratorExp(node))

    _ListComp = _SetComp = _DictComp = _comprehension_of

    def _tick(self, node: ast.stmt) -> ast.expr:
        """It is true."""
        if not self._can_await:
            return _at_start(_control(node, "watch"), node)
        paused = ast.Await(_control(node, "pause"))
        return _at_start(ast.BoolOp(ast.Or(), [_control(node, "has_fuel"), paused]), node)

    def _While(self, node: ast.While) -> ast.stmt:
        test = _placed(ast.BoolOp(ast.And(), [self._tick(node), self.visit(node.test)]), node.test)
        return self._inside(node, test=test)

    def _For(self, node: ast.For) -> ast.stmt:
        target = _placed(
            ast.Tuple([ast.Name(_AT, ast.Store()), self.visit(node.target)], ast.Store()), node.target
        )
        items = _on_first_line(_control(node, "rounds", self.visit(node.iter)), node)
        body = [_at_start(ast.Expr(self._tick(node)), node), *self.visit(node.body)]
        return self._inside(node, target=target, iter=items, body=body)

    def _AsyncFor(self, node: ast.AsyncFor) -> ast.stmt:
        return self._inside(node, iter=_control(node.iter, "receiving", self.visit(node.iter)))

    def _withitem(self, node: ast.withitem) -> ast.withitem:
        return self._inside(
            node, context_expr=_control(node.context_expr, "manager", self.visit(node.context_expr))
        )

    def _ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        return self._inside(node, type=node.type, body=self._shielded(node.body))

    def _shielded(self, body: list[ast.stmt]) -> list[ast.stmt]:
        item = ast.withitem(_at_start(_control(body[0], "shield"), body[0]))
        block = _at_start(ast.With([item], []), body[0])
        block.body = self.visit(body)
        return [block]

    def _Try(self, node: ast.Try) -> ast.stmt:
        """Neither handlers nor `finally` run in a task that has been stopped."""
        inner = self._inside(node, finalbody=[])
        if node.handlers:
            passing = ast.ExceptHandler(_control(node, "uncatchable"), None, [ast.Raise()])
            inner.handlers.insert(0, _at_start(passing, node.handlers[0]))
        if not node.finalbody:
            return inner
        first = node.finalbody[0]
        noting = _at_start(
            ast.ExceptHandler(None, None, [ast.Expr(_control(node, "unwind")), ast.Raise()]), first
        )
        guarded = _placed(
            ast.If(_at_start(_control(node, "cleans_up"), first), self._shielded(node.finalbody), []), first
        )
        return _placed(ast.Try([inner] if node.handlers else inner.body, [noting], [], [guarded]), node)


def _on_first_line(call: ast.Call, node: ast.stmt) -> ast.Call:
    call.end_lineno, call.end_col_offset = node.lineno, node.col_offset
    return call


def _generator_function(place: ast.expr, body: ast.expr) -> ast.expr:
    return _placed(
        ast.Lambda(ast.arguments([ast.arg(_AT), ast.arg(_ITEM)], [], None, [], [], None, []), body), place
    )


def _awaits(node: Any) -> bool:
    """Python evaluates the first iterable outside the generator."""
    inside, first = (
        sum(isinstance(each, ast.Await) for each in own_nodes([root]))
        for root in (node, node.generators[0].iter)
    )
    return inside > first


def _in_turn(node: ast.expr, value: ast.expr, clauses: Sequence[ast.comprehension]) -> ast.expr:
    """Python's own generator or comprehension. `<item>` has the first iterable, and what to call in each round."""
    first, tick = (ast.Subscript(ast.Name(_ITEM, ast.Load()), ast.Constant(at), ast.Load()) for at in (0, 1))
    loops = []
    for depth, clause in enumerate(clauses):
        items = ast.Call(
            _at(clause.iter, "each"), [ast.Constant(depth), clause.iter if depth else first, tick], []
        )
        target = ast.Tuple([ast.Name(_AT, ast.Store()), clause.target], ast.Store())
        loops.append(
            ast.comprehension(_placed(target, clause.target), _placed(items, clause.iter), clause.ifs, 0)
        )
    return _placed(
        (ast.GeneratorExp if isinstance(node, ast.GeneratorExp) or _awaits(node) else ast.ListComp)(
            value, loops
        ),
        node,
    )
