"""The simulation engine: stepping, histories and ground-truth rollouts."""

from leaksim.portable.enums import AgentType, MapElementType, SignalState
from leaksim.portable.history import History
from leaksim.sim.ground_truth import GroundTruthRollout
from leaksim.sim.simulator import Simulator
from leaksim.sim.state import SimulatorState

__all__ = ["AgentType", "GroundTruthRollout", "History", "MapElementType", "SignalState", "Simulator", "SimulatorState"]
