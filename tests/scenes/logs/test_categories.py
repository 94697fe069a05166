import pytest

from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.categories import classify_category, is_category_excluded


@pytest.mark.parametrize(
    ("expected", "categories"),
    [
        (AgentType.VEHICLE, ["", "vehicle.bus.rigid", "vehicle.construction", "TYPE_VEHICLE", "BOX_TRUCK", "Tram"]),
        (AgentType.PEDESTRIAN, ["human.pedestrian.stroller", "pedestrian/bicycle", "Person_sitting", "DOG"]),
        (AgentType.CYCLIST, ["vehicle.motorcycle", "vehicle.bicycle", "motorcyclist", "TYPE_CYCLIST", "E-Scooter"]),
        (AgentType.STATIC_OBJECT, ["movable_object.trafficcone", "construction", "riderless_bicycle", "czone_sign"]),
        (None, ["forklift", "3", "1.0", ".", "carpet"]),
    ],
)
def test_categories_are_classified(expected, categories):
    assert [classify_category(category) for category in categories] == [expected] * len(categories)
    assert not any(map(is_category_excluded, categories))


def test_riders_with_a_separate_box_and_non_obstacles_are_excluded():
    assert all(map(is_category_excluded, ["MOTORCYCLIST", "static_object.bicycle_rack", "DontCare", "STOP_SIGN"]))
