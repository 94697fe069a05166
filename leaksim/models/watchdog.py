"""Supervision of calls into a user's code: a report on one that does not return, and an optional timeout."""

import ctypes
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from leaksim.text_escaping import replace_control_characters

STALL_REPORT_DELAY_S = 30.0
_POLL_INTERVAL_S = 0.5
_active_calls: dict[object, tuple[float, str, str]] = {}
"""The start time, subject and advice of each call in progress, innermost last."""
_reported_subjects: set[str] = set()


class CallTimeout(BaseException):
    """Raised inside a call that exceeds its timeout. A plug-in's `except Exception` does not catch it."""


def _report_stalled_calls() -> None:
    while True:
        time.sleep(_POLL_INTERVAL_S)
        for start_time_s, subject, advice in list(_active_calls.values())[-1:]:
            if time.monotonic() - start_time_s > STALL_REPORT_DELAY_S and subject not in _reported_subjects:
                _reported_subjects.add(subject)
                message = f"leaksim: {subject} has not returned after {STALL_REPORT_DELAY_S:g} s{advice}"
                print(replace_control_characters(message), file=sys.stderr, flush=True)


@cache
def _start_watchdog() -> None:
    threading.Thread(target=_report_stalled_calls, name="leaksim watchdog", daemon=True).start()


@contextmanager
def report_stall(subject: str, advice: str = "") -> Iterator[None]:
    """Print a line with `subject` and `advice` if the block exceeds `STALL_REPORT_DELAY_S`, once for each subject."""
    _start_watchdog()
    _active_calls[key := object()] = time.monotonic(), subject, advice
    try:
        yield
    finally:
        del _active_calls[key]


def _raise_timeout(*_: object) -> None:
    raise CallTimeout


@contextmanager
def limit_duration(timeout_s: float | None) -> Iterator[None]:
    """Raise `CallTimeout` inside the block after `timeout_s`, unless that is None.

    Native code is interrupted only when it returns to Python, and so is a blocking call outside the main thread.
    """
    if timeout_s is None:
        yield
    elif threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        previous_handler = signal.signal(signal.SIGALRM, _raise_timeout)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)
    else:
        arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(CallTimeout)
        timer = threading.Timer(timeout_s, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
