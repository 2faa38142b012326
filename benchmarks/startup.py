"""How long a new process takes to its first result, and how long large programs take to compile.

Run it with `python -m benchmarks.startup`. Every figure comes from a process of its own.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

_TIMER = """\
import json, time
import numpy
laps, last = {{}}, time.{clock}()
def lap(name):
    global last
    laps[name], last = time.{clock}() - last, time.{clock}()
import vkasync as va
lap("import")
{body}
print(json.dumps(laps))
"""
_FIRST_RESULT = """
{tasks}
executor = va.Executor()
lap("open")
assert executor.run(main(10)) == 55
lap("run")
"""
_PROGRAMS = {
    "joins": """
@va.task
async def main(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(main(n - 1), main(n - 2))
    return a + b
""",
    "channel": """
@va.task
async def produce(channel: va.Channel[int], n: int) -> None:
    for i in range(n + 1):
        await channel.send(i)
    channel.close()

@va.task
async def main(n: int) -> int:
    channel, total = va.Channel[int](4), 0
    async with va.TaskGroup() as group:
        group.spawn(produce(channel, n))
        async for item in channel:
            total += item
    return total
""",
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


def _measure(folder: Path, body: str, clock: str, **settings: str) -> dict[str, float]:
    script = folder / "script.py"
    script.write_text(_TIMER.format(clock=clock, body=body))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
        # An installed package has its bytecode, which a checkout may lack.
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "VKASYNC_CACHE_DIR": str(folder / "cache"),
        "MESA_SHADER_CACHE_DIR": str(folder),
        "__GL_SHADER_DISK_CACHE_PATH": str(folder),
    }
    command = [sys.executable, "-W", "ignore", str(script)]
    output = subprocess.run(command, env=environment | settings, stdout=subprocess.PIPE, check=True).stdout
    laps: dict[str, float] = json.loads(output.splitlines()[-1])
    return laps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; by default, wall time")
    parser.add_argument("--repeats", type=int, default=5, help="later processes, whose median is shown")
    parser.add_argument("--tasks", type=int, nargs="*", default=[50, 500], help="sizes of the large programs")
    options = parser.parse_args()
    clock = "process_time" if options.cpu_time else "perf_counter"
    with tempfile.TemporaryDirectory(prefix="vkasync-startup-") as name:
        folder = Path(name)
        _measure(folder, "va.Executor()", clock)
        print("Seconds after importing NumPy. The total leaves out opening the device.")
        print(f"{'':24}{'import':>8}{'open':>8}{'run':>8}{'total':>8}")
        for program, tasks in _PROGRAMS.items():
            runs = [
                _measure(folder, _FIRST_RESULT.format(tasks=tasks), clock) for _ in range(1 + options.repeats)
            ]
            for label, some in (("first", runs[:1]), ("later", runs[1:])):
                laps = {lap: statistics.median(each[lap] for each in some) for lap in some[0]}
                figures = "".join(f"{each:8.3f}" for each in (*laps.values(), laps["import"] + laps["run"]))
                print(f"{f'{program}, {label} process':24}{figures}", flush=True)
        for count in options.tasks:
            body = "".join(
                _ONE_OF_MANY.format(own=n, left=(2 * n + 1) % count, right=(2 * n + 2) % count)
                for n in range(count)
            )
            body += 'lap("define")\nva.compile(task0)\nlap("compile")'
            first, later = (_measure(folder, body, clock)["compile"] for _ in range(2))
            print(f"{count} tasks to SPIR-V: {first:.2f} s, and {later:.2f} s in a later process", flush=True)


if __name__ == "__main__":
    main()
