"""The rollout settings shared by the planning and rollout tests."""

from leaksim.rollout import RolloutConfig
from leaksim.scenes import open_scenario

PAPER_ROLLOUT_CONFIG = RolloutConfig.create(open_scenario("paper").config)


def create_paper_task(simulator):
    """Create the planner's task for the active episodes of `simulator`, with the settings of `paper`."""
    return PAPER_ROLLOUT_CONFIG.create_task(simulator, simulator.get_active_episode_indices())
