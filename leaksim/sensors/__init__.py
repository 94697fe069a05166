"""Occupancy and video world models: plan conventions, the exchange directory, and scoring of their output."""

from leaksim.sensors.answer_script import answer_all
from leaksim.sensors.conventions import CONVENTIONS
from leaksim.sensors.exchange import Exchange, open_exchange
from leaksim.sensors.occupancy_adapter import FromOccupancy
from leaksim.sensors.stand_in import StandIn

__all__ = ["CONVENTIONS", "Exchange", "FromOccupancy", "StandIn", "answer_all", "open_exchange"]
