"""A network's weights with the settings that built it and, for resuming, the state of its training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from epivot.errors import InputError
from epivot_training import tensor_file

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass
class Checkpoint:
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    step: int = 0
    seconds: float = 0.0
    optimiser_state: dict[str, Tensor] = field(default_factory=dict)  # by "<optimiser>.<parameter>.<name>"

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """From a file, or from the folder of a training run."""
        header, arrays = tensor_file.read(path / CHECKPOINT_FILE if path.is_dir() else path, "checkpoint")
        groups: dict[str, dict[str, Tensor]] = {"weights": {}, "optimiser": {}}
        for key, array in arrays.items():
            group, name = key.split("/", 1)
            groups[group][name] = torch.from_numpy(array)
        return cls(
            header["settings"], groups["weights"], header["step"], header["seconds"], groups["optimiser"]
        )

    def write(self, path: Path) -> None:
        groups = {"weights": self.weights, "optimiser": self.optimiser_state}
        arrays = {
            f"{group}/{name}": tensor.numpy(force=True)
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        header = {"settings": self.settings, "step": self.step, "seconds": self.seconds}
        tensor_file.write(path, "checkpoint", header, arrays)

    def for_sharing(self) -> "Checkpoint":
        """A quarter of the size: enough to fine-tune or export, but not to resume."""
        weights = {
            name: value.half() if value.is_floating_point() else value for name, value in self.weights.items()
        }
        return Checkpoint(self.settings, weights, self.step, self.seconds)

    def load_weights(self, network: nn.Module) -> None:
        try:
            network.load_state_dict(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"the checkpoint is for another network: {str(error).splitlines()[1].strip():.200}"
            ) from error

    def keep_optimisers(self, optimisers: Sequence[Optimizer]) -> None:
        self.optimiser_state = {
            f"{number}.{parameter}.{name}": value
            for number, optimiser in enumerate(optimisers)
            for parameter, state in optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_optimisers(self, optimisers: Sequence[Optimizer], network: nn.Module) -> None:
        """Parameters that the network has gained since the checkpoint start without a state."""
        saved = {parameter for name, parameter in network.named_parameters() if name in self.weights}
        members = [[p for group in each.param_groups for p in group["params"]] for each in optimisers]
        places = [[place for place, parameter in enumerate(each) if parameter in saved] for each in members]
        states = [optimiser.state_dict() for optimiser in optimisers]
        for key, value in self.optimiser_state.items():
            number, parameter, name = key.split(".")
            states[int(number)]["state"].setdefault(places[int(number)][int(parameter)], {})[name] = value
        for optimiser, state in zip(optimisers, states, strict=True):
            optimiser.load_state_dict(state)
