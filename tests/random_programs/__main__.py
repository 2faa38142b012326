"""Compares many programs: python -m tests.random_programs --seeds 0:100"""

import argparse
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import vkasync as va
from tests.random_programs.comparison import compare, load
from tests.random_programs.programs import generate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
    parser.add_argument("--seeds", default="0:20", metavar="A:B")
    parser.add_argument("--device", type=lambda text: int(text) if text.isdigit() else text)
    parser.add_argument("--subgroup-size", type=int)
    parser.add_argument("--slice-ms", type=float, default=500)
    parser.add_argument("--tasks", type=int, default=5, help="in each program")
    options = parser.parse_args()
    folder, totals, failed = Path(tempfile.mkdtemp(prefix="vkasync-random-")), Counter(), []
    for seed in range(*map(int, options.seeds.split(":"))):
        program, path, start = generate(seed, options.tasks), folder / f"seed_{seed}.py", time.monotonic()
        print(f"seed {seed}: ", end="", flush=True)
        try:
            with va.Executor(options.device, options.subgroup_size, slice_ms=options.slice_ms) as executor:
                counts = compare(executor, program, load(program.device_source, path))
        except Exception:
            failed.append(seed)
            print(f"FAILED, see {path}\n{traceback.format_exc(limit=-3)}", flush=True)
        else:
            path.unlink()
            totals += counts
            print(f"{dict(counts)} in {time.monotonic() - start:.1f} s", flush=True)
    print(f"{dict(totals)}; failed seeds: {failed or 'none'}")
    if not failed:
        folder.rmdir()
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
