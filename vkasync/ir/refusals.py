"""Refuses a program, pointing at the user's own line."""

from __future__ import annotations

from typing import NoReturn

from vkasync.ir.nodes import Span
from vkasync.lang import stand_ins
from vkasync.lang.errors import CompileError


def refuse_at(span: Span, message: str, remedy: str) -> NoReturn:
    in_user_code: Span | None = span
    while in_user_code and (in_user_code.is_privileged or in_user_code.file == stand_ins.__file__):
        in_user_code = in_user_code.caller
    span = in_user_code or span
    error = CompileError(message, remedy, span.file, span.line, span.columns)
    while span.caller:
        span = span.caller
        error.add_note(f'Called from "{span.file}", line {span.line}, in {span.function}')
    raise error from None
