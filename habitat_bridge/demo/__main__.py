import argparse
import json
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from epivot.errors import EpivotError
from epivot.odometry import OdometrySettings
from habitat_bridge.demo import drive
from habitat_bridge.demo.results import Results


def main() -> int:
    parser = argparse.ArgumentParser(
        "make demo ARGS=", description="Maps a generated home, then restarts in it and finds its objects."
    )
    parser.add_argument("--home", type=int, default=2, choices=range(10**6), metavar="SEED")
    parser.add_argument("--seconds", type=int, choices=range(1, 3600), metavar="N", help="end the tour early")
    parser.add_argument("--method", choices=["both", "network", "geometry"], default="both")
    parser.add_argument("--output", type=Path, default=Path("out/demo"), metavar="FOLDER")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the nodes are stopped too
    report = options.output.resolve() / "report.html"
    try:
        print("Building a home and enrolling its objects. A first run also compiles.", file=sys.stderr)
        tour = drive.plan(options.home, options.seconds, options.output)
        print(f"Starting the nodes for a drive of {len(tour.commands) + 1} frames.", file=sys.stderr)
        drive.run(tour, options.method)
        print("Starting them again elsewhere in the home, with only the map.", file=sys.stderr)
        drive.run(restart := drive.plan_restart(tour), options.method)
        results = Results(tour, restart)
        figures = results.figures()
        results.write_report(report, _headline(figures), OdometrySettings(method=options.method))
    except (EpivotError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(
        json.dumps({**figures, "report": str(report)})
        if options.json
        else _summary(figures, report, tour.map)
    )
    return 0


def _headline(figures: dict[str, Any]) -> dict[str, str]:
    restart, blind = figures["restart"], figures["blind"]
    return {
        "Driven": f"{figures['length_m']:.1f} m",
        "ATE": f"{100 * figures['ate_m']:.1f} cm",
        "Error at the end": f"{100 * figures['end_error_m']:.1f} cm",
        "Without any image": f"{blind['moved_m']:.1f} m, within {100 * blind['error_m']:.1f} cm",
        "Frames lost": f"{figures['lost']}",
        "Located after a restart": f"within {100 * restart['error_m']:.1f} cm" if restart else "no",
        "Objects found": f"{len(figures['found_error_m'])} of {figures['objects']}",
    }


def _summary(figures: dict[str, Any], report: Path, map_file: Path) -> str:
    cuts = (
        f"{figures['without_depth']} without depth, {figures['without_colour']} without colour, "
        f"then {figures['without_images']} with only wheels and an IMU"
    )
    lines = {
        "Frames": f"{figures['frames']} ({cuts})",
        **_headline(figures),
        **{
            f"  {name}": f"{_direction(figures, name)}placed within {100 * m:.0f} cm"
            for name, m in figures["found_error_m"].items()
        },
        "Wrongly placed": ", ".join(figures["mistakes"]) or "none",
        "Ask again": f"epivot where {shlex.quote(str(map_file))}",
        "Report": report,
    }
    return "\n" + "\n".join(f"{name:<26}{value}" for name, value in lines.items())


def _direction(figures: dict[str, Any], name: str) -> str:
    """From where the robot found itself after the restart."""
    if not figures["restart"]:
        return ""
    ahead_m, left_m = figures["restart"]["objects_ahead_left_m"][name]
    along, across = "ahead" if ahead_m > 0 else "behind", "left" if left_m > 0 else "right"
    return f"{abs(ahead_m):.1f} m {along} and {abs(left_m):.1f} m to the {across}, "


raise SystemExit(main())
