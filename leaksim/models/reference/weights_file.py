"""The weights file of a reference network: safetensors, with JSON metadata and a checksum."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from leaksim.errors import InputError
from leaksim.models.reference.architectures import Architecture
from leaksim.storage import compute_hash, write_atomically
from leaksim.units import FloatArray

WEIGHTS_FORMAT_VERSION = 1
_WEIGHTS_METADATA_KEY = "leaksim"


class ModelMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata of a weights file.

    Attributes:
        format_version: the version of the file format. Stored as `format`.
        architecture: the network's architecture. Stored as `design`.
        network: the kind of network.
        seed: the training seed.
        source_name: the scenario or log that it was trained on. Stored as `source`.
        training_hash: a hash of the train scenes and the training settings. Stored as `recipe`.
        held_out_loss: an MLP's Huber loss or a transformer's ADE on the held-out train scenes, or None
            if there were none.
    """

    format_version: int = msgspec.field(default=WEIGHTS_FORMAT_VERSION, name="format")
    architecture: Architecture = msgspec.field(name="design")
    network: Literal["mlp", "transformer"] = "mlp"
    seed: int = 0
    source_name: str = msgspec.field(default="", name="source")
    training_hash: str = msgspec.field(default="", name="recipe")
    held_out_loss: float | None = None


def _compute_checksum(metadata_fields: dict[str, Any], weights: Sequence[FloatArray]) -> str:
    """Return the hash of `metadata_fields`, as stored and without the checksum, and of the values of `weights`."""
    return compute_hash(
        msgspec.json.encode(metadata_fields, order="sorted"), *(weight.astype("<f4").tobytes() for weight in weights)
    )


def write_weights(path: Path, metadata: ModelMetadata, weights: Sequence[FloatArray]) -> None:
    """Write `weights`, `metadata` and their checksum atomically to the file `path`."""
    tensors = {str(index): weight for index, weight in enumerate(weights)}
    metadata_fields = msgspec.to_builtins(metadata)
    metadata_fields["checksum"] = _compute_checksum(metadata_fields, weights)
    header = {_WEIGHTS_METADATA_KEY: msgspec.json.encode(metadata_fields).decode()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, header))


def read_weights(path: Path, require_checksum: bool = False) -> tuple[ModelMetadata, list[FloatArray]]:
    """Return the metadata and tensors of the file `path`, which `leaksim train` wrote. Nothing is unpickled.

    A file from release 0.1.0 has no checksum. It is rejected if `require_checksum`, or if a tensor is all zero or not
    finite.
    """
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata_fields = msgspec.json.decode((file.metadata() or {})[_WEIGHTS_METADATA_KEY], type=dict)
            if (version := msgspec.convert(metadata_fields["format"], int)) != WEIGHTS_FORMAT_VERSION:
                raise InputError(
                    f"{path}: weights format {version} needs another version of leaksim; "
                    f"this one reads format {WEIGHTS_FORMAT_VERSION}"
                )
            metadata = msgspec.convert(metadata_fields, ModelMetadata)
            weights = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
            stored_checksum = metadata_fields.pop("checksum", None)
            checksum = _compute_checksum(metadata_fields, weights)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except RecursionError as error:
        raise InputError(f"{path}: not a valid weights file: its JSON metadata is nested too deeply") from error
    except (OSError, KeyError, TypeError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: not a valid weights file from `leaksim train` ({error})") from error
    if stored_checksum is None and not require_checksum:
        for index, weight in enumerate(weights):
            if not (weight.any() and np.isfinite(weight).all()):
                raise InputError(f"{path} is corrupt: tensor {index} is all zero or not finite")
    elif stored_checksum != checksum:
        raise InputError(f"{path} is corrupt: its weights and metadata do not match its checksum")
    return metadata, weights
