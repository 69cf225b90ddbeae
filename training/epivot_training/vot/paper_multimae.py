"""MultiMAE's encoder (Bachmann et al., 2022), the paper's best backbone, and a strict loader for its file."""

import argparse
import logging
import pickle
import re
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from epivot.errors import InputError
from epivot.odometry.propose import NO_ACTION
from epivot_training.vot.paper_backbones import PATCH_PX, Transformer
from epivot_training.vot.views import CHANNELS

_log = logging.getLogger(__name__)
_TABLE_SIDE = 14
_UNUSED = re.compile(r"global_tokens$|output_adapters\.|input_adapters\.(semseg|rgb|depth)\.")


class MultiMae(Transformer):
    """Parts are named as in the published file. The action token comes last, and there is no final norm."""

    action_index = -1

    def __init__(self, sensors: list[str], width: int = 768, layers: int = 12) -> None:
        super().__init__()
        self.width = width
        self.input_adapters = nn.ModuleDict({name: _Adapter(CHANNELS[name], width) for name in sensors})
        norm: Any = partial(nn.LayerNorm, eps=1e-6)
        self.encoder = nn.ModuleList(
            Block(width, width // 64, qkv_bias=True, norm_layer=norm) for _ in range(layers)
        )
        self.action_tokens = nn.Parameter(torch.randn(NO_ACTION + 1, width))

    @property
    def blocks(self) -> nn.ModuleList:  # type: ignore[override]
        return self.encoder

    def tokens(self, images: list[Tensor], action: Tensor) -> Tensor:
        patches = [
            adapter(image) for adapter, image in zip(self.input_adapters.values(), images, strict=True)
        ]
        return torch.cat([*patches, (action @ self.action_tokens)[:, None]], 1)

    def load_pretrained(self, source: str) -> None:
        weights = _read(Path(source))
        wanted = {name: value for name, value in self.state_dict().items() if name != "action_tokens"}
        skipped = sorted(weights.keys() - wanted.keys())
        problems = {
            "lacks": [name for name in wanted if name not in weights],
            "has unknown": [name for name in skipped if not _UNUSED.match(name)],
            "has other shapes for": [
                n for n in wanted if n in weights and weights[n].shape != wanted[n].shape
            ],
        }
        for problem, names in problems.items():
            if names:
                more = f" and {len(names) - 3} more" * (len(names) > 3)
                raise InputError(
                    f"{source} is not MultiMAE's file: it {problem} {', '.join(names[:3])}{more}"
                )
        self.load_state_dict(
            {**{name: weights[name] for name in wanted}, "action_tokens": self.action_tokens}
        )
        groups = sorted({".".join(name.split(".")[:2]) for name in skipped})
        _log.info("Loaded %d tensors from %s; skipped: %s", len(wanted), source, ", ".join(groups) or "none")


class _Adapter(nn.Module):
    pos_emb: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(channels, width, PATCH_PX, PATCH_PX)
        self.register_buffer("pos_emb", position_table(width))

    def forward(self, image: Tensor) -> Tensor:
        patches = self.proj(image)
        # Resized, as in pre-training: a table built at this size would hold other values.
        table = nn.functional.interpolate(
            self.pos_emb, patches.shape[2:], mode="bicubic", align_corners=False
        )
        return (patches + table).flatten(2).mT


def position_table(width: int) -> Tensor:
    """(1, width, 14, 14), in four runs: sine and cosine of the row, then of the column."""
    frequencies = 10000 ** -(torch.arange(width // 4) / (width // 4))
    angles = (frequencies[:, None] * torch.arange(_TABLE_SIDE))[:, :, None].expand(-1, -1, _TABLE_SIDE)
    return torch.cat([angles.sin(), angles.cos(), angles.mT.sin(), angles.mT.cos()])[None]


def _read(path: Path) -> dict[str, Tensor]:
    """Tensors only: a file that would run code is refused."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, "cpu", weights_only=True)
        return dict(content.get("model", content))
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist: give the path of MultiMAE's file") from error
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        AttributeError,
    ) as error:
        raise InputError(f"{path} is damaged, or holds more than weights") from error
