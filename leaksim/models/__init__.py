"""World models: the protocol, baselines, reference networks, the dose and the repairs."""

from leaksim.models.baselines import ConstantVelocity
from leaksim.models.conformance import check_world_model
from leaksim.models.dose import Dose, Placebo
from leaksim.models.oracle import Oracle, bind_simulator
from leaksim.models.protocol import WorldModel
from leaksim.models.reference.store import References
from leaksim.models.registry import load_dose_models, load_model, repaired
from leaksim.models.repairs import GComputation, PastOnly
from leaksim.models.validation import wrap_with_validation
from leaksim.portable.adapters import FromFunction, FromTorch
from leaksim.portable.map_raster import rasterize_map
from leaksim.portable.prediction import Prediction
from leaksim.portable.track_adapter import FromTracks

__all__ = [
    "ConstantVelocity",
    "Dose",
    "FromFunction",
    "FromTorch",
    "FromTracks",
    "GComputation",
    "Oracle",
    "PastOnly",
    "Placebo",
    "Prediction",
    "References",
    "WorldModel",
    "bind_simulator",
    "check_world_model",
    "load_dose_models",
    "load_model",
    "rasterize_map",
    "repaired",
    "wrap_with_validation",
]
