"""Scenario files: their schema, compiler and episode generator."""
