import argparse
import json
from pathlib import Path

from epivot.errors import InputError
from epivot_training.cli.settings_options import add_settings_options, add_workers_option, overrides


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "reranker", help="train and export the reranker; the same command resumes a run"
    )
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        help="CO3Dv2, Stanford Online Products, a CSV index or FOLDER/<object>/*",
    )
    parser.add_argument("--output", type=Path, required=True, help="folder for the run and its model")
    add_workers_option(parser)
    add_settings_options(parser, "network.guidance=epi")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot import settings
    from epivot_training.retrieval import recipe

    if options.workers < 1:
        raise InputError("--workers must be 1 or more")
    chosen = settings.layered(recipe.recipe_of(options.output), options.config, overrides(options))
    recipe.train(
        chosen, *recipe.prepare(chosen, options.data, options.output, options.workers), options.output
    )
    recipe.export_run(options.output, options.output)
    data = " ".join(map(str, options.data))
    print(f"Trained. Next, to calibrate its scores: epivot-train verifier {data} --output {options.output}")


def collect(options: argparse.Namespace) -> None:
    """`epivot-train collect --objects`"""
    from epivot_training.retrieval.renders import render_families

    if min(options.objects, options.workers) < 1 or options.seed < 0:
        raise InputError("--objects and --workers must be 1 or more, and --seed 0 or more")
    index = render_families(options.output, options.objects, options.library, options.seed, options.workers)
    print(f"Rendered. Next: epivot-train reranker {index} --output RUN")


def is_reranker(model: str) -> bool:
    """`reranker` names the shipped one."""
    return model == "reranker" or Path(model, "reranker.onnx").exists()


def evaluate(options: argparse.Namespace) -> None:
    """`epivot-train evaluate`, for a reranker."""
    from epivot import report
    from epivot_training.retrieval.evaluate import evaluate_model

    sections: list[report.Section] = []
    for path in options.data:
        rows, pictures = evaluate_model("" if options.model == "reranker" else options.model, path)
        for method, figures in rows.items():
            text = f"{path}, {method}: " + ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
            print(json.dumps({"data": str(path), "method": method, **figures}) if options.json else text)
        ranked = {method: figures for method, figures in rows.items() if method != "attention"}
        cells = [[method, *(f"{v:.1f}" for v in figures.values())] for method, figures in ranked.items()]
        sections += [
            report.Headline(
                {f"Recall@1, {method}": f"{f['recall@1']:.1f} %" for method, f in ranked.items()}
            ),
            report.Table(f"{path}, in per cent", ["Method", *rows["reranked"]], cells),
            *pictures,
        ]
        if attention := rows.get("attention"):
            shares = {name.replace("_", " "): f"{share:.1f} %" for name, share in attention.items()}
            sections.append(report.Facts("Attention on the true lines", shares))
    if options.report:
        report.write_report(options.report, "Re-identification", sections, options.model)
