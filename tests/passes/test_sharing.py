"""Code for a container has atomics and fences only where other tasks may be using it."""

import pytest

import vkasync as va
from vkasync.ir import nodes as ir
from vkasync.ir.sharing import Question, Role, Sharing
from vkasync.link import pipeline


class Answered(Exception):
    pass


@va.task
async def add(items: list[int]) -> None:
    items.append(1)


@va.task
async def add_beside_a_spawn(items: list[int], same: list[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(add(same))
        items.append(2)


def program(form):
    @va.task
    async def body(n: int) -> int:
        a, b = [n], [n]
        if form == "awaited":
            await add(a)
        elif form == "apart":
            await va.join(add(a), add(b))
        elif form == "joined":
            await va.join(add(a), add(a))
        elif form == "range":
            await va.each(add(a) for _ in range(n))
        elif form == "read meanwhile":
            await va.each(a.append(len(a)) for _ in range(n))
        elif form == "reads another":
            rows = [b]
            await va.each(a.append(len(rows[0])) for _ in range(n))
        elif form == "reads it through memory":
            rows = [a]
            await va.each(a.append(len(rows[0])) for _ in range(n))
        elif form == "aliased":
            await add_beside_a_spawn(a, a)
        else:
            await add([a][0])
        return len(a)

    @va.task
    async def root(n: int) -> int:
        return await va.sum(body(i) for i in range(n))

    return root


@pytest.mark.parametrize(
    ("form", "is_alone", "is_watched"),
    [
        ("awaited", True, False),
        ("apart", True, False),
        ("joined", False, False),
        ("range", False, False),
        ("read meanwhile", False, True),
        ("reads another", False, False),
        ("reads it through memory", False, True),
        ("aliased", False, False),
        ("stored", False, True),
    ],
)
def test_what_an_append_is_told(monkeypatch, form, is_alone, is_watched):
    answers, answer_sharing = {}, pipeline.answer_sharing

    def watch(tasks, tallied):
        statements = (each for task in tasks for each in ir.walk(task.body))
        asked = {
            each.target: each.question
            for each in statements
            if isinstance(each, Sharing) and each.role is Role.ADDS
        }
        answer_sharing(tasks, tallied)
        for each in (each for task in tasks for each in ir.walk(task.body)):
            if getattr(each, "target", None) in asked:
                answers.setdefault(asked[each.target], set()).add(bool(each.args[0].value))
        raise Answered

    monkeypatch.setattr(pipeline, "answer_sharing", watch)
    with pytest.raises(Answered):
        va.run(program(form)(2), device="simulator", subgroup_size=4)
    assert (answers[Question.ALONE], answers[Question.WATCHED]) == ({is_alone}, {is_watched})
