"""The reference networks: architectures, tracks, features, training and weights."""
