"""Which storage is kept until the run ends. Too little would dangle, and too much leaks."""

import pytest

import vkasync as va
from tests.random_programs.comparison import load
from vkasync.conformance import catalogue
from vkasync.link import pipeline
from vkasync.passes.lifetimes import keep_escaping_storage

PRELUDE = """\
import vkasync as va

@va.task
async def use(event: va.Event) -> None: event.set()
@va.task
async def same(event: va.Event) -> va.Event: return event
@va.task
async def make() -> tuple[int, va.Locks]: return 1, va.locks(3)
@va.task
async def read(array: va.Array[int]) -> int: return array[0]
@va.task
async def spawn_with(group: va.TaskGroup, event: va.Event) -> None: group.spawn(use(event))
@va.task
async def spawn_own(group: va.TaskGroup) -> None: group.spawn(use(va.Event()))
@va.task
async def post(events: va.Channel[va.Event], event: va.Event) -> None: await events.send(event)
@va.task
async def main(n: int, groups: va.Channel[va.TaskGroup], events: va.Channel[va.Event]) -> None:
    """
GROUP = "async with va.TaskGroup() as g:"

FREED = {
    "awaited in a loop": "for _ in range(n): await use(va.Event())",
    "given back": "await use(await same(va.Event()))",
    "made by each item": "await va.each(use(va.Event()) for _ in range(n))",
    "made before the block": f"e = va.Event()\n{GROUP}\n for _ in range(n): g.spawn(use(e))",
    "made once in each block": f"for _ in range(n):\n {GROUP} g.spawn(use(va.Event()))",
    "lent on by a child": f"{GROUP} g.spawn(spawn_with(g, va.Event()))",
    "a handle in each round": f"{GROUP}\n for _ in range(n): await g.spawn(use(await events.recv()))",
    "a select in each round": "for _ in range(n): await va.select(use(va.Event()), va.sleep(1))",
}
KEPT = {
    "returned": "await make()",
    "sent": "await events.send(va.events(2)[n])",
    "sent by a child": "await post(events, await same(va.Event()))",
    "carried": "e = va.Event()\nfor _ in range(n):\n f = va.Event()\n e.set()\n e = f",
    "lent in each round": f"{GROUP}\n for _ in range(n): g.spawn(use(va.Event()))",
    "lent in each round by a callee": f"{GROUP}\n for _ in range(n): await spawn_with(g, va.Event())",
    "a view lent in each round": f"{GROUP}\n for _ in range(n): g.spawn(read(va.local(int, 4)[n:]))",
    "lent to an outer group": f"{GROUP}\n for _ in range(n):\n  async with va.TaskGroup(): g.spawn(use(va.Event()))",
    "lent to a passed group": f"{GROUP} await spawn_own(g)",
    "lent by each item": f"{GROUP} await va.each(spawn_with(g, va.Event()) for _ in range(n))",
    "lent to a received group": f"{GROUP} (g if n else await groups.recv()).spawn(use(va.Event()))",
    "renewed while lent": f"e = va.Event()\nfor _ in range(n):\n {GROUP} g.spawn(use(e)); e = va.Event()",
    "a handle's result": f"{GROUP}\n h = g.spawn(same(va.Event()))",
}


@pytest.fixture
def keeps_storage(monkeypatch):
    """Stops each build at the decision, as the rest takes seconds."""

    class Decided(Exception):
        pass

    def decide(tasks):
        raise Decided(keep_escaping_storage(tasks))

    def build(task):
        with pytest.raises(Decided) as decided:
            va.compile(task)
        return decided.value.args[0]

    monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
    monkeypatch.setattr(pipeline, "keep_escaping_storage", decide)
    return build


@pytest.mark.parametrize("name", FREED | KEPT)
def test_only_what_escapes_is_kept(name, keeps_storage, tmp_path):
    source = PRELUDE + (FREED | KEPT)[name].replace("\n", "\n    ") + "\n"
    assert keeps_storage(load(source, tmp_path / "lifetime.py")) == (name in KEPT)


def test_the_conformance_programs_can_show_a_leak(keeps_storage):
    """A run that keeps storage reports no live frames, whatever it has leaked."""
    programs = [each for each in catalogue.programs_in() if each.name.startswith("concurrency.")]
    assert [each.name for each in programs if keeps_storage(each.code)] == ["concurrency.outlive"]
