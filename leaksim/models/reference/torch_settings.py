"""Isolation of leaksim's own training from the global torch settings that a plug-in may change."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch


@contextmanager
def _override_setting[Value](
    get_value: Callable[[], Value], set_value: Callable[[Value], object], value: Value
) -> Iterator[None]:
    original_value = get_value()
    if original_value != value:
        set_value(value)
    try:
        yield
    finally:
        if original_value != value:
            set_value(original_value)


@contextmanager
def use_training_settings() -> Iterator[None]:
    """Run torch in full float32 on one CPU thread, with gradients, and then restore the caller's settings.

    One thread is fastest for small matrices, and makes results independent of the core count.
    """
    matmul_backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with ExitStack() as stack:
        stack.enter_context(_override_setting(torch.get_num_threads, torch.set_num_threads, 1))
        stack.enter_context(_override_setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32))
        stack.enter_context(
            _override_setting(
                lambda: matmul_backend.fp32_precision, partial(setattr, matmul_backend, "fp32_precision"), "ieee"
            )
        )
        if torch.get_default_device().type != "cpu":  # the device context slows down every torch call
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        yield
