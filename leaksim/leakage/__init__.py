"""The leak test: plan families, measurement, β and the verdict."""
