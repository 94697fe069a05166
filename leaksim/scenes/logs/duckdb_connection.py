"""An in-memory DuckDB connection that reports Ctrl-C and exhausted resources as Python's built-in exceptions."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

lazy import duckdb

_MAX_THREAD_COUNT = 4
"""Each thread allocates separate buffers."""


@contextmanager
def connect_duckdb() -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection that loads no extension, prints nothing and does not spill to disk.

    Raises:
        KeyboardInterrupt: after Ctrl-C during a query.
        MemoryError: if DuckDB cannot allocate memory.
        OSError: if DuckDB cannot read or write a file.
    """
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "threads": min(os.cpu_count() or 1, _MAX_THREAD_COUNT),
    }
    try:
        with duckdb.connect(config=config) as connection, _interrupt_on_sigint(connection):
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error).splitlines()[0]) from None
    except duckdb.IOException as error:
        raise OSError(str(error)) from None


@contextmanager
def _interrupt_on_sigint(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """If the SIGINT handler raises, stop the query of `connection`, and raise that exception from the block.

    DuckDB alone waits for its worker threads to finish the query, and replaces or discards the exception.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if not callable(previous_handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts: list[BaseException] = []

    def handle_sigint(signal_number: int, frame: FrameType | None) -> None:
        try:
            previous_handler(signal_number, frame)
        except BaseException as interrupt:
            interrupts.append(interrupt)
            connection.interrupt()
            raise

    signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupts:
            raise interrupts[0] from None
