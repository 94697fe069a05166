"""The Python API of `leaksim export`."""

from leaksim.sensors import Exchange
from leaksim.sensors.exporting import export_requests
from leaksim.studies.config import ExportConfig
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(ExportConfig)
def export(config: ExportConfig) -> Exchange:
    """Write an exchange directory with requests for an occupancy or video model.

    The parameters are the flags of `leaksim export`.
    """
    return export_requests(
        config.out,
        config.model,
        config.open_source(),
        episodes=config.episodes,
        seed=config.seed,
        rate=config.rate,
        horizon=config.horizon,
        probe_windows=config.probe_windows,
        selection=config.selection,
        samples=config.samples,
    )
