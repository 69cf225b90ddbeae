"""After `epivot engine build`, nothing waits for the compiler."""

import json
import subprocess
import sys

# In a process of its own, since other tests have loaded loops into this one.
SCRIPT = """
import importlib, json, pkgutil, sys
import epivot, numba
from epivot.cli import main

assert main(["engine", "build", "--json"]) == 0
for module in pkgutil.walk_packages(epivot.__path__, "epivot."):
    if not module.name.endswith(("__main__", "rerun_file")):
        importlib.import_module(module.name)
modules = [module for name, module in sys.modules.items() if name.startswith("epivot.")]
loops = {one for module in modules for one in vars(module).values() if numba.extending.is_jitted(one)}
inner = {name for loop in loops for name in loop.py_func.__code__.co_names}
before = {loop: len(loop.signatures) for loop in loops}
for command in json.loads(sys.argv[1]):
    assert main(command) == 0, command
never = [loop for loop in loops if not before[loop] and loop.__name__ not in inner]
later = [loop for loop in loops if len(loop.signatures) > before[loop]]
print(json.dumps([len(loops), [f"{loop.__module__}.{loop.__name__}" for loop in never + later]]))
"""


def test_engine_build_compiles_every_loop_for_the_types_that_real_input_brings(data, tmp_path):
    desk, flight = data / "recordings/tum_desk", data / "inertial/euroc_stereo"
    photos = data / "objects/dreambooth"
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/thing").symlink_to(thing := min(filter(lambda one: one.is_dir(), photos.iterdir())))
    commands = [
        ["gallery", "add", "home.db", "photos"],
        ["find", "home.db", min(thing.glob("*.jpg"))],
        ["map", desk, "--stride", 3, "--output", "desk.map", "--grid", "grid.yaml"],
        ["locate", "desk.map", desk, "--stride", 8, "--sensors", "depth", "--output", "located.txt"],
        ["track", desk, "--stride", 4, "--sensors", "rgb", "--output", "colour.txt"],
        ["track", flight, "--stride", 2, "--output", "stereo.txt"],
        ["navigate", "--episodes", 1, "--jobs", 1],
    ]
    run = [sys.executable, "-c", SCRIPT, json.dumps([list(map(str, command)) for command in commands])]
    count, missed = json.loads(subprocess.check_output(run, cwd=tmp_path).splitlines()[-1])
    assert count > 50
    assert missed == [], "epivot/precompile.py must run these"
