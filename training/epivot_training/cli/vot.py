import argparse
from pathlib import Path

from epivot_training.cli.settings_options import add_settings_options, overrides


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("vot", help="train the odometry network; the same command resumes a run")
    parser.add_argument("data", type=Path, nargs="+", help="folders of shards")
    parser.add_argument(
        "--output", type=Path, required=True, help="folder for the checkpoint and TensorBoard"
    )
    add_settings_options(parser, "loop.steps=500")
    parser.add_argument(
        "--init", metavar="CHECKPOINT", help="weights to start from: a checkpoint, or `shipped`"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot_training.vot import recipe

    chosen = recipe.configured(options.config, overrides(options))
    initial = recipe.find_checkpoint(options.init) if options.init else None
    checkpoint = recipe.train(chosen, options.data, options.output, initial)
    print(f"Trained for {checkpoint.step} steps. Next: epivot-train export {options.output} --output MODEL")
