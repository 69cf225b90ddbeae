from setuptools import find_packages, setup

setup(
    name="epivot-training",
    version="0.2.0",
    description="Trains and exports epivot's models",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["epivot_training", "epivot_training.*"]),
    package_data={"epivot_training": ["weights/*.safetensors"]},
    install_requires=["epivot", "onnxscript>=0.5", "tensorboard", "torch>=2.9"],
    # timm brings torchvision, for which pip would replace a CPU build of PyTorch with the CUDA one.
    extras_require={"timm": ["timm>=1.0"], "loftr": ["transformers>=5"]},
    entry_points={"console_scripts": ["epivot-train = epivot_training.cli:main"]},
)
