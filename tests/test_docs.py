"""The manual, as a reader would try it. training/tests/test_docs.py runs the blocks that need PyTorch."""

import importlib
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

from epivot.cli import main
from epivot.geometry import camera_mount
from tests.manual import stand_ins
from tests.manual.pages import PAGES, ROOT, blocks, parse, prose, quoted

# Other projects' programs. Only the files that they name are checked.
FOREIGN = {"apt-get", "cd", "conda", "dpkg", "export", "pip", "rosdep", "source", ".", "uv"}


@pytest.fixture(params=PAGES)
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def test_commands_and_examples_run_in_the_order_of_their_page(page):
    for block in blocks(page):
        assert block.language in ("sh", "bash", "python"), f"say how to try a {block.language!r} block"
        if block.language == "python":
            run_example(block.text)
        for words in block.commands:
            program = Path(words[0]).name or "."
            check_own_files(words)
            if block.trains and program in ("epivot", "epivot-train", "torchrun", "python"):
                continue
            checks = {"epivot": run_epivot, "make": check_make, "ros2": check_ros2}
            if program in checks:
                checks[program](words[1:])
            elif program.startswith("python"):  # scripts have a test of their own
                assert words[1].endswith(".py") or words[1:3] in (["-m", "venv"], ["-m", "colcon"])
            else:
                assert program in FOREIGN, f"say how to try `{program}`"


def check_own_files(words):
    for word in words:
        if own := re.search(rf"(?:^\./|src/epivot/|{re.escape(str(ROOT))}/)(.+)", word):
            assert (ROOT / own[1]).exists(), word


def run_epivot(arguments):
    options = parse(main, arguments)
    if arguments[0] == "navigate":  # tests/sim holds the two simulators to the same behaviour
        arguments = [*arguments, "--episodes", "1", "--simulator", "builtin"]
    stand_ins.provide([options.folder] if arguments[:2] == ["gallery", "add"] else arguments)
    if arguments[0] != "doctor":  # its status depends on the machine; tests/retrieval runs it
        assert main(arguments) == 0
    for name in ("output", "report"):
        if path := getattr(options, name, None):
            assert path.stat().st_size


def run_example(code):
    stand_ins.provide(re.findall(r'"([^"\n]+)"', code))
    text = '<ir_version: 8, opset_import: ["" : 17]> net (float[2] x) => (float[2] y) { y = Neg (x) }'
    proto = onnx.parser.parse_model(text)
    proto.graph.node[0].name = "/solver/"
    given = {
        "frames": [frame for frame, _ in stand_ins.drive()],
        "base_T_camera": camera_mount(0.9),
        "rgb": np.asarray(Image.fromarray(stand_ins.views("paint_can")[0]).resize((320, 240))),
        "rgb_crop": stand_ins.views("paint_can")[1],
        "proto": proto,
        "inputs": {"x": np.ones(2, np.float32)},
        "outputs": {"y": -np.ones(2, np.float32)},
    }
    exec(code, given)
    for policy in re.findall(r"^class (\w+):", code, re.MULTILINE):
        Path("policy.py").write_text(code)
        run_epivot(["navigate", "--odometry", "oracle", "--policy", f"policy.py:{policy}"])


def check_make(arguments):
    rules = re.search(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    assert {word for word in arguments if "=" not in word} <= set(rules)


def check_ros2(arguments):
    """tests/ros runs the launch files themselves."""
    if arguments[:2] == ["launch", "epivot"]:
        given = dict(word.split(":=") for word in arguments[3:])
        assert given.keys() <= declared(ROOT / "launch" / arguments[2], given).keys()
    elif arguments[:2] == ["topic", "pub"]:
        package, _, name = arguments[-2].split("/")
        fill(getattr(importlib.import_module(f"{package}.msg"), name)(), yaml.safe_load(arguments[-1]))
    else:
        assert arguments[0] in ("launch", "run") and arguments[1] != "epivot", f"say how to try {arguments}"


def declared(file, values):
    """A launch file's arguments and their values, with those of the files that it includes."""
    tree = ElementTree.parse(file)
    found = {arg.get("name"): arg.get("default") for arg in tree.iter("arg")}
    values = found | values
    assert None not in values.values(), "an argument without a default is missing"
    for include in (one for one in tree.iter("include") if one.get("file").endswith(".xml")):
        name = include.get("file").replace("$(find-pkg-share epivot)", str(ROOT))
        found |= declared(re.sub(r"\$\(var (\w+)\)", lambda var: values[var[1]], name), values)
    return found


def fill(message, fields):
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        else:
            setattr(message, name, type(getattr(message, name))(value))


def test_commands_in_sentences_exist_with_their_options(page, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "training")
    mains = {"epivot": main, "epivot-train": importlib.import_module("epivot_training.cli").main}
    for program, entry in mains.items():
        for words in quoted(page, program):
            with pytest.raises(SystemExit) as exit:
                entry([*words[1 : 3 if words[1] in ("gallery", "engine") else 2], "--help"])
            assert exit.value.code == 0
            assert {word for word in words if word.startswith("--")} <= set(
                re.findall(r"--[\w-]+", capsys.readouterr().out)
            )
    for words in quoted(page, "make"):
        check_make(words[1:])


def test_the_benchmarks_accept_the_arguments_that_the_manual_gives():
    subprocess.run([sys.executable, ROOT / "tests/manual/pages.py"], check=True)


def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        path = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", prose(str(path.relative_to(ROOT))), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_leads_to_every_page():
    assert [
        page for page in PAGES if page.startswith("docs/") and f"]({page}" not in PAGES["README.md"]
    ] == []
