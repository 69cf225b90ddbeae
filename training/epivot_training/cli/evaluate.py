import argparse
import json
from pathlib import Path

from epivot.cli.report_option import add_report_option
from epivot.errors import InputError
from epivot_training.cli import reranker


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "evaluate", help="measure the odometry network alone with each mix of sensors, or a reranker"
    )
    parser.add_argument(
        "model", help="a checkpoint, a training run's folder, an exported folder, `shipped` or `reranker`"
    )
    parser.add_argument(
        "data", type=Path, nargs="+", help="shards, or photographs, that it was not trained on"
    )
    parser.add_argument("--gap", type=int, default=1, metavar="N", help="views between the two of a pair")
    parser.add_argument("--no-actions", action="store_true", help="withhold the actions from the network")
    add_report_option(parser, "with error plots and attention maps")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each mix of sensors")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if reranker.is_reranker(options.model):
        reranker.evaluate(options)
        return

    from tqdm import tqdm

    from epivot import report
    from epivot.odometry import OdometrySettings
    from epivot.odometry.propose import ENCODER_FILE, Vot
    from epivot.report.attention import attention_sections
    from epivot_training.vot import error_plots, evaluate, shards

    if options.gap < 1:
        raise InputError(f"--gap must be 1 or more, not {options.gap}")
    paths, network = shards.find(options.data), None
    if Path(options.model, ENCODER_FILE).exists():
        vot = Vot(Path(options.model))
        predict, view = evaluate.engine_predictor(vot), vot.view_settings
    else:
        from epivot_training.vot import inspection, recipe

        network = recipe.load(recipe.find_checkpoint(options.model))
        predict, view = inspection.predictor(network), network.view
    data = (shards.read(path, view) for path in tqdm(paths, unit="shard", leave=False, disable=None))
    results = evaluate.evaluate(predict, data, options.gap, not options.no_actions)
    lines = [json.dumps({"input": name, **result.figures()}) for name, result in results.items()]
    print("\n".join(lines) if options.json else evaluate.markdown(results))
    if options.report:
        table = report.Table("Mean errors", evaluate.COLUMNS, list(evaluate.table_rows(results)))
        sections = [evaluate.headline(results), table, *error_plots.error_sections(results)]
        shard = shards.read(paths[0], view)
        if network is None:
            sections += attention_sections(OdometrySettings(model=options.model), evaluate.examples(shard))
        else:
            sections.append(inspection.attention_section(network, shard))
        measured_on = f"{options.model} on {', '.join(map(str, options.data))}"
        report.write_report(options.report, "The odometry network alone", sections, measured_on)
