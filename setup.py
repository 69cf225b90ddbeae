"""One description for pip and for colcon, which reads only this file and setup.cfg."""

from pathlib import Path

from setuptools import find_packages, setup

PACKAGES = ["epivot", "epivot_ros", "vot_node", "retrieval_node", "habitat_bridge"]
requirements = Path(__file__).with_name("requirements").joinpath("runtime.in").read_text().splitlines()

setup(
    name="epivot",
    version="0.1.0",
    description="Visual odometry and object re-identification for a robot with one RGB-D camera",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[pattern for name in PACKAGES for pattern in (name, f"{name}.*")]),
    package_data={"epivot": ["py.typed", "models/*/*.onnx", "report/*.html"]},
    install_requires=[line for line in requirements if not line.startswith("#")],
    extras_require={"gpu": ["cuda-bindings>=12.8"]},
    entry_points={"console_scripts": ["epivot = epivot.cli:main"]},
)
