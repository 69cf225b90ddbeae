"""`epivot compare`: TUM trajectories in, their errors and a page that lays them over each other out."""

import argparse
import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from epivot.cli.recording_options import add_recording_options, open_with_options
from epivot.cli.report_option import add_report_option, prepare_report
from epivot.cli.run_files import read_truth
from epivot.errors import InputError

if TYPE_CHECKING:
    from epivot.trajectory import Trajectory

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "measure trajectories against ground truth, or against the first of them"
    parser = commands.add_parser("compare", help=summary, description=summary.capitalize() + ".")
    parser.add_argument("runs", type=Path, nargs="+", metavar="FILE", help="a TUM trajectory of the camera")
    parser.add_argument(
        "--recording", type=Path, help="as for `track`; it gives the ground truth and the camera's mount"
    )
    parser.add_argument("--fit-scale", action="store_true", help="for runs that never measured a scale")
    add_report_option(parser, "that lays the runs over each other")
    parser.add_argument("--json", action="store_true", help="print one JSON object a run")
    add_recording_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from epivot.evaluation import error_figures, shown
    from epivot.trajectory import compare

    prepare_report(options)
    recording = options.recording and open_with_options(options.recording, options)
    if options.mount and not recording:
        raise InputError("--mount describes a recording: pass --recording too")
    runs = dict(zip(_names(options.runs), map(_read, options.runs), strict=True))
    if recording:
        truth = read_truth(recording, options)
    else:
        truth = _read(Path(options.truth), options.time_unit or "s") if options.truth else None
    if truth is None and len(runs) < 2:
        raise InputError("one run needs ground truth: pass --truth, or a --recording that has it")
    against = "ground truth" if truth else next(iter(runs))
    reference = truth or runs.pop(against)

    comparisons, figures = {}, {}
    for name, path in runs.items():
        try:
            comparisons[name] = found = compare(path, reference, fit_scale=options.fit_scale)
        except InputError as error:
            raise InputError(f"{name} has no pose in the time of {against}") from error
        ate = {"ate_scaled_m" if options.fit_scale else "ate_m": round(found.ate_m, 6)}
        figures[name] = {"poses": len(found.estimate), **ate, **error_figures(found)}
    for name, each in figures.items():
        lines = [f"{name}: {each['poses']} poses against {against}"]
        lines += [f"  {key}: {value}" for key, value in shown(each).items()]
        print(json.dumps({"run": name, "against": against, **each}) if options.json else "\n".join(lines))
    if options.report:
        from epivot.report.comparison import write_comparison_report

        mount = recording.base_T_camera if recording else lambda _: None
        write_comparison_report(options.report, (against, reference), comparisons, figures, mount)
        log.info("Report: %s", options.report)


def _read(path: Path, unit: str = "s") -> "Trajectory":
    from epivot.trajectory import Trajectory

    if poses := Trajectory.read(path, unit):
        return poses
    raise InputError(f"{path} holds no poses")


def _names(paths: list[Path]) -> list[str]:
    """Without the folder that they share."""
    whole = [path.resolve() for path in paths]
    if len(set(whole)) < len(whole):
        raise InputError("a run is named twice")
    shared = os.path.commonpath([path.parent for path in whole])
    return [str(path.relative_to(shared)) for path in whole]
