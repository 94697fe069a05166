"""The Python API of `leaksim train`."""

from pathlib import Path

import pandas as pd

from leaksim.errors import InputError
from leaksim.leakage.config import LeakConfig
from leaksim.leakage.study import build_leak_study
from leaksim.models import References
from leaksim.models.reference.architectures import REFERENCE_MODELS, get_architecture
from leaksim.options import to_seed_list, to_unique_list
from leaksim.runs.executor import execute_study
from leaksim.studies.config import TrainingConfig
from leaksim.studies.signatures import expand_config_parameters

_REPORTED_COLUMNS = ["error", "error_moving", "error_still", "physics_error_moving", "physics_error_still", "beta"]


@expand_config_parameters(TrainingConfig)
def train(config: TrainingConfig) -> pd.DataFrame:
    """Train each reference network for each seed on the training scenes, and save it. No file is overwritten.

    The parameters are the flags of `leaksim train`.

    Returns:
        A row for each file, with its ADE in m and its β on the evaluation scenes.
    """
    references = References(
        config.open_source(),
        config.horizon,
        config.progress,
        config.episodes,
        config.steps,
        config.network,
        config.device,
    )
    requested_names = to_unique_list(config.model, "--model")
    requested_names += [
        f"lookahead-{lookahead_steps}" for lookahead_steps in to_unique_list(config.lookahead, "--lookahead")
    ]
    architecture_names = list(
        dict.fromkeys(get_architecture(name, config.horizon).name for name in requested_names or REFERENCE_MODELS)
    )
    if config.counterfactual and "continuation" in architecture_names:
        raise InputError("the continuation network has no plan input, so --counterfactual does not apply to it")
    model_seeds = to_seed_list(config.model_seeds, "--model-seeds")
    Path(config.out).mkdir(parents=True, exist_ok=True)
    records = []
    for name in architecture_names:
        for seed in model_seeds:
            path = Path(config.out) / references.get_file_name(name, seed, config.counterfactual)
            if not path.exists():  # the file name includes a hash of the training settings
                references.fit(name, seed, config.counterfactual).save(path)
            records.append({"model": name, "model_seed": seed, "file": str(path)})
    file_table = pd.DataFrame(records)
    evaluated_files = file_table.loc[file_table["model"] != "continuation", "file"]
    if evaluated_files.empty:
        return file_table
    leak_config = LeakConfig(
        evaluated_files.tolist(),
        references.source,
        horizon=config.horizon,
        device=config.device,
        progress=config.progress,
    )
    run = execute_study(build_leak_study(leak_config, is_beta_only=True), leak_config)
    return file_table.join(run.summary.set_index(evaluated_files.index)[_REPORTED_COLUMNS])
