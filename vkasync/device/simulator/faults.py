"""What the simulator raises, and how its messages point at Python source."""

import linecache

from vkasync.ir.nodes import Span
from vkasync.lang.errors import DeviceError


class UndefinedBehaviour(DeviceError):
    """The kernel did something to which Vulkan gives no meaning."""


class DataRace(DeviceError):
    """Two lanes touched one location, one of them writing, and nothing ordered them."""


class EndlessWait(DeviceError):
    """The kernel waits for a write that no running invocation is going to make."""


class Fault(Exception):
    """Undefined behaviour, seen by code that does not know the line. `diagnosis` adds it."""


class Conflict(Exception):
    """The same for a race between the running instruction and an earlier one at `site`."""

    def __init__(self, location: str, workgroup: int, lane: int, site: int) -> None:
        super().__init__(location)
        self.location = location
        self.workgroup = workgroup
        self.lane = lane
        self.site = site


def excerpt(span: Span) -> str:
    """`span` and the calls that led to it, laid out as a traceback."""
    frames = []
    link: Span | None = span
    while link is not None:
        text = linecache.getline(link.file, link.line).strip()
        heading = f'  File "{link.file}", line {link.line}, in {link.function}'
        frames.append(f"{heading}\n    {text}" if text else heading)
        link = link.caller
    return "\n".join(reversed(frames))
