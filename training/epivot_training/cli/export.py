import argparse
from pathlib import Path


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "export", help="write a checkpoint as a model, and check it in each precision"
    )
    parser.add_argument("checkpoint", help="a checkpoint or a training run's folder; `shipped`; or `dinov2`")
    parser.add_argument("--output", type=Path, required=True, help="folder for the model files")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot_training.retrieval.backbone import export_backbone
    from epivot_training.vot import export, recipe

    if options.checkpoint == "dinov2":
        print(export_backbone(options.output))
    else:
        export.export(recipe.load(recipe.find_checkpoint(options.checkpoint)), options.output)
