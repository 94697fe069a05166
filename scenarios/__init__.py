"""The scenario files that ship with leaksim."""
