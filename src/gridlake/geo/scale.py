"""The scale with which a map is measured where its projection's plane would be wrong."""

from dataclasses import dataclass
from typing import Any

# The fields that `regions.parameters` keeps, under the same names.
_COLUMNS = (
    *("area_scale", "width_scale", "height_scale", "has_distances", "has_circle", "distortion"),
)


@dataclass(frozen=True)
class Scale:
    """A cell's sizes on the ground over those on the plane, and the figures that they suit."""

    area_scale: float
    width_scale: float | None  # both are None if no one pair is right all over the map
    height_scale: float | None
    has_distances: bool  # whether the cells are near enough to rectangles on the ground
    has_circle: bool  # the same for the metric `circle`, which squares a distance
    distortion: str  # all of this in words
    # Of the angle between a row and a column on the ground. None if circles cannot be drawn.
    cosine: float | None = None

    @classmethod
    def of_columns(cls, row: dict[str, Any]) -> "Scale | None":
        """The reverse of `scale_columns`. It lacks the cosine, which only cuts circles."""
        if row.get("area_scale") is None:
            return None
        return cls(**{name: row[name] for name in _COLUMNS})


def scale_columns(scale: Scale | None) -> dict[str, Any]:
    """The columns of `regions.parameters`, which are null for a map that needs no scale."""
    return {name: getattr(scale, name) if scale else None for name in _COLUMNS}
