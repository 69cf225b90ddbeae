"""The `epivot-train` command. Each module imports the library, and torch, only when it runs."""

from epivot.cli.runner import run_commands

COMMANDS = ("collect", "vot", "reranker", "evaluate", "export")


def main(arguments: list[str] | None = None) -> int:
    description = "From data to a checkpoint, and from a checkpoint to a model that epivot runs."
    return run_commands("epivot-train", description, [f"{__name__}.{name}" for name in COMMANDS], arguments)
