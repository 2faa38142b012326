"""Which overflow checks stay. `tests/random_programs` tests that those which go could not have failed."""

import inspect

import vkasync as va
from vkasync.executor.compile import portable_options
from vkasync.ir.overflow import OverflowFault
from vkasync.link.program import link


@va.task
async def mostly_provable(a: va.Array[int], octets: va.Array[va.u8], n: int, m: int) -> int:
    found = 0
    for i in range(1, len(a)):
        found ^= (i + 1) ^ (i - 1) ^ (a[i] & 255) * 1000 ^ octets[i] * octets[0] ^ (i % 7 + 1) ^ (n + m) // 2
    steps, rest = 0, len(a)
    while steps < n:
        steps += 1
        found ^= rest & -rest
        rest >>= 1
    if n >= 2:
        found ^= (n - 2) ^ n // 3 ^ 1 << (m & 15)
    total = n + m  # stays
    found ^= total ^ (n + m)
    return found * 3  # stays


def test_only_checks_that_can_fail_stay():
    lines, first = inspect.getsourcelines(inspect.unwrap(mostly_provable))
    faults = link(mostly_provable, {}, portable_options(4)).faults
    checked = [fault.span.line - first for fault in faults if isinstance(fault, OverflowFault)]
    assert sorted(checked) == [index for index, line in enumerate(lines) if line.endswith("# stays\n")]
