"""The interactive viewer and its recordings."""
