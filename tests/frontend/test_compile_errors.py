"""What is refused, where, and with which remedy. In each body, `$` marks the ends of the caret."""

import pytest

import vkasync as va
from tests.random_programs.comparison import load

PRELUDE = """\
import asyncio, dataclasses, typing
import numpy as np
import vkasync as va

class Point(typing.NamedTuple):
    x: int
class Sized(typing.NamedTuple):
    x: int
    def __len__(self): return 5
@dataclasses.dataclass(frozen=True)
class Tool:
    parts: list
    def __call__(self): return 1
    @property
    def broken(self): raise OSError("unplugged")
@dataclasses.dataclass(frozen=True)
class Frozen:
    x: int
TOOL, LIST, TABLE, SIZED = Tool([]), [1], np.zeros(3), Sized(1)
TOOLS = [object.__new__(type("Tool", (), {}))]
async def undecorated(): pass
@va.task
async def leaf(x: int) -> int: return x
@va.task
async def sized(n: va.Const[int]) -> int: return n
@va.task
async def same(a: va.Array[int]) -> va.Array[int]: return a
"""
HEADER = "@va.task\nasync def main(x: int, u: va.u32, f: float, a: va.Array[int]) -> va.Array[int]:\n    "

BODIES = [
    ("y = $x + u$", "cannot mix i32 and u32", "va.u32(...)"),
    ("y = 1 + ($u + -1$) + 2", "-1 does not fit in u32", "va.u32(-1)"),
    ("y = x\nif x: $y = u$\nx = y", "`y` is given both i32 and u32", "va.u32(...)"),
    ("y = x\nwhile y: $y = a$", "`y` is given both i32 and Array[i32]", "same type"),
    ("$y: int = f$", "`y` is i32, but this is f32", "va.i32(...)"),
    ("y: $complex$ = 0", "cannot hold a value of type complex", "va.vec2"),
    ("y: $va.u8$ = 0", "only for array elements", "as int"),
    ("if x: y = 1\nx = $y$", "`y` may be unassigned", "every path"),
    ("if x or (y := 1): x = $y$", "`y` may be unassigned", "every path"),
    ("for i in range(x): pass\nx = $i$", "`i` may be unassigned", "every path"),
    (
        "def find():\n  for i in (1, 2):\n    if x: break\n  return lambda: $i$\nfind()()",
        "`i` may be unassigned",
        "every path",
    ),
    ("x = $nowhere$", "`nowhere` is not defined", "define or import"),
    ("$a[0]$ = f", "cannot store f32 in an array of i32", "va.i32(...)"),
    ("x = $a[f]$", "expected an integer", "int()"),
    ("x = $a[0, 0]$", "2 indices", "one index for each dimension"),
    ("$a[1:]$ = a * f", "cannot store f32 in an array of i32", ".astype(va.i32)"),
    ("x = $int(a * 2)$", "expected a number", "one element"),
    ("if $a$: pass", "no truth value", "a.any()"),
    ("x = $(1, 2)[2]$", "has 2 items", "within"),
    ("$y, z$ = 1, 2, 3", "cannot unpack 3 values", "one name for each"),
    ("y = $(1, 2) * x$", "constant number of times", "va.local"),
    ("$Point(1).x$ = 2", "cannot be assigned", "_replace(x=...)"),
    ("y = $Point(f)$", "the field `x` is i32", "va.i32(...)"),
    ("x = len($SIZED$)", "defines `__len__`", "ordinary name"),
    ("$LIST[0]$ = x", "can only index, search and go over", "list(table)"),
    ("$LIST.append$(x)", "only read", "list(table)"),
    ("y = $TOOLS$[0]", "it holds a Tool", "tuple"),
    ("$TABLE$[1:][0] = f", "read-only", "argument"),
    ("y = $TOOL()$", "cannot call a Tool", "plain function"),
    ("y = $TOOL.broken$", "unplugged", "before the task runs"),
    ("y = $np.sort(a)$", "numpy's `sort`", "await va.sort(a)"),
    ("y = $np.array(x)$", "at least one dimension", "a list"),
    ("y = $np.zeros((1, 2, 3, 4, 5))$", "one to 4 dimensions", "lengths"),
    ("$a += f$", "does not cast to an array of i32 in place", ".astype(va.i32)"),
    ("y = $a.sum(axis=x)$", "`axis` must be None or a constant", "one after another"),
    ("y = $np.add(a, a, out=a)$", "unexpected keyword", "out[...] = "),
    ("y = $a @ x$", "expected an array", "with *"),
    ("if $a > 0$: pass", "no truth value", "a.any()"),
    ("y = $va.det(a)$", "expected a matrix", "va.mat3(a)"),
    ("y = $np.random.rand()$", "`rand`", "va.random_f32"),
    ("$a.append$(1)", "no attribute `append`", "use a list"),
    ("y = $va.normalise$", "no attribute `normalise`", "did you mean `normalize`"),
    ("x = $leef$", "`leef` is not defined", "did you mean `leaf`"),
    ("$TOOL$ += 1", "are constants", "pass in an array"),
    ("x = $(1, 2).index$(3)", "has no attribute", "list(items).index(x)"),
    ("$x, *y$ = a", "cannot be unpacked", "slice it"),
    ("x = ${1: 1, 2: [2]}$", "a value of this dict", "holds values of one type"),
    ("x = $int('12'[a[0]:])$", "expected a number", "does not parse"),
    ("x = None\nfor y in a: $x = (y, x)$", "nest without end", "link them by index"),
    ("x = $a[a / 2]$", "cannot be an index", "astype(int)"),
    ("$va.atomic_add(a, a, 1)$", "must be an integer", "in a loop"),
    ("await va.join($[leaf(1), leaf(2)]$)", "not a list of them", "`*` before a generator"),
    ("await $va.each(leaf, a)$", "too many", "generator expression"),
    ("$va.run(leaf(1))$", "`run`", "await"),
    ("await $same(va.local(float, 1))$", "this is Array[f32]", "never convert"),
    ("y = $va.vec3(1, 2)$", "has 3 components", "x, y, z"),
    ("y = $va.vec3() + va.vec2()$", "cannot mix vec3 and vec2", "same size"),
    ("y = $va.cross(va.vec2(), va.vec2())$", "takes vec3s", "va.vec3"),
    ("y = $va.random_u32(0, (1, 2, 3, 4, 5))$", "up to 4 integers", "combine"),
    ("y = $va.alloc(int, (x, 2))$", "not a shape", "reshape"),
    ("y = $va.alloc(str, x)$", "cannot be str", "NamedTuples"),
    ("$va.free(va.local(int, 2))$", "only an array from va.alloc", "leave it out"),
    ("$va.alloc(Point, x)[0].y$ = 1", "no field `y`", "fields are x"),
    ("$va.alloc(Point, x)[0]$ = 1", "cannot store i32 in place of a Point", "build a Point"),
    ("$va.atomic_add(va.alloc(Point, x), 0, 1)$", "no atomics on Point", "array of its own"),
    ("x = len($tuple(i for i in a)$)", "length must be a constant", "use a list"),
    ("p = [x]\nx = len($tuple(p)$)\np.append(1)", "this one is not", "name the length"),
    ("p = [x]\n$p += a$", "does not extend a list", "extend(a)"),
    ("x = len(${x: [x]}.get(1, ())$)", "list[i32] and tuple[]", "write [] in the place of ()"),
    ("x = len(${x: 1}.keys() & {x}$)", "`&` does not work", "make both sets"),
    ("x = $~(x > 0)$", "`~` of a bool", "`not x`"),
    ("$g = (i for i in a)$\nx = sum(g) + sum(g)", "a generator cannot be kept", "use its name once"),
    ("x = sum($(await leaf(i) for i in a)$)", "asynchronous generator", "list comprehension"),
    ("x = $len(a, a)$", "too many positional arguments", "check the arguments"),
    ("def again(n): return $again(n)$\nagain(x)", "calls itself", "`async def`"),
    ("def half(n) -> int:\n  $if n: return 1$\nhalf(x)", "without a result", "`return`"),
    ("x = $Frozen(x)[0]$", "no sequence", "name its fields"),
    ("x = $Frozen(x) < Frozen(1)$", "does not compare Frozen", "order=True"),
    ("$leaf(x)$", "never runs", "`await`"),
    ("$y = leaf(x)$", "cannot be kept", "`await`"),
    ("x = $await leaf$", "expected a call of a task", "call the task"),
    ("await $leaf(y=1)$", "`y` is not one of its keywords", "check the call"),
    ("await $leaf(f)$", "`x` of `leaf` is i32", "va.i32(...)"),
    ("await $sized(x)$", "known only at run time", "literal"),
    ("$undecorated()$", "never runs", "`await`"),
    ("await va.each($leaf$ for i in a)", "`leaf` is never called", "()"),
    ("await va.each($(leaf(i), 1)$ for i in a)", "never runs", "`await`"),
    ("async def down(n): return n and await down(n - 1)\nawait $down(x)$", "result needs a type", "-> int"),
    (
        "async def read(): a[0] = i\nasync with va.TaskGroup() as g:\n  for i in a: $g.spawn(read())$",
        "reads `i`, which may be assigned again",
        "as an argument",
    ),
    (
        "async def read(): a[0] = x\nasync with va.TaskGroup() as g:\n  $g.spawn(read())$\n  x += 1",
        "reads `x`, which may be assigned again",
        "as an argument",
    ),
    ("await $asyncio.sleep(0)$", "asyncio's `sleep`", "va.sleep"),
    ("await va.each($a$)", "expected a generator expression", "in place"),
    ("await $va.reduce(lambda p, q: p + x, (leaf(i) for i in a), 0)$", "uses a variable", "two arguments"),
    ("a = $va.local(int, x)$", "must be a constant", "va.Const"),
    ("$return va.local(int, 2)[1:]$", "cannot return a va.local", "in the caller"),
    ("$return await same(va.local(int, 2))$", "cannot return a va.local", "in the caller"),
    ("$while x: a = va.local(int, 2)$", "into the next round", "before the loop"),
    ("for i in $va.static_range(x)$: pass", "constant bounds", "range(...)"),
    ("$va.atomic_or(va.local(float, 1), 0, 1)$", "no bitwise atomics", "integers"),
    ("y = $va.bitcast(va.f64, x)$", "cannot reinterpret i32 as f64", "both"),
    ("try: pass\nexcept $x$: pass", "expected an exception class", ""),
    ("match x:\n  case $int()$: pass", "works on constants", "`if`"),
    ("match x, x:\n  case $(0, y) | (y, 0)$: pass", "cannot capture", "one `case` for each"),
    ("raise $5$", "an exception class", "give an exception class"),
    ("$global LIST$", "constants", "pass in an array"),
    ("$va.Channel[int](1).send(x)$", "this call never runs", "`await`"),
    ("if $va.Event().wait()$: pass", "has not been awaited", "`await`"),
    ("$await va.Event()$", "this is Event", "event.wait()"),
    ("$await va.Event().set()$", "this is None", "leave out `await`"),
    ("$va.Event().set$", "never called", "()"),
    ("$va.Lock.release$(x)", "not on its class", "x.release(...)"),
    ("if $va.Event()$: pass", "expected a condition", "is_set()"),
    ("x = $va.Lock() < va.Lock()$", "this is Lock", "async with lock"),
    ("$with va.Lock(): pass$", "`with` is not supported", "`async with`"),
    ("async with $va.Event()$: pass", "expected a lock", "event.wait()"),
    ("for y in $va.Channel[int](1)$: pass", "cannot go over a channel", "`async for`"),
    ("async for y in $a$: pass", "expected a channel", "plain `for`"),
    ("x = $len(va.Lock())$", "has no length", "count"),
    ("$va.Channel[int](1).put$(x)", "no attribute `put`", "close, recv, send"),
    ("$va.Channel(1)$", "needs the type of its items", "va.Channel[int]"),
    ("$va.Channel[int, int]$(1)", "takes one type", "tuple[int, float]"),
    ("$va.Channel[x]$(1)", "takes a type", "va.Channel[int]"),
    ("$va.Channel[int](size=1)$", "`Channel`: got an unexpected", "check the arguments"),
    ("await $va.Channel[int](1).send(f)$", "an item of this channel is i32", "va.i32(...)"),
    ("$asyncio.Queue()$", "asyncio's `Queue`", "va.Channel"),
    ("$g = va.TaskGroup()$", "has not been entered", "async with"),
    ("async with va.TaskGroup() as g: x = $g.spawn(leaf(x)) + 1$", "this is Handle[i32]", "await handle"),
    ("await $va.select(leaf(x), same(a))$", "give both i32 and Array[i32]", "same type"),
    ("async with $va.timeout(1)$ as t: pass", "has no value", "catch TimeoutError"),
    ("async with va.TaskGroup() as g: $g.spawn(leaf, x)$", "`spawn`: too many", "group.spawn(f(x))"),
    ("async with va.TaskGroup() as g: $g.spawn(leaf(x)).result$()", "no attribute `result`", "await handle"),
    ("$va.Channel[int](1).send()$", "`send`: missing", "it takes (item)"),
    ("x = $va.local(Point, 2)['x']$[0]", "a string cannot be an index", "a[i].x"),
    ("x = $Point(x)['x']$", "a string cannot be an index", "a[i].x"),
    ("x = $va.local(Point, 2).x$[0]", "Array[Point] has no attribute `x`", "a[i].x"),
    ("v = va.vec3(f)\n$v[0]$ = f", "a tuple cannot be changed", "_replace"),
    ("v = 0\nif x: $v = va.vec3(f)$\nprint(v)", "`v` is given both i32 and vec3", "va.vec3(0)"),
    ("x = $va.subgroup.reduce_add$(x)", "no attribute `reduce_add`", "inclusive_sum"),
]
SIGNATURES = [
    ("async def main($x$) -> int: return 0", "`x` has no type", "`x: int`"),
    ("$async def main(x: int): return 0$", "result of `main` has no type", "-> None"),
    ("async def main(*$x: int$) -> int: return 0", "fixed number", "tuple"),
    ("async def main(x: $object$) -> int: return 0", "type object", "NamedTuple"),
    ("async def main(x: $'Missing'$) -> int: return 0", "cannot evaluate", "import"),
    ("async def main(x: $Sized$) -> int: return 0", "defines `__len__`", "ordinary name"),
    ("async def main(x: $np.ndarray$) -> int: return 0", "type ndarray", "va.Array[va.f32]"),
    ("async def main(x: $Tool$) -> int: return 0", "defines `__call__`", "ordinary name"),
    ("async def main(x: $int | float$) -> int: return 0", "type int | float", "`T | None`"),
    ("async def main(x: $va.Channel$) -> int: return 0", "Channel needs the type", "va.Channel[int]"),
    ("async def main(x: $va.HostChannel$) -> int: return 0", "type HostChannel", "va.Channel[int]"),
]
SOURCES = [(HEADER + f"{body}\nreturn a".replace("\n", "\n    "), *rest) for body, *rest in BODIES]
SOURCES += [(f"@va.task\n{signature}", *rest) for signature, *rest in SIGNATURES]


def refusal(source, path):
    with pytest.raises(va.CompileError) as caught:
        va.compile(load(source, path))
    return caught.value


@pytest.mark.parametrize(("source", "message", "remedy"), SOURCES, ids=[case[1] for case in SOURCES])
def test_refusal(source, message, remedy, tmp_path):
    path, before, marked, after = tmp_path / "refused.py", *(PRELUDE + source).split("$")
    error = refusal(before + marked + after + "\n", path)
    lead, line_number = before.rpartition("\n")[2].lstrip(), before.count("\n") + 1
    assert (error.filename, error.lineno) == (str(path), line_number)
    assert message in error.message
    assert remedy in error.remedy
    assert str(error).splitlines()[1:] == [
        f'  File "{path}", line {line_number}',
        f"    {lead}{marked}{after.partition(chr(10))[0]}",
        f"    {' ' * len(lead)}{'^' * len(marked)}",
        f"Remedy: {error.remedy}",
    ]


def test_an_error_in_a_plain_function_names_its_caller(tmp_path):
    source = f"import vkasync as va\ndef mix(p, q): return p + q\n{HEADER}mix(x, u)\n"
    error = refusal(source, tmp_path / "mix.py")
    assert error.lineno == 2
    assert error.__notes__ == [f'Called from "{tmp_path / "mix.py"}", line 5, in main']


@pytest.mark.parametrize("make", [va.Lock, va.TaskGroup, va.Channel[int], lambda: va.events(1)])
def test_the_host_cannot_make_what_tasks_wait_on(make):
    with pytest.raises(TypeError, match="only inside a task"):
        make()


@pytest.mark.parametrize("device", ["python", "simulator"])
@pytest.mark.parametrize(
    ("annotation", "given", "remedy"),
    [
        ("int", 1.0, r"with int\(\)"),
        ("va.vec2", [1, 2], r"with tuple\(\)"),
        ("va.Channel[int]", [1], r"; pass an ex\.channel"),
        ("va.Lock", None, "; run a task that creates it"),
    ],
)
def test_a_wrong_argument_has_a_remedy(annotation, given, remedy, device, tmp_path):
    source = f"import vkasync as va\n@va.task\nasync def main(x: {annotation}) -> None: pass\n"
    with pytest.raises(TypeError, match=remedy):
        va.run(load(source, tmp_path / "given.py")(given), device=device)


def test_a_task_without_source_is_refused():
    names = {"va": va}
    exec("@va.task\nasync def main() -> int: return 1", names)
    with pytest.raises(va.CompileError, match="kept no source"):
        va.compile(names["main"])


def test_one_compile_reports_the_first_error_of_every_task():
    def shared(x):
        return x.imag

    @va.task
    async def untyped(x) -> int:
        return x

    @va.task
    async def deepest(x: int) -> int:
        return (x,)[1]

    @va.task
    async def sound(x: int) -> int:
        return await deepest(x)

    @va.task
    async def one(x: int) -> int:
        return shared(x)

    @va.task
    async def two(x: int) -> int:
        return shared(x)

    @va.task
    async def main(x: int) -> int:
        y = await one(x)
        del y
        return {x} + await untyped(x) + await sound(x) + await two(x)

    with pytest.raises(va.CompileError) as caught:
        va.compile(main)
    messages = sorted(each.message for each in (caught.value, *caught.value.others))
    assert messages == [
        "`del` works only on an item of a container",
        "i32 has no attribute `imag` in a task",
        "the parameter `x` has no type",
        "this tuple has 1 items",
    ]
    assert all(message in str(caught.value) for message in messages)
