"""Imports point one way: nodes → epivot_ros → epivot ← epivot_training."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[1]
NODES = {"vot_node", "map_node", "retrieval_node", "habitat_bridge"}
TRAINING = {"epivot_training", "torch", "torchvision", "timm", "accelerate"}
ROS = re.compile(r"rclpy|rcl_interfaces|cv_bridge|tf2_ros|ament_\w+|\w+_(msgs|srvs)(_py)?")
FORBIDDEN = {
    "epivot": NODES | TRAINING | {"epivot_ros"},
    "epivot_ros": NODES | TRAINING,
    **{node: NODES - {node} | TRAINING for node in NODES},
    "training/epivot_training": NODES | {"epivot_ros"},
}


def imported_packages(folder):
    """Including what functions import when they run."""
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add(node.module.partition(".")[0])
    assert found, f"{folder} has no source"
    return found


@pytest.mark.parametrize("folder", sorted(FORBIDDEN))
def test_imports_point_one_way(folder):
    assert imported_packages(folder) & FORBIDDEN[folder] == set()


@pytest.mark.parametrize("folder", ["epivot", "training/epivot_training"])
def test_the_libraries_need_no_ros(folder):
    assert list(filter(ROS.fullmatch, imported_packages(folder))) == []


def test_package_xml_names_every_ros_package_that_is_imported():
    named = {one.text for one in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    imported = set().union(*map(imported_packages, NODES | {"epivot_ros"}))
    assert set(filter(ROS.fullmatch, imported)) - named == set()


def test_help_loads_nothing_heavy():
    code = (
        "import contextlib, sys, epivot.cli\n"
        "with contextlib.suppress(SystemExit): epivot.cli.main(['--help'])\n"
        "print(sorted({'cv2', 'matplotlib', 'numba', 'onnxruntime', 'scipy', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "[]"
