"""Registration of the Gymnasium environments `leaksim/Sim-v0`, `leaksim/Replay-v0` and `leaksim/WorldModel-v0`.

The entry points are strings, so the simulator is not imported until an environment is created.
"""

from gymnasium import register

lazy from leaksim.envs.policy_planner import PolicyPlanner, compute_observations

__all__ = ["PolicyPlanner", "compute_observations"]

for _env_name in ("Sim", "Replay", "WorldModel"):
    register(
        f"leaksim/{_env_name}-v0",
        entry_point=f"leaksim.envs.single:{_env_name}Env",
        vector_entry_point=f"leaksim.envs.vector:{_env_name}VectorEnv",
    )
