"""The exchange directory, which holds requests, ground truth and answers. docs/exchange-format.md describes it."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from leaksim.errors import InputError
from leaksim.sensors.answer_validation import SUPPORTED_EXCHANGE_VERSIONS
from leaksim.sensors.cases import CRASH_PROTOCOL, PLANS_BY_PROTOCOL, CrashCase, ProtocolName
from leaksim.sensors.script_bundling import bundle_answer_script
from leaksim.storage import compute_hash

type ExchangeRequest = dict[str, Any]
EXCHANGE_FORMAT = "leaksim-exchange"
EXCHANGE_VERSION = SUPPORTED_EXCHANGE_VERSIONS[-1]
MAX_EXCHANGE_JSON_BYTES = 50_000_000
_MANIFEST_FILE_NAME = "manifest.json"


class ExportedCase(NamedTuple):
    """What an export writes for one window under one protocol."""

    protocol: ProtocolName
    case: CrashCase
    requests: list[ExchangeRequest]
    """One per plan, without `version`, `id`, `key` and `time`."""
    has_baseline_crash: bool = False
    """Whether the counterfactual plan collides with a lead that keeps its current velocity."""


class _ManifestHeader(msgspec.Struct):
    format: str
    version: int


class ExchangeManifest(_ManifestHeader):
    """The content of manifest.json."""

    model: str
    """The name of the plan convention."""
    source: str
    """The name of the scenario or log."""
    digests: list[str]
    """The content hash of each case."""
    skipped_scene_count: int = msgspec.field(name="passed_over")
    """The number of scenes that were searched and had no usable crash."""
    has_sample_tokens: bool = msgspec.field(name="sample_tokens")
    """Whether the requests have nuScenes sample tokens."""
    notes: list[str]
    protocols: list[ProtocolName] = msgspec.field(default_factory=list)
    """The protocol of each case. Empty in version 1, which has only the crash protocol."""
    baseline_crashes: list[bool] = msgspec.field(default_factory=list)
    """`ExportedCase.has_baseline_crash` of each case. Empty in version 1."""

    def __post_init__(self) -> None:
        case_count = len(self.digests) if self.version > 1 else 0
        if not len(self.protocols) == len(self.baseline_crashes) == case_count:
            raise ValueError(f"protocols and baseline_crashes must each have {case_count} elements")


def _encode_exchange_json(document: object) -> bytes:
    return msgspec.json.encode(document, enc_hook=lambda array: array.tolist())


def _read_exchange_json[T](path: Path, schema: type[T]) -> T:
    try:
        if path.stat().st_size > MAX_EXCHANGE_JSON_BYTES:
            raise InputError(f"{path} exceeds {MAX_EXCHANGE_JSON_BYTES:,} bytes, so it is not from leaksim export")
        json_text = path.read_text("utf-8-sig")
        return msgspec.json.decode(json_text, type=schema, dec_hook=lambda _, nested_lists: np.array(nested_lists))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; leaksim export writes that file") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a valid file from leaksim export: {error}") from None


def _compute_case_digest(model_name: str, case: CrashCase) -> str:
    return compute_hash(model_name, _encode_exchange_json(case))


def _get_truth_path(directory: Path, case_index: int) -> Path:
    return directory / "truth" / f"{case_index:04d}.json"


@dataclass(frozen=True)
class Exchange:
    """An exchange directory, whose answers may be incomplete. Its length is the number of cases."""

    directory: Path
    manifest: ExchangeManifest

    def __len__(self) -> int:
        return len(self.manifest.digests)

    def get_protocol(self, case_index: int) -> ProtocolName:
        """Return the protocol of case `case_index`."""
        return self.manifest.protocols[case_index] if self.manifest.protocols else CRASH_PROTOCOL

    def get_request_id(self, case_index: int, plan_index: int) -> str:
        """Return the file stem of the request and of the answer for plan `plan_index` of case `case_index`."""
        return f"{case_index:04d}-{PLANS_BY_PROTOCOL[self.get_protocol(case_index)][plan_index]}"

    def get_request_key(self, case_index: int, plan_index: int) -> str:
        """Return the key that binds an answer to plan `plan_index` of case `case_index` in this export."""
        return f"{self.get_request_id(case_index, plan_index)}:{self.manifest.digests[case_index]}"

    def get_answer_path(self, case_index: int, plan_index: int) -> Path:
        """Return the path of the answer for plan `plan_index` of case `case_index`. The file may not exist."""
        return self.directory / "answers" / f"{self.get_request_id(case_index, plan_index)}.npz"

    def read_case(self, case_index: int) -> CrashCase:
        """Read the ground truth of case `case_index` and verify its digest."""
        path = _get_truth_path(self.directory, case_index)
        case = _read_exchange_json(path, CrashCase)
        if _compute_case_digest(self.manifest.model, case) != self.manifest.digests[case_index]:
            raise InputError(f"{path} does not match manifest.json: one of them was edited or is from another export")
        return case


def open_exchange(directory: str | PathLike[str]) -> Exchange:
    """Open the exchange `directory` that `leaksim export` wrote."""
    path = Path(directory) / _MANIFEST_FILE_NAME
    header = _read_exchange_json(path, _ManifestHeader)
    if header.format != EXCHANGE_FORMAT or header.version not in SUPPORTED_EXCHANGE_VERSIONS:
        raise InputError(
            f"{path} is {header.format} version {header.version}; "
            f"this leaksim reads {EXCHANGE_FORMAT} up to version {EXCHANGE_VERSION}"
        )
    return Exchange(Path(directory), _read_exchange_json(path, ExchangeManifest))


def write_exchange(
    directory: Path,
    exported_cases: Sequence[ExportedCase],
    model_name: str,
    source_name: str,
    notes: list[str],
    skipped_count: int,
) -> Exchange:
    """Write an exchange directory. The files are staged elsewhere first, so a failure leaves no partial export.

    Args:
        directory: the output directory. If it already contains this export, its script and answers are kept.
        exported_cases: the ground truth and the requests of each case.
        model_name: the name of the plan convention.
        source_name: the scenario or log that the cases come from.
        notes: the lines for the report.
        skipped_count: the number of scenes that had no usable crash.
    """
    digests = [_compute_case_digest(model_name, exported.case) for exported in exported_cases]
    manifest = ExchangeManifest(
        format=EXCHANGE_FORMAT,
        version=EXCHANGE_VERSION,
        model=model_name,
        source=source_name,
        digests=digests,
        skipped_scene_count=skipped_count,
        has_sample_tokens="sample_token" in exported_cases[0].requests[0],
        notes=notes,
        protocols=[exported.protocol for exported in exported_cases],
        baseline_crashes=[exported.has_baseline_crash for exported in exported_cases],
    )
    exchange = Exchange(directory, manifest)
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        if (directory / _MANIFEST_FILE_NAME).is_file() and open_exchange(directory).manifest.digests == digests:
            return exchange
        raise InputError(f"{directory} is not empty and does not contain this export; pass a new directory to --out")
    staging_directory = directory.resolve().with_name(f".{uuid.uuid4().hex[:8]}.export")
    try:
        for name in ("requests", "truth", "answers"):
            (staging_directory / name).mkdir(parents=True)
        for case_index, (_, case, requests, _) in enumerate(exported_cases):
            _get_truth_path(staging_directory, case_index).write_bytes(_encode_exchange_json(case))
            for plan_index, request in enumerate(requests):
                request_id = exchange.get_request_id(case_index, plan_index)
                key = exchange.get_request_key(case_index, plan_index)
                header = {"version": EXCHANGE_VERSION, "id": request_id, "key": key, "time": case.time_s}
                content = _encode_exchange_json(header | request)
                (staging_directory / "requests" / f"{request_id}.json").write_bytes(content)
        (staging_directory / "answer.py").write_text(bundle_answer_script(), "utf-8")
        (staging_directory / _MANIFEST_FILE_NAME).write_bytes(msgspec.json.format(_encode_exchange_json(manifest)))
        directory.mkdir(exist_ok=True)
        # The manifest moves last: its presence marks the export as complete.
        for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == _MANIFEST_FILE_NAME):
            shutil.move(path, directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return exchange
