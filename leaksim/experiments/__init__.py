"""Experiments on the cost of a leak: the dose sweep, policies, decisions and safety classification."""
