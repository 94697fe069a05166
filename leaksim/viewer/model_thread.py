"""The background thread that loads and calls models while the window is open."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

_SWITCH_INTERVAL_S = 5e-5
"""Drawing a frame releases the GIL many times, and waits this long to reacquire it from a busy model each time."""
_SHUTDOWN_MESSAGE_DELAY_S = 0.5


class ModelThread(Executor):
    """An executor with a single thread, so that a model's thread-local settings persist from loading to every call.

    A model call cannot be interrupted, so the context manager waits for the last one on exit. Unlike
    `ThreadPoolExecutor`, it does not wait after Ctrl-C. Compiled code that holds the GIL still blocks the window.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._process_queue, daemon=True)
        self._thread.start()
        self._original_switch_interval_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)

    def _process_queue(self) -> None:
        for future, function in iter(self._queue.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    def submit[**Parameters, Result](
        self, function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        """Queue the call `function(*args, **kwargs)`, and return its future."""
        future: Future[Result] = Future()
        self._queue.put((future, partial(function, *args, **kwargs)))
        return future

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        sys.setswitchinterval(self._original_switch_interval_s)
        self._queue.put(None)
        self._thread.join(_SHUTDOWN_MESSAGE_DELAY_S)
        if self._thread.is_alive() and exception_type is not KeyboardInterrupt:
            print("waiting for the last model call to return; press Ctrl-C to exit now", file=sys.stderr)
            self._thread.join()
