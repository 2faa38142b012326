"""Many threads submit at random, with faults, cancels and timeouts: python -m tests.executor.soak --seconds 600

Every future must end with its own answer or error, and nothing may be left behind.
"""

import argparse
import gc
import random
import sys
import time
from collections import Counter
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import vkasync as va
from tests.executor.hazards import HANG_SECONDS, HAZARDS, wait_until

TREE, RANGE, SCRATCH, FAULT, ENDLESS, RUNAWAY = range(6)
MEMORY = 1 << 21


@va.task
async def tree(depth: int, key: int, bad: int) -> int:
    """Gives `key << depth`, unless it has a leaf numbered `bad`. With a depth of 99 it never ends."""
    if depth == 0:
        if bad == 0:
            raise KeyError(key)
        return key
    while depth == 99:
        pass
    half = 1 << min(depth - 1, 30)
    a, b = await va.join(tree(depth - 1, key, bad), tree(depth - 1, key, va.i32(bad - half)))
    return a + b


@va.task
async def tenant(kind: int, out: va.Array[int], size: int, key: int) -> int:
    total = 0
    if kind == RANGE:
        total = await va.sum(tree(i % 3, key, -1) for i in range(size))
    elif kind == SCRATCH:
        scratch = va.alloc(int, 16 * size)  # never freed
        for i in range(len(scratch)):
            scratch[i] += key
        await va.yield_now()
        for cell in scratch:
            total += cell
    else:
        depth = 99 if kind == ENDLESS else 1 << 30 if kind == RUNAWAY else size % 11
        total = await tree(depth, key, key % (1 << size % 11) if kind == FAULT else -1)
    va.atomic_store(out, 0, total)
    return total


@va.host
def twice(n: int) -> int:
    if n < 0:
        raise LookupError(n)
    return 2 * n


@va.task
async def relay(source: va.Channel[int], sink: va.Channel[int]) -> None:
    async for n in source:
        await sink.send(await twice(n))
    sink.close()


def answer(kind, size, key):
    if kind == RANGE:
        return sum(key << i % 3 for i in range(size))
    return key * 16 * size if kind == SCRATCH else key << size % 11


def outcome_of(wait):
    try:
        return wait()
    except (KeyError, va.OutOfFrames, CancelledError) as error:
        return error


class Client:
    def __init__(self, ex, seed, largest):
        self.ex, self.chance, self.largest = ex, random.Random(seed), largest
        self.on_device = ex.zeros(1, int)

    def draw(self):
        return self.chance.randrange(1, self.largest), self.chance.randrange(1, 1000)

    def several(self):
        """Some may be cancelled, too late or not."""
        started = []
        for _ in range(self.chance.randrange(1, 5)):
            kind, (size, key) = self.chance.choice([TREE, RANGE, SCRATCH, FAULT]), self.draw()
            out = np.zeros(1, np.int32) if self.chance.random() < 0.5 else self.on_device
            future = self.ex.submit(tenant(kind, out, size, key), priority=self.chance.randrange(-2, 3))
            started.append((future, kind, out, size, key))
        for future, kind, out, size, key in started:
            cancelled = self.chance.random() < 0.2 and future.cancel()
            got = outcome_of(lambda future=future: future.result(HANG_SECONDS))
            if cancelled:
                assert isinstance(got, CancelledError), got
            elif kind == FAULT:
                assert isinstance(got, KeyError) and got.args == (key,), got
            else:
                assert got == answer(kind, size, key), (got, kind, size, key)
            assert out is self.on_device or out[0] == (got if isinstance(got, int) else 0)

    def cancelled(self):
        future = self.ex.submit(tenant(ENDLESS, self.on_device, 0, 0))
        time.sleep(self.chance.random() / 200)
        assert future.cancel() and future.cancelled()

    def timed_out(self):
        try:
            self.ex.run(tenant(ENDLESS, np.zeros(1, np.int32), 0, 0), timeout=self.chance.random() / 200)
        except TimeoutError:
            return
        raise AssertionError("an endless run ended")

    def runaway(self):
        cap = self.chance.choice([2048, 4096, 1 << 15])
        error = self.ex.submit(tenant(RUNAWAY, self.on_device, 0, 0), memory=cap).exception(HANG_SECONDS)
        assert isinstance(error, va.OutOfFrames) and f"memory={cap} " in str(error), error

    def uncapped_runaway(self):
        error = self.ex.submit(tenant(RUNAWAY, self.on_device, 0, 0)).exception(HANG_SECONDS)
        assert isinstance(error, va.OutOfFrames) and f"memory={MEMORY} " in str(error), error

    def mapped(self):
        kinds = self.chance.choices(
            [TREE, RANGE, SCRATCH, FAULT], [9, 9, 9, 1], k=self.chance.randrange(1, 20)
        )
        sizes, keys = zip(*(self.draw() for _ in kinds), strict=True)
        got = outcome_of(lambda: self.ex.map(tenant, kinds, [self.on_device] * len(kinds), sizes, keys))
        if FAULT in kinds:
            assert isinstance(got, KeyError) and got.args == (keys[kinds.index(FAULT)],), got
        else:
            assert got == list(map(answer, kinds, sizes, keys)), got

    def streamed(self):
        values = [self.chance.randrange(-1, 100) for _ in range(self.chance.randrange(10))]
        source, sink = self.ex.channel(int, 10), self.ex.channel(int, self.chance.randrange(3))
        future, got = self.ex.submit(relay(source, sink)), []
        try:
            for value in values:
                source.put(value)
            source.close()
            while True:
                got.append(sink.get(HANG_SECONDS))
        except va.ChannelClosed:
            assert got == [2 * value for value in values] and future.result(HANG_SECONDS) is None
        except LookupError as error:
            assert -1 in values and error is future.exception(HANG_SECONDS)


def soak(ex, seed, *, steps, threads=8, largest=200, everything=False):
    """Gives how often each thing was done. With `everything`, there are many kinds of program too."""
    weights = {
        "several": 60,
        "cancelled": 8,
        "timed_out": 8,
        "runaway": 8,
        "mapped": 10,
        "uncapped_runaway": 1,
    }
    hazards = {each.__name__: each for each in HAZARDS}
    weights |= {"streamed": 8} | dict.fromkeys(hazards, 4) if everything else {}

    def work(number):
        client = Client(ex, f"{seed} {number}", largest)
        names = client.chance.choices(list(weights), list(weights.values()), k=steps)
        for name in names:
            hazards[name](ex) if name in hazards else getattr(client, name)()
        return Counter(names)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)), Counter())


def footprint(ex):
    """Python's blocks, and the process's resident bytes."""
    assert ex.submit(tenant(TREE, np.zeros(1, np.int32), 1, 1)).result(HANG_SECONDS) == 2
    wait_until(lambda: ex.stats.live_frames == 0)  # a cancelled submission may still be cleaning up
    assert ex.stats.peak_memory <= MEMORY, ex.stats
    gc.collect()
    statm = Path("/proc/self/statm")
    return sys.getallocatedblocks(), int(statm.read_text().split()[1]) * 4096 if statm.exists() else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.executor.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--device")
    parser.add_argument("--subgroup-size", type=int)
    parser.add_argument("--workgroups", type=int)
    parser.add_argument("--resident", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    options = given.device, given.subgroup_size, given.workgroups, MEMORY
    with va.Executor(*options, resident=given.resident, seed=given.seed) as ex:
        end, done, footprints = time.monotonic() + given.seconds, Counter(), []
        while time.monotonic() < end:
            done += soak(ex, (given.seed, len(footprints)), steps=50, everything=True)
            footprints.append(footprint(ex))
            print(
                f"{done.total()} steps; {footprints[-1][0]} blocks, {footprints[-1][1] >> 20} MiB; {ex.stats}"
            )
    print(dict(done))
    (blocks, resident), (last_blocks, last_resident) = footprints[len(footprints) // 2], footprints[-1]
    assert last_blocks - blocks < 5000 and last_resident - resident < 64 << 20, "memory is not flat"


if __name__ == "__main__":
    main()
