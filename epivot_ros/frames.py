"""Frames of several robots on one /tf: the base's prefix, as in `robot1/base_link`, goes on the rest."""


def beside(base: str, name: str) -> str:
    """A name that holds a slash is complete: `/odom` is one frame for all robots."""
    prefix = "" if "/" in name else base.rpartition("/")[0]
    return f"{prefix}/{name}".lstrip("/")
