"""Options for reading a driving log and selecting its scenes. `--help` imports this, so it avoids slow imports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args, get_origin, get_type_hints

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.options import declare_option, to_list

LOG_FORMATS_HELP = "a track table, or nuScenes, Argoverse 2, Waymo Open Motion or INTERACTION data"
TRACK_TABLE_COLUMNS = (
    "scene",
    "split",
    "time",
    "track",
    "category",
    "x",
    "y",
    "z",
    "heading",
    "length",
    "width",
    "location",
    "sample_token",
)
"""The columns of a track table."""
CATEGORY_TYPE_NAMES = ("vehicle", "pedestrian", "cyclist", "static_object", "exclude")
"""What `LogOptions.categories` can map a category to: the name of an `AgentType`, or exclusion from the log."""


@dataclass(frozen=True)
class LogOptions:
    """Log parsing and scene selection."""

    traffic: Literal["replay", "reactive"] = declare_option(
        "replay",
        "Whether logged vehicles and cyclists always follow their tracks, or brake when the ego obstructs them.",
        choices=("replay", "reactive"),
    )
    clock: Literal["real", "nominal"] = declare_option(
        "real",
        "Use the logged timestamps, or assume that key frames are exactly 0.5 s apart, as the paper does.",
        choices=("real", "nominal"),
    )
    split: Literal["val", "train", "all"] = declare_option(
        "val",
        "The split to evaluate. No model is trained on a scene that is evaluated.",
        choices=("val", "train", "all"),
    )
    scenes: tuple[str, ...] = declare_option(
        (), "Evaluate the scenes with these names, regardless of --split. A scenario's are named like val-00012."
    )
    location: str | None = declare_option(None, "Evaluate only scenes whose location starts with this, such as boston.")
    has_lead: bool = declare_option(False, "Evaluate only scenes with a lead, 4 to 35 m ahead, at some decision.")
    columns: tuple[str, ...] = declare_option((), "A track table's column mapping, such as: time=timestamp x=pos_x.")
    time_unit: Literal["s", "ms", "us", "ns"] = declare_option(
        "s", "The unit of a track table's times.", choices=("s", "ms", "us", "ns")
    )
    angle_unit: Literal["rad", "deg"] = declare_option(
        "rad", "The unit of a track table's headings.", choices=("rad", "deg")
    )
    ego: str = declare_option("ego", "The name of the ego's track in a track table.")
    agents: Literal["all", "vehicles"] = declare_option(
        "all", "Replay every road user and obstacle, or only vehicles and cyclists.", choices=("all", "vehicles")
    )
    each_ego: bool = declare_option(
        False, "For a recording with no ego, such as a drone's: make each suitable vehicle the ego of a clip."
    )
    categories: tuple[str, ...] = declare_option(
        (),
        "The type of a track table's categories, such as: forklift=vehicle 2=pedestrian. "
        f"The types are {', '.join(CATEGORY_TYPE_NAMES)}.",
    )

    def __post_init__(self) -> None:
        if not isinstance(self.scenes, tuple) and not to_list(self.scenes):  # the empty tuple is the default
            raise InputError("scenes is an empty list; pass at least one name, or omit it to select by split")
        for name in ("columns", "categories"):
            if isinstance(mapping := getattr(self, name), Mapping):
                object.__setattr__(self, name, [f"{key}={value}" for key, value in mapping.items()])
        for name, annotation in get_type_hints(LogOptions).items():
            value = getattr(self, name)
            if get_origin(annotation) is tuple:  # JSON yields a list, and a string must not be split into characters
                object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(map(str, value)))
            elif get_origin(annotation) is Literal and value not in get_args(annotation):
                raise create_unknown_name_error(name, str(value), get_args(annotation))
        self.get_column_mapping()  # validates `columns`
        self.get_category_mapping()

    def get_category_mapping(self) -> dict[str, str]:
        """Parse `categories` into a mapping from lowercase category names to `CATEGORY_TYPE_NAMES`."""
        category_mapping: dict[str, str] = {}
        for pair in self.categories:
            category, separator, type_name = (part.strip().lower() for part in pair.rpartition("="))
            if not separator:
                raise InputError(f"--categories takes pairs such as forklift=vehicle, not {pair!r}")
            if type_name not in CATEGORY_TYPE_NAMES:
                error = create_unknown_name_error("type", type_name, CATEGORY_TYPE_NAMES)
                raise InputError(f"--categories {pair}: {error}")
            if category_mapping.setdefault(category, type_name) != type_name:
                raise InputError(f"--categories maps {category!r} to both {category_mapping[category]} and {type_name}")
        return category_mapping

    def get_column_mapping(self) -> dict[str, str]:
        """Parse `columns` into a mapping from names in `TRACK_TABLE_COLUMNS` to the table's column names."""
        column_mapping: dict[str, str] = {}
        for pair in self.columns:
            name, _, column_name = (part.strip() for part in pair.partition("="))
            if not column_name:
                raise InputError(f"--columns takes pairs such as time=timestamp, not {pair!r}")
            if name.lower() not in TRACK_TABLE_COLUMNS:
                raise InputError(f"--columns {pair}: {create_unknown_name_error('column', name, TRACK_TABLE_COLUMNS)}")
            if name.lower() in column_mapping:
                raise InputError(f"--columns maps {name} to both {column_mapping[name.lower()]!r} and {column_name!r}")
            column_mapping[name.lower()] = column_name
        return column_mapping
