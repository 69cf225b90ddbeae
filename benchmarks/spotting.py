"""How many of a generated home's objects a tour names and places, with true poses and no detector.

python benchmarks/spotting.py [--homes 0 1 2] [--sensors rgb] [--camera paper]
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from epivot.frame import Sensors
from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.boxes import area, shared_area
from epivot.retrieval.spotter import Spotter
from epivot.sim import BuiltinSimulator, SensorFaults, SimulatorSettings, Tour, photograph
from epivot.sim.homes.objects import OBJECTS

PERIOD_S, STEPS_A_LOOK = 0.1, 4


def tour(identifier, home, options):
    settings = SimulatorSettings(home=home, camera=options.camera, colour=SensorFaults(noise=0.2))
    simulator, spotter = BuiltinSimulator(settings), Spotter(identifier)
    route, placed = Tour(simulator, PERIOD_S), {one.name: one for one in simulator.objects}
    simulator.reset(route.start)
    in_view, named, right, wrong, times_s = set(), set(), 0, 0, []
    for step, command in enumerate(route.commands):
        simulator.drive(*command, PERIOD_S)
        if step % STEPS_A_LOOK:
            continue
        seen = simulator.observe()
        world_T_camera = simulator.world_T_base @ simulator.base_T_camera
        start = time.process_time()
        spotted = spotter.look(seen.frame.only(options.sensors), world_T_camera)
        times_s.append(time.process_time() - start)
        in_view |= {name for name, box in seen.boxes.items() if area(box) >= 32**2}
        for one in spotted:
            name = one.identification.object
            true_box = seen.boxes.get(name, (0, 0, 0, 0))
            if shared_area(one.box, true_box) > 0.5 * min(area(one.box), area(true_box)):
                named, right = named | {name}, right + 1
            else:
                wrong += 1
    errors_m = [
        (
            known.name,
            math.dist(known.position_m, placed[known.name].position_m) if known.name in placed else math.inf,
        )
        for known in spotter.memory.objects
    ]
    found = {name: error_m for name, error_m in errors_m if error_m <= 0.2}
    worst_cm, look_ms = 100 * max(found.values(), default=0), 1e3 * np.mean(times_s)
    return (
        home,
        len(in_view),
        len(named),
        len(found),
        worst_cm,
        len(errors_m) - len(found),
        right,
        wrong,
        look_ms,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--homes", type=int, nargs="+", default=range(8))
    parser.add_argument("--sensors", type=Sensors, default=Sensors.RGBD, metavar="rgbd|rgb")
    parser.add_argument("--camera", choices=("paper", "challenge"), default="challenge")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder, Gallery(Path(folder, "gallery.db")) as gallery:
        identifier = Identifier(gallery)
        for name in OBJECTS:
            for view in photograph(name):
                identifier.enrol(name, view)
        print("| Home | In view | Named | Placed within 20 cm | Worst, cm | False memories ", end="")
        print("| Right sightings | Wrong sightings | CPU ms a look |\n" + "|---" * 9 + "|")
        for home in options.homes:
            print(
                f"| {' | '.join(f'{value:.0f}' for value in tour(identifier, home, options))} |", flush=True
            )


if __name__ == "__main__":
    main()
