"""Operations on `str` and `bytes`, each of which arrives here as the array of its bytes.

UTF-8 keeps the order of code points, and no character's bytes occur inside another's. So bytes can be compared and
searched, and only counting has to know where characters start.
"""

from typing import Any

from vkasync.frontend.intrinsics import require
from vkasync.lang.types import u32

#: Arrow's view of a string, in a column; see `executor.interop.strings`.
VIEW_WORDS, INLINE_BYTES = 4, 12


def occurs_at(whole: Any, part: Any, start: int) -> bool:
    """The caller has made sure that there is room for it."""
    for index in range(u32(len(part))):
        if whole[u32(start) + index] != part[index]:
            return False
    return True


def equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and occurs_at(a, b, 0)


def starts_with(whole: Any, part: Any) -> bool:
    return len(whole) >= len(part) and occurs_at(whole, part, 0)


def ends_with(whole: Any, part: Any) -> bool:
    return len(whole) >= len(part) and occurs_at(whole, part, len(whole) - len(part))


def contains(whole: Any, part: Any) -> bool:
    for start in range(len(whole) - len(part) + 1):
        if occurs_at(whole, part, start):
            return True
    return False


def is_less(a: Any, b: Any) -> bool:
    for index in range(u32(min(len(a), len(b)))):
        x, y = a[index], b[index]
        if x != y:
            return x < y
    return len(a) < len(b)


def hashed(data: Any) -> u32:
    """FNV-1a."""
    state = u32(0x811C9DC5)
    for byte in data:
        state = (state ^ u32(byte)) * 0x01000193
    return state


def _starts_character(byte: Any) -> bool:
    return byte & 0xC0 != 0x80


def character_count(data: Any) -> int:
    count = u32(0)
    for byte in data:
        count += u32(_starts_character(byte))
    return int(count)


def recount(data: Any, before: Any, length: int, shift: u32) -> int:
    """`data` starts `shift` bytes after `before`. If it is most of that string, only the rest is counted."""
    cut = len(before) - len(data)
    if length == 0 or not (0 <= cut < len(data) and shift <= u32(cut)):
        return character_count(data)
    for index in range(u32(cut)):
        length -= _starts_character(before[index if index < shift else index + u32(len(data))])
    return length


def offset_of(data: Any, length: int, wanted: int, position: int, offset: int) -> int:
    """Where a character starts. It goes from the nearest of the ends and the character at `position` and `offset`."""
    if length == len(data):
        return wanted
    count = wanted - position
    if min(wanted, length - wanted) < abs(count):
        count, offset = (wanted, 0) if wanted < length - wanted else (wanted - length, len(data))
    step = 1 if count > 0 else -1
    while count != 0 and 0 <= offset + step <= len(data):
        offset += step
        if offset == 0 or offset == len(data) or _starts_character(data[offset]):
            count -= step
    return offset


def between(data: Any, start: int, stop: int) -> Any:
    return data[start:stop]


def character_starts(data: Any, count: int) -> Any:
    """With the end after them. None if all `count` characters have one byte."""
    if count == len(data):
        return None
    return [index for index in range(len(data) + 1) if index == len(data) or _starts_character(data[index])]


def character_at(data: Any, starts: Any, position: int) -> Any:
    start, stop = (position, position + 1) if starts is None else (starts[position], starts[position + 1])
    return data[start:stop]


def locate(words: Any, row: u32, code_bytes: u32, entry_words: u32) -> tuple[u32, u32]:
    """The offset and the size of a string in its column. `row` counts from the start of `words`."""
    entry = row
    if code_bytes != 0:
        at = row * code_bytes
        entry = (words[at >> 2] >> 8 * (at & 3)) & (u32(0xFFFFFFFF) >> 32 - 8 * code_bytes)
    is_view, at = entry_words == VIEW_WORDS, entry * entry_words
    first, last = words[at], words[at + (u32(3) if is_view else u32(1))]
    in_view = 4 * at + 4 if first <= INLINE_BYTES else last
    start, size = in_view if is_view else first, first if is_view else last - first
    end = 4 * u32(len(words))
    require(
        start <= end and size <= min(end - start, 0x7FFFFFFF), ValueError, "this column of strings is corrupt"
    )
    return start, size


def code_point(data: Any, is_utf8: bool) -> int:
    first = int(data[0]) if len(data) else 0
    size = 1 if first < 0x80 or not is_utf8 else 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    require(len(data) == size, TypeError, "ord() takes one character")
    point = first if size == 1 else first & 0x7F >> size
    for byte in data[1:4]:
        point = point << 6 | int(byte) & 0x3F
    return point
