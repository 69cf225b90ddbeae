"""The `epivot` command. Each module here adds its subcommand and imports the library only when it runs."""

from epivot.cli.runner import run_commands

COMMANDS: tuple[str, ...] = (
    "track",
    "compare",
    "map",
    "locate",
    "where",
    "export",
    "gallery",
    "identify",
    "find",
    "navigate",
    "engine",
    "doctor",
)


def main(arguments: list[str] | None = None) -> int:
    description = "Visual odometry, maps and object re-identification for a robot with a camera."
    return run_commands("epivot", description, [f"{__name__}.{name}" for name in COMMANDS], arguments)
