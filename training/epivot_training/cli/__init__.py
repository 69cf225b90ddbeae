"""The `epivot-train` command. Each module imports the library, and torch, only when it runs."""

import sys

from epivot.cli.runner import run_commands

COMMANDS = ("collect", "vot", "reranker", "verifier", "evaluate", "export")


def main(arguments: list[str] | None = None) -> int:
    description = "From data to a checkpoint, and from a checkpoint to a model that epivot runs."
    try:
        return run_commands(
            "epivot-train", description, [f"{__name__}.{name}" for name in COMMANDS], arguments
        )
    except ModuleNotFoundError as error:
        if error.name not in ("timm", "torchvision"):
            raise
        advice = "install torchvision from where your PyTorch came, and then pip install timm"
        print(f"epivot-train: this network needs timm: {advice}", file=sys.stderr)
        return 1
