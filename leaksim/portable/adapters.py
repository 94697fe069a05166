"""Adapters that make a world model from a plain function or from a torch module."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from leaksim.errors import PluginError
from leaksim.portable.history import ARRAY_FIELDS, PER_AGENT_FIELDS, History
from leaksim.portable.prediction import ModelOutput, assemble_output, check_output_shape, copy_output, map_output
from leaksim.units import FloatArray

if TYPE_CHECKING:
    import torch


class Adapter:
    """Base class of a world model made from the callable `source`, whose name it takes.

    `dt_s` and `history_steps` are as in `WorldModel`. Each defaults to the attribute of `source`, if there is one.
    """

    def __init__(self, source: object, dt_s: float | None, history_steps: int | None) -> None:
        self.name = getattr(source, "__name__", type(source).__name__)
        for name, value in (("dt_s", dt_s), ("history_steps", history_steps)):
            # A subclass may declare it as a class attribute.
            setattr(self, name, getattr(self, name, getattr(source, name, None)) if value is None else value)

    @contextmanager
    def locate_errors(self, history: History, scene_index: int) -> Iterator[None]:
        """Add the model's name and the scene `scene_index` of `history` to a `PluginError` from the block."""
        try:
            yield
        except PluginError as error:
            raise PluginError(f"model {self.name} {error} ({history.describe_scene(scene_index)})") from None


def _call_unbatched(method: Callable[..., Any], history: History, scene_index: int, *args: Any, **kwargs: Any) -> Any:
    """Call `method` on the scene `scene_index` of `history`, and return its named tuple without the batch axis."""
    arrays = method(History.take(history, np.array([scene_index])), *args, **kwargs)
    return arrays._make(array[0] for array in arrays)


class FromFunction(Adapter):
    """A world model from a function of one scene and one plan.

    Args:
        function: maps `(scene, plan)` to positions [n, T, 2] in m, or to a `Prediction` without the axes B and P.
            `plan` is [T, 3]. `scene` has the fields of a `History` without the batch axis, for the n agents that exist
            now; its name is `scene.name`. It has `get_map_polylines` and `get_signal_states` too, also without that
            axis. The function is not called for a scene with no agent.
        own_inputs: whether the function fetches its own inputs; see `WorldModel`.
        dt_s: the time between its states, by default 0.5 s.
        history_steps: the number of states that it receives.
    """

    def __init__(
        self,
        function: Callable[[Any, FloatArray], Any],
        own_inputs: bool = False,
        *,
        dt_s: float | None = None,
        history_steps: int | None = None,
    ) -> None:
        super().__init__(function, dt_s, history_steps)
        self.function = function
        self.own_inputs = own_inputs

    def predict(self, history: History, plans: FloatArray) -> Any:
        parts = []
        for scene_index in np.flatnonzero(history.valid[:, :, -1].any(axis=1)).tolist():
            slots = np.flatnonzero(history.valid[scene_index, :, -1])
            scene_fields = {name: getattr(history, name)[scene_index] for name in (*ARRAY_FIELDS, "ego_valid")}
            scene_fields.update(name=scene_fields.pop("scenes"), dt_s=history.dt_s)
            scene_fields.update({name: scene_fields[name][slots] for name in PER_AGENT_FIELDS})
            for method in (History.get_map_polylines, History.get_signal_states):
                scene_fields[method.__name__] = partial(_call_unbatched, method, history, scene_index)
            for plan_index, plan in enumerate(plans[scene_index]):
                # Copies, so that a function that modifies its input does not affect the next plan.
                scene = SimpleNamespace(**{name: copy(field_value) for name, field_value in scene_fields.items()})
                raw_output = self.function(scene, plan.copy())
                with self.locate_errors(history, scene_index):
                    output = copy_output(raw_output)
                    check_output_shape(output, {}, len(slots), len(plan))
                index_slices = slice(scene_index, scene_index + 1), slice(plan_index, plan_index + 1)
                parts.append((*index_slices, slots, map_output(output, lambda array: array[None, None])))
        with self.locate_errors(history, 0):
            return assemble_output((*plans.shape[:2], history.valid.shape[1], plans.shape[2]), parts)


@contextmanager
def configure_for_prediction(module: torch.nn.Module, upcast_tensors: list[torch.Tensor]) -> Iterator[None]:
    """Put `module` in eval mode and its `upcast_tensors` in float32, and restore both afterwards."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    originals = [(tensor, tensor.data, tensor.grad) for tensor in upcast_tensors]
    known_buffer_ids = {id(buffer) for buffer in module.buffers()}
    try:
        module.eval()
        for tensor, data, _ in originals:
            tensor.grad, tensor.data = None, data.float()
        yield
    finally:
        for tensor, data, gradient in originals:
            tensor.grad, tensor.data = None, data
            tensor.grad = gradient
        for buffer in module.buffers() if originals else ():
            if id(buffer) not in known_buffer_ids and buffer.is_floating_point():  # a cache that the call has filled
                buffer.data = buffer.data.to(originals[0][1].dtype)
        for submodule, is_training in modes:
            submodule.training = is_training


class FromTorch(Adapter):
    """A world model from a torch module. Each call runs it in eval mode under `no_grad`, and then restores its mode.

    Args:
        module: called as `module(ego, agents, valid, size, plan)` with one plan in each of R rows. The inputs are
            [R, H, 3], [R, N, H, 3], [R, N, H], [R, N, 2] and [R, T, 3], on the device of its parameters. It returns
            positions [R, N, T, 2] in m, or a `Prediction` of tensors whose first axis is R. A module with 16-bit
            weights gets float32 inputs, since bfloat16 rounds a position of 300 m by up to 1 m. It runs in float32, or
            under autocast if it fails in float32, as it does with a fixed 16-bit cast.
        device: the device to move `module` to, if any.
        dt_s: the time between its states, by default 0.5 s.
        history_steps: the number of states that it receives.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        device: str | torch.device | None = None,
        *,
        dt_s: float | None = None,
        history_steps: int | None = None,
    ) -> None:
        super().__init__(module, dt_s, history_steps)
        self.module = module if device is None else module.to(device)
        self.device = device
        self._uses_autocast = False

    def _call_module(self, history: History, plans: FloatArray) -> Any:
        import torch  # not at the top, because a model's own interpreter needs only NumPy

        tensors = [
            tensor for tensor in (*self.module.parameters(), *self.module.buffers()) if tensor.is_floating_point()
        ]
        half_tensors = [tensor for tensor in tensors if tensor.element_size() < 4]
        reference = tensors[0] if tensors else torch.empty(0, device=self.device)

        def convert_to_tensor(array: np.ndarray) -> torch.Tensor:
            dtype = torch.bool if array.dtype == bool else torch.float32 if half_tensors else reference.dtype
            return torch.tensor(np.ascontiguousarray(array), device=reference.device, dtype=dtype)

        def call_with_inputs(upcast_tensors: list[torch.Tensor]) -> Any:
            arrays = history.ego, history.agents, history.valid, history.size
            inputs = [convert_to_tensor(array).repeat_interleave(plans.shape[1], dim=0) for array in arrays]
            with configure_for_prediction(self.module, upcast_tensors), torch.no_grad():
                return self.module(*inputs, convert_to_tensor(plans).flatten(0, 1))

        if not (self._uses_autocast and half_tensors):
            try:
                return call_with_inputs(half_tensors)
            except RuntimeError as error:
                if not (half_tensors and re.search("dtype|scalar type|weight type", str(error))):
                    raise
        self._uses_autocast = True
        with torch.autocast(reference.device.type, half_tensors[0].dtype):
            return call_with_inputs([])

    def predict(self, history: History, plans: FloatArray) -> Any:
        (scene_count, plan_count, step_count, _), tensors = plans.shape, self._call_module(history, plans)
        with self.locate_errors(history, 0):
            output: ModelOutput = copy_output(
                map_output(tensors, lambda value: value.detach().cpu().double() if hasattr(value, "detach") else value)
            )
            check_output_shape(output, {"R": scene_count * plan_count}, history.valid.shape[1], step_count)
        return map_output(output, lambda array: array.reshape(scene_count, plan_count, *array.shape[1:]))
