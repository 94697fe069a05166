"""The datasets on which the paper is reproduced, and the models that are evaluated on them.

A dataset is a scenario or a log. Its name is stored in the `world` column of every table.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Never

import pandas as pd

from leaksim.datasets.simulated_logs import simulate_logs
from leaksim.errors import InputError
from leaksim.experiments.calibration import CALIBRATION_EPISODES, calibrate_doses
from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE
from leaksim.log_options import LogOptions
from leaksim.models import References, WorldModel
from leaksim.models.reference.store import SHIPPED_WEIGHTS_DIRECTORY
from leaksim.models.spec import NO_REPAIR, ModelSpec, build_model
from leaksim.rollout import RolloutConfig
from leaksim.runs.arms import Arm
from leaksim.runs.selection import SceneSelection
from leaksim.scenes import Source, open_source

PAPER_SCENARIO = "paper"
PAPER_TRANSFORMER = "paper-transformer"
"""The paper's scenario with the shipped transformers. Every other dataset has MLPs."""
QUICK_DRIVER_SCENARIO = "quick-driver"
"""The next-step model leaks in this scenario, and not in the paper's."""
REAL_LOGS = "logs"
REAL_LOGS_NOMINAL_CLOCK = "logs, nominal clock"
UNIFORM_LOGS = "even frames"
JITTERED_LOGS_NOMINAL_CLOCK = "jitter, nominal clock"
JITTERED_LOGS_REAL_CLOCK = "jitter, real clock"
SIMULATED_LOG_DATASETS = (UNIFORM_LOGS, JITTERED_LOGS_NOMINAL_CLOCK, JITTERED_LOGS_REAL_CLOCK)
"""The paper's scenario, exported as a track table and loaded as a log."""
SIMULATED_LOG_TRAIN_EPISODES = 300

FINE_TUNED_MODEL = "fine-tuned"
"""The whole-plan model after fine-tuning on counterfactual plans."""
UNIT_BETA_MODEL = "beta=1"
"""The dose at which the lead's β is 1."""
UNIT_BETA_PAST_ONLY_MODEL = "beta=1 + past-only"
UNIT_DOSE_PAST_ONLY_MODEL = "k=1 + past-only"
G_COMPUTATION_MODEL = "next-step + g-computation"
FIXED_G_COMPUTATION_MODEL = "next-step + fixed g-computation"
"""g-computation with the authors' seven fixed continuations, in place of a learned one."""
TRANSFORMER_MODELS = ("causal", "whole-plan")
"""The shipped transformers that the claims need."""
LEARNED_MODELS = ("causal", "next-step", "lookahead-2", "lookahead-6", "whole-plan", FINE_TUNED_MODEL, "plan-blind")
"""The networks that the ranking ablation compares."""
MODEL_SPECS = {
    spec.label: spec
    for spec in (
        *(ModelSpec(model=name) for name in (*LEARNED_MODELS, ORACLE, CONSTANT_VELOCITY)),
        *(ModelSpec(k=k) for k in (0.0, 0.5, 1.0, 3.0)),
        *(ModelSpec(k=k, is_placebo=True) for k in (1.0, 3.0)),
        ModelSpec(k=1.0, repair="past-only"),
        ModelSpec(model="next-step", repair="g-computation"),
        ModelSpec(target_beta=1.0),
        ModelSpec(target_beta=1.0, repair="past-only"),
    )
} | {FIXED_G_COMPUTATION_MODEL: ModelSpec(model="next-step", repair="g-computation", continuation="fixed")}
"""Every model that the reproduction evaluates, by label."""


def get_network_kind(dataset: str) -> str:
    """Return the value of `--network` for the reference networks of `dataset`."""
    return "transformer" if dataset == PAPER_TRANSFORMER else "mlp"


class _PretrainedReferences(References):
    """A store that never trains, since one transformer takes about as long as the other jobs on its scenario."""

    def fit(self, name: str, seed: int = 0, counterfactual: bool = False) -> Never:
        file_name = self.get_file_name(name, seed, counterfactual)
        raise InputError(f"the weights file {file_name} is missing or corrupt, and reproduce trains no transformer")


@dataclass
class DatasetRegistry:
    """Opens each dataset and calibrates each dose on first use, and caches them within the process.

    Attributes:
        log_sources: the user's log on each clock, by dataset name.
        episodes: the number of evaluated scenes, or None for the default.
        train_episodes: the number of train scenes, or None for the default.
        steps: the number of training batches, or None for the default.
        device: the torch device of the transformers.
    """

    log_sources: dict[str, Source]
    episodes: int | None
    train_episodes: int | None
    steps: int | None
    device: str = "cpu"
    _references_by_dataset: dict[str, References] = field(default_factory=dict)
    _calibrated_doses: dict[tuple[str, int], float | None] = field(default_factory=dict)

    def _open_dataset(self, dataset: str) -> Source:
        if dataset in self.log_sources:
            return self.log_sources[dataset]
        if dataset == PAPER_TRANSFORMER:
            return self.get_source(PAPER_SCENARIO)
        if dataset in (PAPER_SCENARIO, QUICK_DRIVER_SCENARIO):
            return open_source(dataset)
        has_jitter = dataset != UNIFORM_LOGS
        train_tracks = simulate_logs(
            PAPER_SCENARIO, self.train_episodes or SIMULATED_LOG_TRAIN_EPISODES, jitter=has_jitter
        )
        val_tracks = simulate_logs(PAPER_SCENARIO, self.episodes, "val", jitter=has_jitter)
        log_options = LogOptions(clock="nominal" if dataset == JITTERED_LOGS_NOMINAL_CLOCK else "real")
        return open_source(data=pd.concat([train_tracks, val_tracks]), options=log_options)

    def get_references(self, dataset: str) -> References:
        """Return the store of the reference networks that are trained on `dataset`."""
        if dataset not in self._references_by_dataset:
            store_class = _PretrainedReferences if dataset == PAPER_TRANSFORMER else References
            self._references_by_dataset[dataset] = store_class(
                self._open_dataset(dataset),
                progress=False,
                episodes=self.train_episodes,
                steps=self.steps,
                network=get_network_kind(dataset),
                device=self.device,
            )
        return self._references_by_dataset[dataset]

    def has_shipped_transformers(self, seeds: Iterable[int]) -> bool:
        """Return whether weights ship for `TRANSFORMER_MODELS` with each of `seeds`, at these training sizes."""
        # A copy caches the store, which cannot be pickled for a worker.
        references = replace(self, _references_by_dataset={}).get_references(PAPER_TRANSFORMER)
        file_names = (references.get_file_name(name, seed) for seed in seeds for name in TRANSFORMER_MODELS)
        return all((SHIPPED_WEIGHTS_DIRECTORY / file_name).exists() for file_name in file_names)

    def get_source(self, dataset: str) -> Source:
        """Return the scenario or log named `dataset`."""
        return self.get_references(dataset).source

    def select_evaluation_scenes(self, dataset: str) -> SceneSelection:
        """Return the scenes of `dataset` on which models are evaluated."""
        source = self.get_source(dataset)
        return SceneSelection(source, RolloutConfig.create(source.config), self.episodes, 0)

    def _select_calibration_scenes(self, dataset: str) -> SceneSelection:
        source = self.get_source(dataset)
        episode_count = self.train_episodes or source.get_default_episode_count(CALIBRATION_EPISODES)
        return SceneSelection(source, RolloutConfig.create(source.config), episode_count, 0, split="train")

    def get_network(self, dataset: str, network_name: str, seed: int) -> WorldModel:
        """Return the reference network `network_name` for `dataset` and `seed`, and train it if it is not cached."""
        is_fine_tuned = network_name == FINE_TUNED_MODEL
        architecture_name = "whole-plan" if is_fine_tuned else network_name
        return self.get_references(dataset).get(architecture_name, seed, counterfactual=is_fine_tuned)

    def build_arm(self, dataset: str, model_name: str, seed: int) -> Arm:
        """Build the model that `MODEL_SPECS` lists under `model_name`, with the networks of `dataset` and `seed`."""
        references = self.get_references(dataset)
        spec = replace(MODEL_SPECS[model_name], seed=seed)
        if model_name == FINE_TUNED_MODEL:
            spec = replace(spec, model=self.get_network(dataset, model_name, seed))
        if spec.target_beta is not None:
            if (dataset, seed) not in self._calibrated_doses:
                selection = self._select_calibration_scenes(dataset)
                (calibrated_spec,) = calibrate_doses(spec, references, selection, [spec.target_beta])
                self._calibrated_doses[dataset, seed] = calibrated_spec.k
            spec = replace(spec, k=self._calibrated_doses[dataset, seed])
        model = build_model(spec, references)
        # The tables record a repair in the model's name, and not in the columns `repair` and `k`.
        return Arm(model_name, spec if spec.repair == NO_REPAIR else ModelSpec(model=model), model, seed)
