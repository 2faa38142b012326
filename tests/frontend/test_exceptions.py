"""`try`, `raise` and what handlers see. The oracle is CPython, which runs the same functions."""

import asyncio
import traceback

import numpy as np
import pytest

import vkasync as va

Cells = va.Array[int]


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


class Refused(Exception):
    pass


class OverLimit(Refused):
    def __init__(self, code, excess):
        super().__init__(f"code {code}", excess)
        self.code = code


def note(cells, digit):
    cells[0] = cells[0] * 10 + digit


def pick(cells, n):
    return cells[n]


@va.task
async def risky(cells: Cells, n: int) -> int:
    if n == 1:
        raise Refused(41, 0.5)
    if n == 2:
        raise OverLimit(7, excess=2.5)
    if n == 3:
        raise KeyError(n)
    assert n != 4, "four"
    return pick(cells, n) + 100 // (n - 5)


@va.task
async def nested(cells: Cells, n: int, depth: int) -> int:
    return 1 + await (nested(cells, n, depth - 1) if depth else risky(cells, n))


@va.task
async def classify(cells: Cells, n: int) -> int:
    try:
        value = await nested(cells, n, 2)
    except OverLimit as error:
        return error.code + int(error.args[1] * 10)
    except Refused as error:
        whole, part = error.args
        return whole + int(part * 10)
    except (IndexError, ZeroDivisionError):
        return -1
    except AssertionError:
        return -2
    else:
        note(cells, 1)
    return value


@va.task
async def variables_keep_their_values(cells: Cells, n: int) -> int:
    total, step = 0, 0
    try:
        for step in range(n):
            total += 1
            total += cells[step] + 2
            total += 100
    except LookupError:
        return total * 100 + step
    return total


@va.task
async def reraising(cells: Cells, n: int) -> int:
    try:
        try:
            return await risky(cells, n)
        except OverLimit:
            raise
        except Refused as error:
            raise ValueError(f"no: {error}") from error
        except KeyError as error:
            try:
                raise error
            except LookupError:
                raise TypeError(n) from None
        except ZeroDivisionError:
            raise RuntimeError(n)  # noqa: B904
        except AssertionError:
            raise OSError from EOFError(n)
    except OverLimit as error:
        return error.code


def refusal(n):
    return Refused(n, 1.5)


@va.task
async def as_values(cells: Cells, n: int) -> int:
    kept = OverLimit(n, 0.5)
    try:
        if n > 4:
            raise kept
        if n == 0:
            raise refusal(n)
        return await risky(cells, n)
    except Refused as error:
        return kept.code if isinstance(error, OverLimit) else int(error.args[-1] * 10)
    except Exception as error:
        if isinstance(error, (AssertionError, KeyError)):
            return -1
        raise


@va.task
async def catching(mode: int, cells: Cells, n: int) -> int:
    if mode == 0:
        return await classify(cells, n)
    if mode == 1:
        return await variables_keep_their_values(cells, n)
    return await (reraising(cells, n) if mode == 2 else as_values(cells, n))


@va.task
async def in_finally(cells: Cells, n: int) -> int:
    for round in range(2):
        try:
            try:
                if round == 0:
                    continue
                return await nested(cells, n, 1)
            except KeyError:
                note(cells, 3)
                raise
            finally:
                note(cells, 1)
                if n == 4 and round:
                    raise ValueError(n)
        finally:
            note(cells, 2)
    return 0


@va.task
async def jumping_out(cells: Cells, n: int) -> int:
    for _ in range(3):
        try:
            while True:
                return await risky(cells, n)
        finally:
            note(cells, 1)
            if n == 1:
                return -1  # noqa: B012
            if n in (0, 2):
                continue  # noqa: B012
            if n == 3:
                break  # noqa: B012
    return -2


@va.task
async def cleaning(mode: int, cells: Cells, n: int) -> int:
    if mode == 0:
        return await in_finally(cells, n)
    if mode == 2:
        return await jumping_out(cells, n)
    try:
        return pick(cells, n)
    except BaseException:
        return -1


class PlainCells(list):
    """Its errors have a device's text."""

    def __getitem__(self, index):
        if index >= len(self):
            raise IndexError(f"index {index} is out of bounds for axis 0 with size {len(self)}")
        return super().__getitem__(index)


def described(error):
    if error is None:
        return None
    names = ("__getitem__", "outcome", "<lambda>", "in_cpython", "test_against_cpython")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        (each.name, each.lineno) for each in frames if each.filename == __file__ and each.name not in names
    ]
    args = () if isinstance(error, ZeroDivisionError | AssertionError) else error.args  # their text differs
    context = None if error.__suppress_context__ else described(error.__context__)
    return type(error), args, places, described(error.__cause__), context


def outcome(run):
    try:
        return run()
    except Exception as error:
        return described(error)


def in_cpython(monkeypatch, root, *arguments):
    with monkeypatch.context() as patch:
        for name, value in list(globals().items()):
            if isinstance(value, va.Task):
                patch.setitem(globals(), name, value._function)
        return asyncio.run(root._function(*arguments))


@pytest.mark.parametrize(
    ("root", "mode"),
    [(catching, 0), (catching, 1), (catching, 2), (catching, 3), (cleaning, 2), (cleaning, 0), (cleaning, 1)],
)
def test_against_cpython(ex, monkeypatch, root, mode):
    """Results, writes, arguments, causes, contexts and every line of every traceback."""
    for n in (0, 1, 2, 3, 4, 5, 6, 9):
        cells, plain = np.zeros(7, np.int32), PlainCells([0] * 7)
        on_device = ex.array(cells)
        expected = outcome(lambda: in_cpython(monkeypatch, root, mode, plain, n))  # noqa: B023
        assert outcome(lambda: ex.run(root(mode, on_device, n))) == expected, n  # noqa: B023
        assert on_device.numpy().tolist() == plain, n


@va.host
def look_up(key: int) -> int:
    if key == 1:
        raise np.exceptions.AxisError(5)  # both a ValueError and an IndexError
    if key == 2:
        raise Refused(12)
    if key == 3:
        raise Refused("no number")
    if key == 5:
        raise ArithmeticError(2.5)
    return {0: 10}[key]


@va.task
async def ask_host(key: int) -> int:
    try:
        return await look_up(key)
    except IndexError:
        return -1
    except ArithmeticError as error:
        return int(10 * float(error.args[0]))
    except Refused as error:
        print(error, f"{error!r}")
        return error.args[0]


def test_what_a_host_function_raises(ex, capsys):
    assert [ex.run(ask_host(key)) for key in (0, 1, 2, 5)] == [10, -1, 12, 25]
    assert capsys.readouterr().out == "12 Refused(12)\n"
    with pytest.raises(TypeError, match=r"`args\[0\]` of this exception is not a number"):
        ex.run(ask_host(3))
    with pytest.raises(KeyError) as caught:
        ex.run(ask_host(4))
    assert [each.name for each in traceback.extract_tb(caught.tb)][-2:] == ["ask_host", "look_up"]


@va.task(scope="subgroup")
async def gather(cells: Cells, shift: int) -> int:
    return va.subgroup.sum(cells[va.subgroup.lane + shift])


@va.task(scope="subgroup")
async def gather_twice(cells: Cells, shift: int) -> int:
    first = cells[va.subgroup.lane]
    await va.yield_now()
    return va.subgroup.sum(first + cells[va.subgroup.lane + shift])


@va.task(scope="subgroup")
async def careful(cells: Cells, shift: int) -> int:
    stage = 0
    try:
        value = cells[va.subgroup.lane + shift]
        stage = 1
        if value == 5:
            raise Refused(va.subgroup.lane, 0.0)
        stage = va.subgroup.sum(value)
    except IndexError:
        stage -= 10
    except Refused as error:
        stage = -100 * stage - error.args[0]
    finally:
        cells[0] = stage
    return stage


@va.task
async def with_lanes(mode: int, cells: Cells, shift: int) -> int:
    try:
        if mode == 2:
            return await careful(cells, shift)
        return await (gather_twice(cells, shift) if mode else gather(cells, shift))
    except IndexError:
        return -1


def test_one_lanes_exception_is_the_whole_tasks():
    with va.Executor("simulator", 4) as ex:
        found = [
            [ex.run(with_lanes(mode, np.arange(6, dtype=np.int32), shift)) for shift in (1, 2, 3)]
            for mode in range(3)
        ]
    assert found == [[10, 14, -1], [16, 20, -1], [10, -103, -10]]


@va.task
async def mixed(n: int) -> float:
    try:
        if n:
            raise Refused(n)
        raise Refused(n * 0.5)
    except Refused as error:
        return error.args[0]


def test_a_field_has_one_type():
    with pytest.raises(va.CompileError, match="has one type"):
        va.compile(mixed)


class ByType(Exception):
    def __init__(self, n):
        self.code = n if isinstance(n, int) else -1


class Picky(Exception):
    def __init__(self, n):
        if n > 3:
            raise KeyError(n)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda n: ByType(n), "computes with its arguments"),
        (lambda n: Picky(n), "can raise"),
        (lambda n: OverLimit(n), "missing a required argument"),
        (lambda n: OSError(n, "gone"), "chooses a subclass"),
    ],
)
def test_a_constructor_that_a_handler_would_misjudge_is_refused(make, reason):
    @va.task
    async def main(n: int) -> int:
        try:
            raise make(n)
        except Exception as error:
            return error.code

    with pytest.raises(va.CompileError, match=reason):
        va.compile(main)


def test_a_change_to_what_a_constructor_stores_is_seen(ex):
    settings = {"status": 1}

    class Busy(Exception):
        code = 1

        def __init__(self, first, second):
            self.status, self.detail = settings["status"], first

    def reloaded(self, first, second):
        self.status, self.detail = settings["status"], second

    @va.task
    async def main(n: int) -> tuple[int, int, int]:
        try:
            raise Busy(n, 50)
        except Busy as error:
            return error.code, error.status, error.detail

    assert ex.run(main(7)) == (1, 1, 7)
    Busy.code = 2
    assert ex.run(main(7)) == (2, 1, 7)
    settings["status"] = 3
    assert ex.run(main(7)) == (2, 3, 7)
    Busy.__init__.__code__ = reloaded.__code__
    assert ex.run(main(7)) == (2, 3, 50)


def require_small(n):
    if n > 5000:
        raise KeyError(n)


class Checked(Exception):
    def __init__(self, n):
        require_small(n)


class Derived(Checked):
    def __init__(self, n):
        super().__init__(n - 1)


class Named(Exception):
    def __init__(self, n):
        super().__init__(("none", "one")[n])


class Chosen(Exception):
    def __new__(cls, n):
        return KeyError(n) if n > 9 else super().__new__(cls)


class Worded(Exception):
    def __init__(self, n):
        super().__init__(f"{n // 2:d} pair{'s' if n > 3 else ''}")


class Formatted(Exception):
    def __init__(self, n):
        super().__init__("%d is %#x, or %.1f and %s" % (n + 1, n, n / 2, round(n / 3, 1)))  # noqa: UP031


class Converted(Exception):
    def __init__(self, n):
        super().__init__(("none", "one")[int(n)])


class Lettered(Exception):
    def __init__(self, n):
        super().__init__("%c" % n)  # noqa: UP031


@pytest.mark.parametrize("cls", [Checked, Derived, Named, Chosen, Converted, Lettered, Worded, Formatted])
def test_a_constructor_that_may_raise_is_refused(ex, cls):
    @va.task
    async def main(n: int) -> int:
        try:
            raise cls(n)
        except cls:
            return 1

    if cls in (Worded, Formatted):
        assert ex.run(main(6000)) == 1
    else:
        with pytest.raises(va.CompileError, match="can raise"):
            ex.run(main(6000))
