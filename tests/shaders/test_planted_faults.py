"""The suite can fail: each fault here is planted in the real scheduler, and some case must catch it."""

from contextlib import closing

import pytest

import vkasync as va
from tests.executor.soak import TREE as TREE_KIND
from tests.executor.soak import tenant
from vkasync.conformance import catalogue
from vkasync.conformance.child import Responder
from vkasync.executor.dispatching.mailbox import Mailbox
from vkasync.frontend import intrinsics
from vkasync.shaders import crews, deque, gathering, heap, invitations, joins, offers, state, teams, worker
from vkasync.shaders.containers import index
from vkasync.shaders.layout import CLAIMED, Area, Setting
from vkasync.shaders.state import area, setting
from vkasync.shaders.sync import direct_handoff, guard
from vkasync.shaders.tenancy.layout import Topic

TREE = "scheduler.irregular_tree[many]"
JOINS = "scheduler.wide_ragged_joins[many]"
LONE_RECEIVER = "concurrency.channel_is_freed_after_its_receiver_wakes[many]"
REMOVALS = "containers.a_removed_key_is_counted_afresh[many]"
ARRIVALS = CLAIMED + 1  # an unused word of the control area, which each dispatch zeroes
real_main = worker.main


def nothing():
    pass


def main_after_all_have_started():
    if intrinsics.lane_index() == 0:
        va.atomic_add(area(Area.CONTROL), ARRIVALS, 1)
    while intrinsics.any_lane(va.atomic_load(area(Area.CONTROL), ARRIVALS) < setting(Setting.WORKERS)):
        pass
    real_main()


def the_next_worker():
    return (state.worker.index + 1) % setting(Setting.WORKERS)


def first_failure(name, width, seeds):
    with closing(Responder(catalogue.BUILT_IN, "simulator", width)) as responder:
        for seed in seeds:
            result = responder.run(name, seed)
            if result.status != "passed":
                assert result.status == "failed"
                return result.detail
    return None


@pytest.mark.parametrize(("case", "width"), [(TREE, 4), (TREE, 64), (JOINS, 8), (JOINS, 64)])
def test_the_cases_pass_with_nothing_planted(case, width):
    assert first_failure(case, width, [None, 3]) is None


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (offers, "release", nothing),
        (offers, "acquire", nothing),
        (joins, "atomic_add_release", va.atomic_add),
        (joins, "acquire", nothing),
        (deque, "sync_lanes", nothing),
    ],
    ids=["offer release", "steal acquire", "join release", "join acquire", "deque sync"],
)
def test_a_missing_fence_is_a_race(plant, module, name, replacement):
    plant(module, name, replacement)
    detail = first_failure(TREE, 4, range(16))
    assert detail.startswith("DataRace")
    assert "shaders" in detail, "it names the scheduler's lines"


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (invitations, "release", nothing),
        (invitations, "acquire", nothing),
        (invitations, "atomic_cas_release", va.atomic_cas),
        (gathering, "sync_lanes", nothing),
    ],
    ids=["invite release", "invitation acquire", "hand-over release", "gather sync"],
)
def test_a_missing_fence_of_a_phase_is_a_race(plant, module, name, replacement):
    plant(module, name, replacement)
    assert first_failure("scheduler.deep_narrow_trees[many]", 4, [None, *range(16)]).startswith("DataRace")


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("atomic_add_release", va.atomic_add), ("atomic_cas_release", va.atomic_cas), ("acquire", nothing)],
)
def test_a_missing_fence_of_a_crew_is_a_race(plant, name, replacement):
    plant(crews, name, replacement)
    assert first_failure("scheduler.each_queued_phase_sees_the_last[many]", 4, [None, 1]).startswith(
        "DataRace"
    )


@pytest.mark.parametrize(
    ("name", "replacement"),
    [("atomic_add_release", va.atomic_add), ("atomic_cas_release", va.atomic_cas), ("acquire", nothing)],
)
def test_a_missing_fence_of_an_index_is_a_race(plant, name, replacement):
    plant(index, name, replacement)
    assert first_failure(REMOVALS, 4, [None, *range(8)]).startswith("DataRace")


def keep_the_slots(handle, hashed, link, alone):
    pass


def test_an_index_that_keeps_removed_keys_shows(plant):
    plant(index, "forget", keep_the_slots)
    assert first_failure(REMOVALS, 4, [None])


def test_wide_workgroups_steal_too_so_a_missing_release_shows(plant):
    plant(offers, "release", nothing)
    assert first_failure(TREE, 64, [None]).startswith("DataRace")


def test_a_missing_release_of_freed_blocks_is_a_race(plant):
    plant(heap, "release", nothing)
    assert first_failure("scheduler.freed_blocks_serve_other_lanes[many]", 4, range(32)).startswith(
        "DataRace"
    )


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [(direct_handoff, "atomic_cas_release", va.atomic_cas), (guard, "acquire", nothing)],
    ids=["handoff release", "guard acquire"],
)
def test_a_missing_fence_of_a_channel_is_a_race(plant, module, name, replacement):
    plant(module, name, replacement)
    assert first_failure(LONE_RECEIVER, 4, range(32)).startswith("DataRace")


@pytest.mark.parametrize("width", [8, 64])
def test_a_hard_coded_width_of_32_is_caught(plant, width):
    plant(deque, "WIDTH", 32)
    assert first_failure(JOINS, 32, [None]) is None, "a test on NVIDIA's width alone would miss it"
    assert first_failure(JOINS, width, [None]).startswith(("UndefinedBehaviour", "DataRace", "WrongAnswer"))


def test_the_cases_reach_a_team_that_recruits(plant):
    plant(teams, "CONTENDED", 0)
    assert first_failure("subgroup.shuffled_kinds_by_ticket[many]", 16, [None]) is not None


def test_a_wait_on_another_workgroup_is_caught(plant):
    plant(worker, "main", main_after_all_have_started)
    assert first_failure(TREE, 4, [None]) is None, "it works while all workgroups run at once"
    detail = first_failure(TREE, 4, [0])
    assert detail.startswith("EndlessWait")
    assert "main_after_all_have_started" in detail


@pytest.mark.parametrize(
    ("name", "replacement", "case"),
    [
        ("release", nothing, "driver.release_then_acquire"),
        ("atomic_add_release", va.atomic_add, "driver.last_to_arrive_sees_all"),
    ],
)
def test_the_litmus_tests_depend_on_their_fences(plant, name, replacement, case):
    plant(intrinsics, name, replacement)
    assert first_failure(case, 4, [None]).startswith("DataRace")


def test_a_thief_that_takes_another_tenants_task_loses_nothing(plant, monkeypatch):
    """With honest hints that needs a race too rare to wait for."""
    messages, next_message = [], Mailbox.next_message
    monkeypatch.setattr(
        Mailbox, "next_message", lambda self: messages.append(next_message(self)) or messages[-1]
    )
    plant(offers, "find_victim", the_next_worker)
    with va.Executor("simulator", 4, 3) as ex:
        sizes, out = [7, 2, 3] * 4, ex.zeros(1, int)
        got = ex.map(tenant, [TREE_KIND] * 12, [out] * 12, sizes, range(12))
        assert got == [key << size for key, size in enumerate(sizes)] and ex.stats.live_frames == 0
    assert Topic.STRAY in [message[0] for message in messages if message]
