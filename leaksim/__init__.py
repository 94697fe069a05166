"""leaksim: measure, cost and repair plan leak in driving world models."""

import leaksim.envs  # noqa: F401  registers the Gymnasium ids
from leaksim.version import __version__

__all__ = ["__version__"]
