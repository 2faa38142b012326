"""Compares many programs: python -m tests.random_programs arithmetic --seeds 0:80"""

import argparse
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import vkasync as va
from tests.random_programs import arithmetic, arithmetic_oracle, comparison, programs


def compare_arithmetic(executors, seed, path):
    """All the devices must also raise for the same inputs."""
    module = arithmetic.generate(seed)
    main = comparison.load(module.source, path)
    (first, counts), *others = (arithmetic_oracle.compare(each, module, main) for each in executors)
    for outcomes, _ in others:
        for index, pair in enumerate(zip(first, outcomes, strict=True)):
            if pair[0] != pair[1]:
                which, case = divmod(index, len(module.programs[0].inputs))
                raise comparison.Disagreement(f"f{which}{module.programs[which].inputs[case]} gives {pair}")
    return counts + Counter(programs=len(module.programs))


def compare_control_flow(executors, seed, path):
    program = programs.generate(seed)
    main = comparison.load(program.device_source, path)
    return sum((comparison.compare(each, program, main) for each in executors), Counter())


KINDS = {"arithmetic": compare_arithmetic, "control-flow": compare_control_flow}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seeds", default="0:20", metavar="A:B")
    parser.add_argument("--device", nargs="+", default=[None], type=lambda t: int(t) if t.isdigit() else t)
    parser.add_argument("--subgroup-size", type=int)
    parser.add_argument("--slice-ms", type=float, default=500)
    options = parser.parse_args()
    folder, totals, failed = Path(tempfile.mkdtemp(prefix="vkasync-random-")), Counter(), []
    for seed in range(*map(int, options.seeds.split(":"))):
        path, start = folder / f"seed_{seed}.py", time.monotonic()
        print(f"seed {seed}: ", end="", flush=True)
        try:
            with ExitStack() as stack:
                executors = [
                    stack.enter_context(va.Executor(device, options.subgroup_size, slice_ms=options.slice_ms))
                    for device in options.device
                ]
                counts = KINDS[options.kind](executors, seed, path)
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
