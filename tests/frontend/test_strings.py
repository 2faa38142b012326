"""`str` and `bytes` in tasks, against CPython."""

import itertools
import random
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import vkasync as va
from vkasync.debug.python_device import memory

PREFIX = "né"
WORDS = ["", "a", "ab", "abab", "b", "a\0", "né", "née", "ne\u0301", "\uffff", "😀", "a😀é" * 5, "z" * 13]


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


def facts(a, b):
    data = a.encode()
    order = (a == b, a != b, a < b, a <= b, a > b, a >= b, a in b, a.startswith(b), a.endswith(b))
    literals = (a == "né", "b" < a, a in ("a", "😀"), a in "a née", a.startswith(("z", PREFIX)), not a)
    slices = (a[1:-1] == b, len(a) > 1 and a[-2] == "😀", PREFIX.endswith(a), data[1:] < b"b", 169 in data)
    total = 0
    for byte in data:
        total += byte * 300
    bits = 0
    for flag in order + literals + slices:
        bits = 2 * bits + flag
    return bits, len(a), len(data) + len(PREFIX), total


@va.task
async def all_facts(left: va.Array[str], right: va.Array[str], out: va.Array2[int]) -> None:
    for i, (a, b) in enumerate(zip(left, right)):  # noqa: B905
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = facts(a, b)


def check_facts(executor, pairs):
    out = np.zeros((len(pairs), 4), np.int32)
    left, right = zip(*pairs, strict=True)
    executor.run(all_facts(list(left), np.array(right, object), out))
    assert [*map(tuple, out.tolist())] == [facts(*pair) for pair in pairs]


@pytest.mark.parametrize("ex", ["python"], indirect=True)
def test_operations_mean_what_they_do_in_python(ex):
    pairs = random.Random(0).sample(list(itertools.product(WORDS, WORDS)), 40)
    check_facts(ex, [*pairs, *zip(WORDS, WORDS, strict=True), ("née", "é"), ("ba", "abab"), ("abab", "ab")])


def test_they_do_on_a_driver_too(needs_vulkan):
    with va.Executor() as executor:
        check_facts(executor, list(itertools.product(WORDS, WORDS)))


class Found(NamedTuple):
    name: str
    kind: str
    tail: bytes


@va.task
async def kind_of(name: str, unknown: str = "?") -> str:
    match name:
        case "a" | "b":
            return "letter"
        case "":
            return unknown
    return name[:2]


@va.host
def size_on_host(name: str, names: va.Array[str]) -> int:
    return len(name) + 100 * list(names).index("b")


@va.task
async def greatest(
    names: va.Array[str], below: str, wanted: va.Const[str]
) -> tuple[Found, int, va.Array[str]]:
    best = ""
    for name in names[1:]:
        if best < name < below:
            best = name
    print(f"{best!r:>6}", wanted, best.encode())
    if best == wanted:
        raise KeyError(best)
    return Found(best, await kind_of(best), best.encode()[1:]), await size_on_host(best, names), names[-2:]


@pytest.mark.parametrize("make", [list, np.array, "device"])
def test_strings_reach_results_lines_exceptions_and_host_functions(ex, make, capsys):
    names = ["zz", "b", "née", "a"]
    names = ex.array(names) if make == "device" else make(names)
    found, size, last = ex.run(greatest(names, "o", "b"))
    assert (found, size, last.tolist()) == (("née", "né", "ée".encode()), 103, ["née", "a"])
    assert type(found.name) is str
    assert capsys.readouterr().out == " 'née' b b'n\\xc3\\xa9e'\n"
    assert [each[0].kind for each in ex.map(greatest, [names] * 2, ["b", "a"], wanted="b")] == ["letter", "?"]
    with pytest.raises(KeyError, match="'b'"):
        ex.run(greatest(names, np.str_("c"), "b"))


@pytest.mark.parametrize(
    ("names", "below", "error", "message"),
    [
        (["a", 1], "", TypeError, "item 1 of the argument `names`.*not int"),
        (["a", None], "", ValueError, r"item 1 of the argument `names`.*str \| None"),
        ("abc", "", TypeError, "`names`.*must be a list"),
        (np.array([["a"]]), "", TypeError, r"`names`.*shape \(1, 1\)"),
        (["\ud800"], "", ValueError, "`names`.*surrogate"),
        (["a"], b"a", TypeError, "`below`.*must be str, not bytes"),
    ],
)
def test_bad_arguments_are_named(ex, names, below, error, message):
    with pytest.raises(error, match=message):
        ex.run(greatest(names, below, "b"))


@va.task
async def character(text: str, index: int) -> str:
    return text[index]


def test_an_index_counts_characters(ex):
    assert ex.map(character, ["é😀a"] * 3, [1, -1, -3]) == ["😀", "a", "é"]
    with pytest.raises(IndexError, match="string index 3"):
        ex.run(character("é😀a", 3))


@va.task
async def weigh(names: va.Array[str | None], weights: dict[str, int]) -> dict[str | None, int]:
    totals: dict[str | None, int] = {"né": 1}
    for name in names:
        totals[name] = totals.get(name, 0) + (100 if name is None else weights[name[:1]])
    return totals


@pytest.mark.parametrize("ex", ["python"], indirect=True)  # `test_decoding` has them on the simulator
def test_strings_are_keys(ex):
    names = ["né", None, "née", "a", "né", "née"[:2], None]
    assert ex.run(weigh(names, {"n": 2, "a": 5})) == {"né": 7, None: 200, "née": 2, "a": 5}
    with pytest.raises(KeyError, match="'a'"):
        ex.run(weigh(ex.array(names), {"n": 2}))


def store_byte(s, names):
    s.encode()[0] = 1


def store_name(s, names):
    names[0] = s


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s, names: s + "a", "makes new ones only"),
        (lambda s, names: s.lower(), "startswith and endswith"),
        (lambda s, names: s == 1, "cannot compare str with"),
        (lambda s, names: s == b"a", "cannot compare str with bytes"),
        (lambda s, names: s.encode("latin-1"), "only as UTF-8"),
        (lambda s, names: s[::2], "cannot have a step"),
        (lambda s, names: names == s, "one element at a time"),
        (store_byte, "bytes cannot be changed"),
        (store_name, r"Array\[str\] cannot be changed"),
    ],
)
def test_what_is_refused(use, message):
    @va.task
    async def main(s: str, names: va.Array[str]) -> None:
        use(s, names)

    with pytest.raises(va.CompileError, match=message):
        va.compile(main)


@va.task
async def characters(text: str) -> tuple[list[str], list[tuple[int, str]], int]:
    known = [(at, each) for at, each in enumerate(text) if each in "aé😀"]
    return list(reversed(text)), known, await va.sum(ord(each) for each in text)


def test_a_loop_goes_over_the_characters(ex):
    for text in WORDS:
        known = [(at, each) for at, each in enumerate(text) if each in "aé😀"]
        assert ex.run(characters(text)) == (list(text[::-1]), known, sum(map(ord, text)))


def by_index(words):
    """Each place sees one string for some rounds and then another, and jumps about in it."""
    found, text = [], "é😀a"
    for word in words:
        for i in range(len(word)):
            found += [word[i], word[-1 - i], word[i * 5 % len(word) : i + 2], "aé😀b"[i % 4]]
        i = 0
        while i < len(text):
            before = text
            found.append(before[i])
            text, i = word if i == 1 else text, i + 1
        rest = word
        while len(rest) > 1:
            found += [rest[0], rest[-1], rest[len(rest) // 2], rest[1:-1]]
            rest = rest[1:] if len(rest) % 3 else rest[1:-2]
        for start in range(len(word)):  # these overlap, but neither lies in the other
            found += [word[start : start + 5][-2:], word[-1 - start :][1:3], word[start:][:1]]
    return found


@va.task
async def indexed(words: va.Array[str]) -> list[str]:
    return by_index(words)


def test_loops_over_the_indices(ex):
    words = ["a😀é" * 3, "abcdefghijklmnopqrstu", "née", "abcd", "", *WORDS]
    assert ex.run(indexed(words)) == by_index(words)


@va.task
async def doubled_letters(text: str) -> int:
    count, i = sum(text[i] == "a" for i in range(len(text))), 0
    while i < len(text):
        count += text[i : i + 2] == "aa"
        i += 1
    return count


@va.task
async def in_a_column(words: va.Array[str]) -> int:
    return sum(words[k][i] == "a" for k in range(len(words)) for i in range(len(words[k])))


@va.task
async def from_both_ends(text: str) -> int:
    count = 0
    while len(text) > 1:
        count += (text[0] == "a") + (text[-1] == "a")
        text = text[1:][:-1]
    return count


@pytest.mark.parametrize("piece", ["aab", "aa😀"])
@pytest.mark.parametrize(
    ("call", "each"), [(doubled_letters, 3), (lambda text: in_a_column([text, text]), 4), (from_both_ends, 2)]
)
def test_such_a_loop_goes_through_the_string_once(call, each, piece):
    dispatches = []
    for times in (40, 160):
        with va.Executor("simulator", subgroup_size=4, workgroups=1, slice_ms=0.1) as executor:
            assert executor.run(call(piece * times)) == each * times
            dispatches.append(executor.stats.dispatches)
    assert 4 < dispatches[1] < 6 * dispatches[0]


def test_the_python_device_does_not_read_a_whole_string_for_each_index():
    with mock.patch.object(memory, "load", wraps=memory.load) as load:
        assert va.run(doubled_letters("aa😀" * 40), device="python") == 120
    assert 0 < load.call_count < 10 * 120
