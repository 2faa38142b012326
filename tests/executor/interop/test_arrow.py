"""Arrow's columns and tables, in the forms that people have them."""

import asyncio
import datetime
import decimal
import random
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va

pa = pytest.importorskip("pyarrow")

ROWS = 21
_random = random.Random(1)
DATA = {
    "id": [(1 << 60) + row for row in range(ROWS)],
    "count": [None if row % 5 == 1 else (1 << 55) + row for row in range(ROWS)],
    "flag": [_random.choice([True, False, None]) for _ in range(ROWS)],
    "city": [
        _random.choice(["", "Zürich", "twelve bytes", "thirteen byte", "東京" * 9]) for _ in range(ROWS)
    ],
    "note": [_random.choice([None, "", "a note that is long"]) for _ in range(ROWS)],
}
TABLE = pa.table(DATA)


class Columns(NamedTuple):
    note: va.Array[str | None]
    city: va.Array[str]
    flag: va.Array[bool | None]
    count: va.Array[va.i64 | None]
    id: va.Array[va.i64]


class Summary(NamedTuple):
    id: va.i64
    count: va.i64
    flag: int
    city: va.u32
    note: va.u32


def checksum(text):
    total = va.u32(1)
    for byte in text.encode():
        total = (total * 31 + va.u32(byte)) & 0xFFFFFF
    return total


def summary(id, count, flag, city, note):
    known = -1 if count is None else count
    return Summary(
        id, known, 2 if flag is None else int(flag), checksum(city), 0 if note is None else checksum(note)
    )


@va.task
async def summarise(table: Columns, out: va.Array[Summary]) -> int:
    for i in range(len(out)):
        out[i] = summary(table.id[i], table.count[i], table.flag[i], table.city[i], table.note[i])
    return len(table.city)


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


def check(executor, make, rows=slice(None)):
    """`make` is called twice, as a stream can be read only once."""
    expected = {name: values[rows] for name, values in DATA.items()}
    out = np.zeros(len(expected["id"]), va.dtype(Summary))
    assert executor.run(summarise(make(), out)) == len(out)
    assert out.tolist() == list(map(summary, *expected.values()))
    resident = executor.table(make(), Columns)
    assert pa.table(resident._asdict()).to_pydict() == expected
    part = out[2:9].copy()
    executor.run(summarise(Columns(*(column[2:9] for column in resident)), out[: len(part)]))
    assert out[: len(part)].tolist() == part.tolist()


def with_text(change, table=TABLE):
    return pa.table({name: change(table[name]) if name in ("city", "note") else table[name] for name in DATA})


def chunked(table):
    return pa.concat_tables([table[:3], table[3:3], table[3:12], table[12:]])


def each_chunk(change):
    return lambda column: pa.chunked_array(
        [change(pa.array(each.to_pylist(), "str")) for each in column.chunks]
    )


def views(column):
    return column.cast(pa.string_view())


def coded_views(chunk):
    coded = chunk.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices.cast("uint8"), views(coded.dictionary))


FORMS = {
    "plain": TABLE,
    "large": with_text(lambda column: column.cast(pa.large_string())),
    "views": with_text(views),
    "views for each chunk": with_text(each_chunk(views), chunked(TABLE)),
    "one dictionary": chunked(with_text(lambda column: column.dictionary_encode())),
    "a dictionary for each chunk": with_text(
        each_chunk(lambda each: each.dictionary_encode()), chunked(TABLE)
    ),
    "dictionaries of views": with_text(each_chunk(coded_views), chunked(TABLE)),
    "a null in the dictionary": with_text(lambda column: column.dictionary_encode("encode")),
    "dictionaries of numbers": pa.table({name: TABLE[name].dictionary_encode() for name in DATA}),
    "runs": pa.table(
        {name: pa.array(DATA[name], pa.run_end_encoded("int32", TABLE[name].type)) for name in DATA}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_what_a_clean_table_does(ex, form):
    table = FORMS[form]
    check(ex, lambda: chunked(table)[5:], slice(5, None))
    check(ex, lambda: table[7:7], slice(0))


def test_encodings_can_hold_views_and_each_other(ex):
    words, runs = pa.array(["a", "a word that is long", None, "b"]), pa.RunEndEncodedArray.from_arrays
    for values in (views(words), words.dictionary_encode(), runs([1, 2, 3, 4], words)):
        for whole in (runs([1, 4, 5, 7], values), pa.DictionaryArray.from_arrays([3, 1, None, 2, 0], values)):
            column = pa.chunked_array([whole[:0], whole[3:], whole[1:3]])
            assert list(ex.array(column)) == column.to_pylist()


class Foreign:
    """It has only the PyCapsule interface."""

    def __init__(self, batch):
        self.batch = batch

    def __arrow_c_array__(self, requested_schema=None):
        return self.batch.__arrow_c_array__(requested_schema)


def pandas_frame():
    pandas = pytest.importorskip("pandas")
    frame = TABLE.to_pandas(types_mapper={pa.int64(): pandas.Int64Dtype()}.get).set_axis(range(7, 7 + ROWS))
    return frame.astype({"id": "int64", "city": "category"}).assign(unused=[1, "a", 2.5] * (ROWS // 3))


def polars_frame():
    polars = pytest.importorskip("polars")
    return polars.DataFrame(DATA).with_columns(polars.col("note").cast(polars.Categorical), unused=None)


PRODUCERS = {
    "batch": lambda: Foreign(TABLE.to_batches()[0]),
    "stream": lambda: chunked(TABLE).to_reader(),
    "dict": lambda: DATA | {"id": np.array(DATA["id"]), "city": np.array(DATA["city"])},
    "pandas": pandas_frame,
    "polars": polars_frame,
    "duckdb": lambda: pytest.importorskip("duckdb").from_arrow(TABLE),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_tables_of_other_libraries(ex, producer):
    check(ex, PRODUCERS[producer])


def test_on_a_driver(needs_vulkan):
    with va.Executor() as executor:
        for table in FORMS.values():
            check(executor, lambda table=table: chunked(table))


def test_a_stream_is_read_once_by_submit_and_by_map():
    async def submit(executor):
        return await executor.submit(summarise(TABLE.to_reader(), np.zeros(1, va.dtype(Summary))))

    with va.Executor("simulator", 4) as executor:
        assert asyncio.run(submit(executor)) == ROWS
        out = np.zeros(0, va.dtype(Summary))
        assert executor.map(summarise, [TABLE.to_reader(), TABLE[:2]], out=out) == [ROWS, 2]


@pytest.mark.parametrize("distinct", [255, 256, 257, 70_000])
def test_long_columns_and_wide_codes(ex, distinct):
    words = [f"the word {row % distinct}" for row in range(distinct + 2)]
    for column in (pa.array(words), views(pa.array(words)), pa.array(words).dictionary_encode()):
        resident = ex.array(pa.chunked_array([column[:5], column[5:]]))
        assert (list(resident), resident[-3]) == (words, words[-3])


def test_a_slice_takes_only_its_own_bytes(ex):
    column = pa.array([f"a long string, number {row}" for row in range(1000)])
    for each in (column, views(column)):
        assert ex.array(each[500:502]).nbytes < 100


def changed(**columns):
    return pa.table(DATA | columns)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (changed(id=DATA["count"]), ValueError, r"column `id`.* 4 null.*row 1.*T \| None"),
        (changed(city=DATA["note"]), ValueError, "column `city`.*null"),
        (changed(city=FORMS["a null in the dictionary"]["note"]), ValueError, "column `city`.*null"),
        (changed(id=[None] * ROWS), ValueError, "column `id`.*null"),
        (changed(id=[0.5] * ROWS), TypeError, "column `id`.*float64.*va.f64"),
        (changed(id=DATA["city"]), TypeError, "column `id`.*string.*as str"),
        (changed(city=DATA["id"]), TypeError, "column `city`.*int64"),
        (changed(flag=DATA["id"]), TypeError, "column `flag`.*int64"),
        (changed(count=[decimal.Decimal(1)] * ROWS), TypeError, "column `count`.*decimal.*cast it"),
        (changed(id=[[1]] * ROWS), TypeError, "column `id`.*list"),
        (changed(id=pa.array([1 << 63] * ROWS, "uint64")), OverflowError, "column `id`.*does not fit"),
        (TABLE.rename_columns({"city": "City"}), TypeError, "no column `city`.*did you mean `City`"),
        (TABLE.append_column("id", TABLE["id"]), TypeError, "2 columns named `id`"),
        (TABLE["id"], TypeError, "must be a table"),
    ],
)
def test_errors_name_the_column(ex, table, error, message):
    with pytest.raises(error, match=message):
        ex.run(summarise(table, np.zeros(0, va.dtype(Summary))))
    with pytest.raises(error, match=message):
        ex.table(table, Columns)


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "pandas index", "polars", "duckdb"])
def test_a_null_never_becomes_a_value(ex, library):
    module, ids = pytest.importorskip(library.split()[0]), DATA["count"]
    column = {
        "pyarrow": lambda: pa.array(ids),
        "pandas": lambda: module.array(ids, "Int64"),
        "pandas index": lambda: module.Index(ids, "Int64"),
        "polars": lambda: module.Series(ids),
        "duckdb": lambda: module.from_arrow(TABLE).select("count"),
    }[library]()
    resident = ex.array(column)
    assert (resident.dtype, list(resident), pa.array(resident).to_pylist()) == (np.int64, ids, ids)
    with pytest.raises(ValueError, match="null"):
        np.asarray(resident)
    with pytest.raises(ValueError, match="null"):
        ex.array(column, va.f64)
    with pytest.raises(TypeError, match=r"`a`.*is an Array\[i64 \| None\]"):
        ex.run(add_one(resident, False))


def test_nor_does_it_by_way_of_numpy(ex):
    column = pa.array([1, None])
    for values in ([column, column], pa.table({"a": column}), pa.FixedSizeListArray.from_arrays(column, 1)):
        with pytest.raises(ValueError, match="null"):
            ex.array(values)
    with pytest.raises(ValueError, match="null"):
        ex.zeros(2)[:] = column
    assert ex.array(pa.table({"a": [1, 2], "b": [3, 4]})).numpy().tolist() == [[1, 3], [2, 4]]


@va.task
async def add_one(a: va.Array[va.i64], writes: bool) -> va.Array[va.i64]:
    if writes:
        a[0] += 1
    return a[-2:]


@va.task
async def last_two(a: va.Array[va.i64]) -> va.Array[va.i64]:
    return a[-2:]


def test_columns_are_read_only(ex):
    column = pa.chunked_array([range(5000), [7]], "int32")
    assert ex.run(last_two(column)).tolist() == ex.run(add_one(column, False)).tolist() == [4999, 7]
    with pytest.raises(ValueError, match=r"`a`.*read-only"):
        ex.run(add_one(pa.array([1]), True))


def test_times_count_in_their_own_unit(ex):
    day = datetime.datetime(1970, 1, 2)
    for kind, count in [(pa.timestamp("ms", "UTC"), 86_400_000), (pa.timestamp("ns"), 86_400 * 10**9)]:
        assert ex.run(last_two(pa.array([day], kind))).tolist() == [count]
    assert list(ex.array(pa.array([day.date(), None]))) == [1, None]


@va.task
async def halve(out: va.Array[int | None], values: va.Array[int | None]) -> None:
    for i, value in enumerate(values[1:]):
        out[i] = None if value is None or value % 2 else value // 2


def test_nulls_can_be_written(ex):
    out, masked = ex.zeros(4, int | None), np.ma.masked_equal(np.arange(4, dtype=np.int32), 0)
    for target in (out, masked):
        ex.run(halve(target, [0, 8, None, 3]))
    assert (pa.array(out).to_pylist(), masked.tolist()) == ([4, None, None, None], [4, None, None, 3])
    ex.run(halve(out[2:], ex.array([0, 2, 6], int)))
    out[:2] = [None, 9]
    assert list(out) == [None, 9, 1, 3]
    with pytest.raises(ValueError, match="cannot hold None"):
        ex.run(halve(ex.zeros(1, int), pa.array([None, None])))


@va.task
async def present_count(values: va.Array[float | None]) -> int:
    return sum(value is not None for value in values)


@va.task
async def inverses(values: va.Array[float | None]) -> tuple[va.Array[float | None], int]:
    out = va.alloc(float | None, len(values))
    for i in range(len(values)):
        if value := values[i]:
            out[i] = 1 / value
    return out, 10 * await present_count(values) + await present_count(out)


def test_a_tasks_own_array_has_nulls_too(ex):
    out, counts = ex.run(inverses(pa.array([2, None, 0, 4], "float32")))
    assert (pa.array(out).to_pylist(), counts) == ([0.5, None, None, 0.25], 32)
    assert ex.run(inverses(pa.array([None] * 9)))[1] == 0
    assert pa.array(ex.zeros((1, 2), int | None)).to_pylist() == [[None, None]]


@dataclass(frozen=True)
class Names:
    city: va.Array[str]


KNOWN = {"Zürich": 1, "twelve bytes": 100}


@va.task
async def known(names: Names) -> int:
    return sum(KNOWN.get(city, 0) for city in names.city)


def test_a_dataclass_names_columns_too():
    with va.Executor("python") as executor:
        for table in (TABLE, executor.table(TABLE, Names)):
            assert executor.run(known(table)) == sum(KNOWN.get(city, 0) for city in DATA["city"])


@va.task
async def is_null(value: int | None) -> bool:
    return value is None


def test_a_map_goes_over_nulls():
    with va.Executor("python") as executor:
        column = pa.array([0, None])
        assert executor.map(is_null, column) == executor.map(is_null, executor.array(column)) == [False, True]


def test_any_device_array_exports(ex):
    rows = ex.array([Summary(1, 2, 3, 4, 5)])
    assert pa.table(rows).to_pylist() == [Summary(1, 2, 3, 4, 5)._asdict()]
    assert pa.array(ex.array([True, False, True])[1:]).to_pylist() == [False, True]
    assert pa.array(ex.array([1, 2], int), pa.int64()).type == pa.int64()
    grid = pa.array(ex.array([[1, 2], [3, 4], [5, 6]]))
    assert ex.array(grid[1:]).numpy().tolist() == grid[1:].to_pylist() == [[3, 4], [5, 6]]


def test_only_arrow_data_needs_pyarrow(ex, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert list(ex.array(["a", None])) == ["a", None]
    with pytest.raises(ImportError, match=r"vkasync\[arrow\]"):
        ex.array(TABLE["id"])


def test_lists_of_no_items_give_an_array_with_no_columns():
    with va.Executor("simulator") as ex:
        assert ex.array(pa.array([[], [], []], pa.list_(pa.int32(), 0))).shape == (3, 0)
