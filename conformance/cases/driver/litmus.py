"""Message passing between workgroups, in the two forms that the scheduler uses. Nobody waits for anybody.

A driver that is too weak fails these only now and then, so they try many times.
"""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.device.probes import WIDTH, words, workgroup_count
from vkasync.frontend import intrinsics as gpu

ROUNDS = 8
PARTY = 4
UNSEEN = 1


@program
def pass_messages() -> None:
    """Planes of messages, flags and what was seen. One lane's acquire must serve its neighbour too."""
    lane, group = gpu.lane_index(), gpu.worker_index()
    plane = workgroup_count() * WIDTH * ROUNDS
    for turn in range(va.u32(ROUNDS)):
        own = (turn * workgroup_count() + group) * WIDTH
        other = (turn * workgroup_count() + (group ^ 1)) * WIDTH
        words()[own + lane] = own + lane + 2
        gpu.sync_lanes()
        gpu.release()
        va.atomic_store(words(), plane + own + lane, 1)
        arrived = lane == 0 and va.atomic_load(words(), plane + other + turn % WIDTH) == 1
        if arrived:
            gpu.acquire()
        gpu.sync_lanes()
        words()[2 * plane + own + lane] = words()[other + lane] if gpu.any_lane(arrived) else UNSEEN


@program
def count_down() -> None:
    """Planes of values, counters and sums. Lanes of PARTY workgroups share a counter, and the last adds up."""
    group = gpu.worker_index()
    plane = workgroup_count() * WIDTH * ROUNDS
    for turn in range(va.u32(ROUNDS)):
        first = ((turn * workgroup_count() + group) // PARTY * WIDTH + gpu.lane_index()) * PARTY
        words()[first + group % PARTY] = first + group % PARTY + 2
        if gpu.atomic_add_release(words(), plane + first, 1) == PARTY - 1:
            gpu.acquire()
            for member in range(first, first + PARTY):
                words()[2 * plane + first] += words()[member]


def _trials(bench: Bench) -> list[int]:
    """The number of workgroups in each."""
    return bench.size([PARTY, 2 * PARTY], [PARTY, 4 * PARTY, 256] * 3, [PARTY, 256, 4096] * 10)


@case()
def release_then_acquire(bench: Bench) -> None:
    delivered = 0
    for groups in _trials(bench):
        messages, _, seen = bench.probe(pass_messages, groups, np.zeros((3, ROUNDS, groups, bench.width)))
        sent = np.arange(2, 2 + seen.size).reshape(seen.shape)
        expect_array(messages, sent, "the messages")
        expected = np.where(seen == UNSEEN, UNSEEN, sent[:, np.arange(groups) ^ 1])
        expect_array(seen, expected, "what was read after seeing the flag")
        delivered += int(np.count_nonzero(seen != UNSEEN))
    # Relaxed loads may all be stale, which only the seeded simulator makes use of.
    require(delivered or bench.seed is not None, "no workgroup ever saw a flag, so nothing was tested")


@case()
def last_to_arrive_sees_all(bench: Bench) -> None:
    for groups in _trials(bench):
        parties = ROUNDS * groups * bench.width // PARTY
        _, counters, sums = bench.probe(count_down, groups, np.zeros((3, parties, PARTY)))
        expect_array(counters[:, 0], np.full(parties, PARTY), "the counters")
        expect_array(sums[:, 0], np.arange(2, 2 + parties * PARTY).reshape(parties, PARTY).sum(1), "the sums")
