import argparse
from pathlib import Path

from epivot.errors import ModelError


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("export", help="write a checkpoint as a model; check it in each precision")
    parser.add_argument("checkpoint", help="a checkpoint or a training run's folder; `shipped`; or `dinov2`")
    parser.add_argument("--output", type=Path, required=True, help="folder for the model files")
    parser.add_argument(
        "--copies",
        nargs="+",
        choices=("fp16", "int8"),
        default=[],
        help="also write these graphs, for other runtimes; epivot makes its own",
    )
    parser.add_argument("--weights", type=Path, metavar="FILE", help="also write a small checkpoint to share")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot.odometry.propose import ENCODER_FILE, MOTION_FILE
    from epivot_training import onnx_export
    from epivot_training.checkpoint import Checkpoint
    from epivot_training.retrieval import recipe as reranker_recipe
    from epivot_training.vot import export, recipe

    if options.checkpoint == "dinov2":
        from epivot_training.retrieval.backbone import export_backbone
        from epivot_training.retrieval.search_export import export_search

        print(export_backbone(options.output), export_search(options.output), sep="\n")
        return
    if Path(options.checkpoint, reranker_recipe.PAIRS_FILE).exists():
        print(reranker_recipe.export_run(Path(options.checkpoint), options.output))
        return
    checkpoint = recipe.find_checkpoint(options.checkpoint)
    export.export(recipe.load(checkpoint), options.output)
    if options.weights:
        Checkpoint.read(checkpoint).for_sharing().write(options.weights)
    for path in (options.output / ENCODER_FILE, options.output / MOTION_FILE):
        for precision in ("fp32", "fp16", "int8"):
            error, tolerance = onnx_export.check(path, precision, copy=precision in options.copies)
            if precision == "fp32" and not error <= tolerance:
                raise ModelError(f"{path} differs from PyTorch by {error:.2g}, and {tolerance:g} is allowed")
            verdict = "" if error <= tolerance else ": engines will use fp32 instead"
            print(f"{path} {precision}: {error:.1e} from PyTorch, {tolerance:g} allowed{verdict}")
    print(f"Next, on the robot: epivot engine build {options.output}")
