import argparse
from pathlib import Path

from epivot.errors import InputError
from epivot_training.cli.settings_options import add_settings_options, add_workers_option, overrides


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "verifier", help="train and calibrate the verifier; the same command resumes a run"
    )
    parser.add_argument("data", type=Path, nargs="+", help="data sets, as for `reranker`")
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        help="a reranker's run, or a new folder for the shipped reranker",
    )
    parser.add_argument(
        "--init", metavar="FILE", help="a change detector to start from: a verifier.onnx, or `shipped`"
    )
    add_workers_option(parser)
    add_settings_options(parser, "loop.steps=6000")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot import settings
    from epivot.retrieval.backbone import RERANKER_FILE, VERIFIER_FILE, model_path
    from epivot_training.retrieval.datasets import read_dataset
    from epivot_training.retrieval.verifier_recipe import VerifierRecipe, train_verifier

    if options.workers < 1:
        raise InputError("--workers must be 1 or more")
    chosen = settings.layered(VerifierRecipe(), options.config, overrides(options))
    datasets = [read_dataset(path, "train") for path in options.data]
    model_folder = str(options.output) if (options.output / RERANKER_FILE).exists() else ""
    initial = (
        model_path("", VERIFIER_FILE) if options.init == "shipped" else options.init and Path(options.init)
    )
    train_verifier(chosen, datasets, model_folder, options.output, options.workers, initial)
    print(f"Trained. Next: epivot identify GALLERY IMAGE --model {options.output}")
