"""The examples that work on other libraries' data."""

import sys

import numpy as np
import pytest

import vkasync as va
from benchmarks import tables
from benchmarks.measuring import measure
from examples import detector


@pytest.fixture
def run_main(monkeypatch, capsys):
    def run_main(module, *arguments):
        monkeypatch.setenv("VKASYNC_DEVICE", "python")
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return run_main


def test_query_service(run_main, monkeypatch, capsys, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    pytest.importorskip("duckdb")
    from examples import query_service

    table, file = query_service.sample(120), tmp_path / "payments.parquet"
    parquet.write_table(table, file, row_group_size=50)
    with_duckdb, answered = query_service.with_duckdb, set()

    def noting(database, query):
        if answer := with_duckdb(database, query):
            answered.add(query.kind)
        return answer

    monkeypatch.setattr(query_service, "with_duckdb", noting)
    assert run_main(query_service, file, "--tenants", 2, "--queries", 6).count("6 right answers") == 2
    assert answered == set(query_service.KINDS)
    monkeypatch.setattr(query_service, "with_duckdb", lambda database, query: {0: 0})
    with pytest.raises(SystemExit, match="differs"):
        run_main(query_service, "--payments", 9, "--tenants", 1, "--queries", 1)
    parquet.write_table(table.drop_columns("city"), file)
    with pytest.raises(SystemExit):
        run_main(query_service, file)
    assert "no column `city`" in capsys.readouterr().err


def test_the_benchmark_of_the_service():
    pytest.importorskip("duckdb")
    workload = next(each for each in tables.workloads(quick=True) if "service" in each.name)
    assert measure(workload, lambda: va.Executor("python"), repeats=1).status == "ok"


def test_suppression():
    boxes = np.array([[[0, 0, 2, 2], [0, 1, 2, 3], [0, 2, 2, 4], [9, 9, 10, 10]]] * 2, np.float32)
    scores, kept = np.array([[0.9, 0.8, 0.7, 0.1], [0.6, 0.9, 0.7, 0.8]], np.float32), np.full((2, 3), -1)
    assert va.run(detector.suppress(boxes, scores, kept), device="python") == 4
    assert kept.tolist() == [[0, 2, -1], [1, 3, -1]]


def test_detector(run_main):
    pytest.importorskip("torch")
    assert "keeps the same" in run_main(detector, "--images", 2)
