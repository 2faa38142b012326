"""The exceptions that vkasync adds to Python's own."""

import linecache

_MOST_SHOWN = 20


class CompileError(Exception):
    """A task holds code that cannot run on a device with the meaning that it has in Python."""

    __module__ = "vkasync"

    def __init__(
        self,
        message: str,
        remedy: str,
        filename: str | None = None,
        lineno: int = 0,
        columns: tuple[int, int] = (0, 0),
    ) -> None:
        super().__init__(message, remedy, filename, lineno, columns)
        self.message = message
        self.remedy = remedy
        self.filename = filename
        self.lineno = lineno
        self._columns = columns
        self.others: list[CompileError] = []  # the first error of each of the program's other tasks

    def __str__(self) -> str:
        lines = [self.message]
        if self.filename is not None:
            lines += [f'  File "{self.filename}", line {self.lineno}', *self._excerpt()]
        lines.append(f"Remedy: {self.remedy}")
        for other in self.others[:_MOST_SHOWN]:
            lines += ["", f"In another task: {other}", *getattr(other, "__notes__", ())]
        if len(self.others) > _MOST_SHOWN:
            lines += ["", f"And {len(self.others) - _MOST_SHOWN} more errors, which are in `others`."]
        return "\n".join(lines)

    def _excerpt(self) -> list[str]:
        text = linecache.getline(self.filename or "", self.lineno).rstrip()
        if not text:
            return []
        indent = len(text) - len(text.lstrip())
        # The parser counts columns in UTF-8 bytes.
        start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in self._columns)
        return [f"    {text[indent:]}", "    " + " " * (start - indent) + "^" * max(end - start, 1)]


class DeviceError(RuntimeError):
    """There is no such device, width or feature, or the device can no longer be used."""

    __module__ = "vkasync"


class OutOfFrames(MemoryError):
    """The tasks of a run need more memory than the `memory` setting allows."""

    __module__ = "vkasync"


class ChannelClosed(Exception):
    """A task sent to a closed channel, or received from one that is closed and drained."""

    __module__ = "vkasync"


class Deadlock(RuntimeError):
    """Every task waits for another. The message lists them."""

    __module__ = "vkasync"
