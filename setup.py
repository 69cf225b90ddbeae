"""One description for pip and for colcon, which reads only this file and setup.cfg."""

from pathlib import Path

from setuptools import find_packages, setup

PACKAGES = ["epivot", "epivot_ros", "vot_node", "map_node", "retrieval_node", "habitat_bridge"]
root = Path(__file__).resolve().parent  # colcon runs a link to this file
requirements = root.joinpath("requirements", "runtime.in").read_text().splitlines()


def launch_files(folder: str) -> list[str]:
    return sorted(str(path.relative_to(root)) for path in (root / "launch" / folder).glob("*.*"))


setup(
    name="epivot",
    version="0.2.0",
    description="Visual odometry, maps and object re-identification for a robot with one RGB-D camera",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[pattern for name in PACKAGES for pattern in (name, f"{name}.*")]),
    package_data={"epivot": ["py.typed", "models/*/*.onnx", "report/*.html"]},
    install_requires=[line for line in requirements if not line.startswith("#")],
    extras_require={"gpu": ["cuda-bindings>=12.8"], "rerun": ["rerun-sdk>=0.47"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/epivot"]),
        ("share/epivot", ["package.xml"]),
        ("share/epivot/hook", ["resource/path.dsv"]),
        ("share/epivot/launch", launch_files(".")),
        ("share/epivot/launch/cameras", launch_files("cameras")),
    ],
    entry_points={
        "console_scripts": [
            "epivot = epivot.cli:main",
            "vot_node = vot_node.node:main",
            "map_node = map_node.node:main",
            "retrieval_node = retrieval_node.node:main",
            "habitat_bridge = habitat_bridge.node:main",
            "epivot_navigator = habitat_bridge.navigator:main",
            "epivot_player = epivot_ros.player:main",
        ]
    },
)
