"""Training data for users' models."""

lazy from leaksim.datasets.counterfactual import CounterfactualDataset
lazy from leaksim.leakage.random_plans import FAMILY_NAMES as PLAN_FAMILIES

__all__ = ["PLAN_FAMILIES", "CounterfactualDataset"]
