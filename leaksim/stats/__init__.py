"""Confidence intervals and summary tables."""
