"""Some drivers silently cut loops short, or mix up lanes that leave one early. That must never reach a result."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.device.probes import words
from vkasync.frontend import intrinsics as gpu


def shuffle_bits(state: va.u32, trips: va.u32) -> tuple[va.u32, va.u32]:
    """It has no closed form, so the loop has to run."""
    done = va.u32(0)
    while done < trips:
        state = va.u32(state * 2654435761) ^ state >> 13
        done += 1
    return state, done


@program
def loop_once() -> None:
    lane = gpu.lane_index()
    words()[1 + 2 * lane], words()[2 + 2 * lane] = shuffle_bits(lane + 1, words()[0])


@program
@va.task
async def loop_for_long(trips: va.u32) -> tuple[va.u32, va.u32]:
    return shuffle_bits(va.u32(1), trips)


@case()
def loop_cap_is_known(bench: Bench) -> None:
    """The self-test tries a short loop; this finds a cap that lies beyond it."""
    trips = bench.size(1_000, 1_100_000, 1_100_000)
    done = bench.probe(loop_once, 1, [trips, *[0] * 2 * bench.width])[2::2]
    if bench.loop_cap is None:
        expect_array(done, np.full(bench.width, trips), "the number of iterations")
    else:
        require(
            bench.loop_cap <= done.min() <= done.max() < trips, f"the cap is {bench.loop_cap}, not {done}"
        )


@case()
def tasks_loop_past_any_cap(bench: Bench) -> None:
    trips = bench.size(2_000, 200_000, 200_000)
    expect(bench.run(loop_for_long(trips)), shuffle_bits(1, trips), "(state, iterations)")


@program
def search_apart() -> None:
    """Each lane looks for the first word that is at least its number."""
    lane, position = gpu.lane_index(), va.u32(0)
    while True:
        found = words()[position]
        if found >> 8 >= lane:
            break
        position += 1
    words()[128 + lane] = found


@case()
def lanes_keep_what_they_loaded_in_a_loop(bench: Bench) -> None:
    """The other lanes go round again after one has left."""
    keys = np.arange(128) << 8 | 7
    found = bench.probe(search_apart, 1, [*keys.tolist(), *[0] * bench.width])[128:]
    expect_array(found, keys[: bench.width], "what each lane loaded last")
