"""How long a new process takes to its first result, with empty caches and with full ones.

Run it with `python -m benchmarks.startup`. Every figure comes from a process of its own, and counts from after the
import and the opening of the device. Each program has caches of its own, the driver's too.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SCRIPT = """\
import time
import vkasync as va
{tasks}
{before}
start = time.{clock}()
{timed}
print(time.{clock}() - start)
"""
_FIB = """
@va.task
async def main(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(main(n - 1), main(n - 2))
    return a + b
"""
_PRODUCER = """
@va.task
async def produce(channel: va.Channel[int], n: int) -> None:
    for i in range(n + 1):
        await channel.send(i)
    channel.close()
"""
_CHANNEL = """
@va.task
async def main(n: int) -> int:
    channel, total = va.Channel[int](4), 0
    async with va.TaskGroup() as group:
        group.spawn(produce(channel, n))
        async for item in channel:
            total += item
    return total
"""
_SELECT = """
@va.task
async def main(n: int) -> int:
    wanted, silent, total = va.Channel[int](4), va.Channel[int](4), 0
    async with va.TaskGroup() as group:
        group.spawn(produce(wanted, 1000))
        for _ in range(n + 1):
            _, item = await va.select(wanted.recv(), silent.recv())
            total += item
        group.cancel()
    return total
"""
PROGRAMS = {
    "fib": _FIB,
    "a channel and a group": _PRODUCER + _CHANNEL,
    "select and cancel": _PRODUCER + _SELECT,
}
_ONE_OF_MANY = """
@va.task
async def task{own}(data: va.Array[int], n: int) -> int:
    total = {own}
    for i in range(n):
        total += data[i] // (i + 1)
    if total < 0:
        return total
    a, b = await va.join(task{left}(data, n - 1), task{right}(data, total))
    return a ^ b
"""


def many_tasks(count: int) -> str:
    """Each calls two others."""
    return "".join(
        _ONE_OF_MANY.format(own=n, left=(2 * n + 1) % count, right=(2 * n + 2) % count) for n in range(count)
    )


def _seconds(script: str, checkout: Path, folder: Path) -> float:
    """Runs the script with that checkout's vkasync, and with the caches in `folder`."""
    folder.mkdir(exist_ok=True)
    (folder / "script.py").write_text(script)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(checkout), *sys.path]),
        "VKASYNC_CACHE_DIR": str(folder / "cache"),
        "MESA_SHADER_CACHE_DIR": str(folder),
        "__GL_SHADER_DISK_CACHE_PATH": str(folder),
    }
    command = [sys.executable, "-W", "ignore", str(folder / "script.py")]
    return float(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()[-1]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; by default, wall time")
    parser.add_argument("--repeats", type=int, default=3, help="later processes, whose median is shown")
    parser.add_argument("--tasks", type=int, nargs="*", default=[500], help="sizes of the large programs")
    parser.add_argument(
        "--jobs", type=int, default=max((os.cpu_count() or 1) // 4, 1), help="programs at once"
    )
    parser.add_argument("--against", type=Path, help="another checkout, to measure in the same run")
    options = parser.parse_args()
    clock = "process_time" if options.cpu_time else "perf_counter"
    run = {"before": "executor = va.Executor()", "timed": "assert executor.run(main(10)) == 55"}
    scripts = {name: _SCRIPT.format(tasks=tasks, clock=clock, **run) for name, tasks in PROGRAMS.items()}
    for count in options.tasks:
        script = _SCRIPT.format(tasks=many_tasks(count), clock=clock, before="", timed="va.compile(task0)")
        scripts[f"{count} tasks to SPIR-V"] = script
    checkouts = {"": Path(__file__).parents[1]} | ({" (other)": options.against} if options.against else {})
    rows = [
        (name + label, script, path) for name, script in scripts.items() for label, path in checkouts.items()
    ]

    with tempfile.TemporaryDirectory(prefix="vkasync-startup-") as scratch:

        def measure(number: int) -> str:
            name, script, checkout = rows[number]
            first, *later = (
                _seconds(script, checkout, Path(scratch, str(number))) for _ in range(1 + options.repeats)
            )
            return f"{name:32}{first:10.2f}{statistics.median(later):10.3f}"

        print(f"{'Seconds in the':32}{'first':>10}{'later':>10} process")
        with ThreadPoolExecutor(options.jobs) as pool:
            for line in pool.map(measure, range(len(rows))):
                print(line, flush=True)


if __name__ == "__main__":
    main()
