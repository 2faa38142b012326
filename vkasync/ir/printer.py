"""Shows IR as indented text, for error messages, snapshots and debugging."""

from __future__ import annotations

from collections import Counter

from vkasync.ir.nodes import (
    Block,
    Break,
    Buffer,
    Const,
    Exit,
    If,
    Instr,
    Loop,
    Operand,
    Stmt,
    Switch,
    Type,
    Var,
)


def format_body(body: list[Stmt]) -> str:
    """One statement a line. Different variables of one name appear as `x`, `x.1`, `x.2` and so on."""
    printer = _Printer()
    printer.body(body, 0)
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Var | Buffer | Block, str] = {}
        self._taken: Counter[str] = Counter()

    def body(self, body: list[Stmt], depth: int) -> None:
        if not body:
            self._line(depth, "pass")
        for statement in body:
            self._statement(statement, depth)

    def _statement(self, statement: Stmt, depth: int) -> None:
        match statement:
            case Instr():
                self._line(depth, self._instruction(statement))
            case If():
                self._section(depth, f"if {self._operand(statement.condition)}", statement.then)
                if statement.otherwise:
                    self._section(depth, "else", statement.otherwise)
            case Switch():
                self._line(depth, f"switch {self._operand(statement.selector)}:")
                for values, body in statement.cases:
                    self._section(depth + 1, f"case {', '.join(map(str, values))}", body)
            case Loop():
                bound = "" if statement.trips is None else f" at most {statement.trips} times"
                self._section(depth, f"loop{bound}", statement.body)
            case Break():
                self._line(depth, "break")
            case Block():
                self._section(depth, self._name(statement), statement.body)
            case Exit():
                self._line(depth, f"exit {self._name(statement.block)}")
            case _:
                self._unknown(statement, depth)

    def _instruction(self, instr: Instr) -> str:
        operands = [self._operand(arg) for arg in instr.args]
        if instr.buffer is not None and operands:
            operands[:1] = [f"{self._name(instr.buffer)}[{operands[0]}]"]
        elif instr.element is not None and len(operands) >= 3:
            operands[:3] = [f"{instr.element}@({operands[0]}, {operands[1]})[{operands[2]}]"]
        return f"{self._targets(instr)}{instr.op.name.lower()} {', '.join(operands)}".rstrip()

    def _unknown(self, statement: Stmt, depth: int) -> None:
        operands = ", ".join(self._operand(operand) for operand in statement.reads())
        heading = f"{self._targets(statement)}{type(statement).__name__}({operands})"
        if not statement.bodies():
            self._line(depth, heading)
        for index, body in enumerate(statement.bodies()):
            self._section(depth, "and" if index else heading, body)

    def _targets(self, statement: Stmt) -> str:
        targets = ", ".join(f"{self._name(var)}: {var.type}" for var in statement.writes())
        return f"{targets} = " if targets else ""

    def _operand(self, operand: Operand) -> str:
        if not isinstance(operand, Const):
            return self._name(operand)
        if operand.type is Type.BOOL:
            return "true" if operand.value else "false"
        return f"{operand.value}_{operand.type}"

    def _name(self, thing: Var | Buffer | Block) -> str:
        if thing not in self._names:
            stem = "block" if isinstance(thing, Block) else thing.name or "_"
            self._names[thing] = f"{stem}.{self._taken[stem]}" if self._taken[stem] else stem
            self._taken[stem] += 1
        return self._names[thing]

    def _section(self, depth: int, heading: str, body: list[Stmt]) -> None:
        self._line(depth, f"{heading}:")
        self.body(body, depth + 1)

    def _line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)
