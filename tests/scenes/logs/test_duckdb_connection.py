"""Ctrl-C and a lack of memory inside DuckDB are reported as such, by the reader and by the writer."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import duckdb
import pytest

from leaksim.cli import main
from leaksim.scenes.logs.duckdb_connection import connect_duckdb
from leaksim.scenes.logs.nuscenes_tables import NUSCENES_TABLES
from tests.scenes.logs.test_nuscenes import write_nuscenes_root

SLOW_QUERY = "SELECT max(hash(range)) FROM range(20_000_000_000)"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def default_sigint_handler():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    yield
    signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def send_sigint_after(delay_s):
    timer = threading.Timer(delay_s, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def test_sigint_during_a_query_stops_it_and_raises_keyboard_interrupt():
    start_time_s = time.monotonic()
    for _ in range(5):  # the query may run in the main thread or in a worker thread
        with pytest.raises(KeyboardInterrupt), connect_duckdb() as connection, send_sigint_after(0.1):
            connection.execute(SLOW_QUERY).fetchall()
    assert time.monotonic() - start_time_s < 15


def test_sigint_while_reading_nuscenes_exits_with_130(tmp_path, monkeypatch, capsys):
    root = write_nuscenes_root(tmp_path / "data")
    slow_schema = NUSCENES_TABLES["scene"]._replace(select_clause=f"SELECT *, ({SLOW_QUERY})")
    monkeypatch.setitem(NUSCENES_TABLES, "scene", slow_schema)
    with send_sigint_after(0.5):
        assert main(["data", str(root)]) == 130
    assert capsys.readouterr().err.strip() == "leaksim data: interrupted"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("data data", "data cannot be read"), ("logs --episodes 1 --out logs.csv", "logs.csv cannot be written")],
)
def test_exhausted_memory_is_reported_in_one_line(arguments, expected_message, tmp_path, monkeypatch, capsys):
    write_nuscenes_root(tmp_path / "data")
    connect = duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda config: connect(config=config | {"memory_limit": "1KB"}))
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"{expected_message}: out of memory")
    assert not list(tmp_path.glob("*.csv"))


def test_discarded_keyboard_interrupt_is_raised_again_and_the_handler_is_restored():
    with pytest.raises(KeyboardInterrupt), connect_duckdb(), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_connection_works_outside_the_main_thread():
    def run_query():
        with connect_duckdb() as connection:
            return connection.execute("SELECT 1").fetchall()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_query).result() == [(1,)]


def test_unwritable_file_raises_os_error():
    with pytest.raises(OSError, match="missing"), connect_duckdb() as connection:
        connection.sql("SELECT 1").write_csv("missing/out.csv")
