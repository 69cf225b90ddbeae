"""What turns two standardised frames and an action into one vector: a timm ViT, or a timm ConvNet."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn

from epivot.errors import InputError, SetupError, one_line
from epivot.odometry.preprocess import ViewSettings
from epivot.odometry.propose import NO_ACTION
from epivot_training.vot.views import CHANNELS

PATCH_PX = 16
_HIDDEN = -1e4  # no weight is left after the softmax, and it fits in FP16


class Backbone(nn.Module, abc.ABC):
    width: int

    @abc.abstractmethod
    def forward(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        """(B, width), from each sensor's (B, C, 2H, W), earlier frame on top; (B, sensors); and a one-hot."""

    @abc.abstractmethod
    def load_pretrained(self, source: str) -> None: ...

    def action_attention(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor | None:
        return None


class Transformer(Backbone):
    """A missing sensor's tokens are hidden from attention: the same as removing them, with a fixed shape."""

    blocks: Any  # timm's
    action_index: int

    @abc.abstractmethod
    def tokens(self, images: list[Tensor], action: Tensor) -> Tensor: ...

    def forward(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        tokens, _ = self._through(self.blocks, images, present, action)
        return tokens[:, self.action_index]

    def action_attention(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        """(B, 2H / 16, W / 16): where the action token looks in the last layer, over heads and sensors."""
        tokens, mask = self._through(self.blocks[:-1], images, present, action)
        attention = self.blocks[-1].attn
        joined = attention.qkv(self.blocks[-1].norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, _ = joined.permute(2, 0, 3, 1, 4)
        shares = (attention.scale * query[:, :, [self.action_index]] @ key.mT + mask).softmax(3).mean(1)[:, 0]
        patches = shares[:, 1:] if self.action_index == 0 else shares[:, :-1]
        return patches.unflatten(1, (len(images), images[0].shape[2] // PATCH_PX, -1)).sum(1)

    def _through(
        self, blocks: Iterable[nn.Module], images: list[Tensor], present: Tensor, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        tokens = self.tokens(images, action)
        hidden = (_HIDDEN * (1 - present))[:, :, None].expand(-1, -1, (tokens.shape[1] - 1) // len(images))
        mask = nn.functional.pad(hidden.flatten(1), (1, 0) if self.action_index == 0 else (0, 1))[
            :, None, None
        ]
        for block in blocks:
            tokens = block(tokens, attn_mask=mask)
        return tokens, mask


class TimmTransformer(Transformer):
    """All frames are one tall image, depth repeated to three channels. The action is the class token."""

    action_index = 0

    def __init__(self, name: str, view: ViewSettings, sensors: list[str]) -> None:
        super().__init__()
        size = (2 * view.height * len(sensors), view.width)
        self._name, self._options = name, {"img_size": size, "dynamic_img_size": False}
        self.vit = _create(name, self._options)
        plain = isinstance(self.vit, timm.models.VisionTransformer) and self.vit.num_prefix_tokens == 1
        if not (
            plain and self.vit.patch_embed.patch_size == (PATCH_PX, PATCH_PX) and not self.vit.no_embed_class
        ):
            raise InputError(f"{name} is not a plain ViT with a class token and patches of {PATCH_PX} px")
        self.vit.cls_token.requires_grad_(False)
        self.width = self.vit.embed_dim
        self.action_tokens = nn.Parameter(torch.randn(NO_ACTION + 1, self.width))

    @property
    def blocks(self) -> nn.Sequential:  # type: ignore[override]
        return self.vit.blocks

    def tokens(self, images: list[Tensor], action: Tensor) -> Tensor:
        patches = self.vit.patch_embed(torch.cat([image.expand(-1, 3, -1, -1) for image in images], 2))
        tokens = torch.cat([(action @ self.action_tokens)[:, None], patches], 1) + self.vit.pos_embed
        return self.vit.norm_pre(tokens)

    def forward(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        return self.vit.norm(super().forward(images, present, action))

    def load_pretrained(self, source: str) -> None:
        self.vit.load_state_dict(_create(self._name, self._options, source).state_dict())


class TimmConvNet(Backbone):
    """The baseline (Zhao et al., 2021, unified): both frames as channels, zeros for a missing sensor."""

    def __init__(self, name: str, view: ViewSettings, sensors: list[str]) -> None:
        super().__init__()
        self._name, self._options = name, {"in_chans": 2 * sum(CHANNELS[sensor] for sensor in sensors)}
        self.net = _create(name, self._options)
        with torch.no_grad():
            blank = torch.zeros(1, self._options["in_chans"], view.height, view.width)
            _, channels, rows, columns = self.net.eval().forward_features(blank).shape
        # Flattened, not pooled: the motion is in where things are.
        kept = max(1, round(2048 / (rows * columns)))
        self.compress = nn.Sequential(
            nn.Conv2d(channels, kept, 3, padding=1, bias=False),
            nn.GroupNorm(1, kept),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.action_tokens = nn.Parameter(torch.randn(NO_ACTION + 1, 32))
        self.dropout = nn.Dropout(0.2)
        self.width = kept * rows * columns + 32
        self.train()

    def forward(self, images: list[Tensor], present: Tensor, action: Tensor) -> Tensor:
        kept = [image * present[:, index, None, None, None] for index, image in enumerate(images)]
        features = self.net.forward_features(
            torch.cat([half for image in kept for half in image.chunk(2, 2)], 1)
        )
        return self.dropout(torch.cat([self.compress(features), action @ self.action_tokens], 1))

    def load_pretrained(self, source: str) -> None:
        self.net.load_state_dict(_create(self._name, self._options, source).state_dict())


def _create(name: str, options: Mapping[str, Any], weights: str = "") -> Any:
    """`weights` is empty, `timm` for the model's published ones, or a file of them."""
    if not timm.is_model(name):
        raise InputError(f"{name!r} is neither `multimae` nor a timm model, such as vit_small_patch16_224")
    overlay = {} if weights in ("", "timm") else {"file": weights}
    try:
        return timm.create_model(
            name, bool(weights), pretrained_cfg_overlay=overlay, num_classes=0, **options
        )
    except Exception as error:  # the hub's, the file's or timm's
        cause = one_line(error)[:200]
        raise SetupError(f"cannot build {name}{' with its weights' * bool(weights)}: {cause}") from error
