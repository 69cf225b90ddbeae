"""DINOv2 as an ONNX graph without its weights, which users get from the hub."""

import io
import warnings
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import onnx
import timm
import torch
from torch import Tensor, nn

from epivot.engines import write_model
from epivot.retrieval.backbone import BackboneSettings, preprocess

NAME = "vit_small_patch14_dinov2.lvd142m"
_EARLY_BLOCKS = 3  # up to here, patches still hold colour and texture


class Backbone(nn.Module):
    def __init__(self, side_px: int) -> None:
        super().__init__()
        self.vit: Any = timm.create_model(NAME, pretrained=True, img_size=side_px)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The class token; the patches, early and at the end; and the class token's last attention."""
        tokens = self.vit._pos_embed(self.vit.patch_embed(image))
        for number, block in enumerate(self.vit.blocks):
            if number == _EARLY_BLOCKS:
                early = tokens[0, 1:]
            qkv = block.attn.qkv(block.norm1(tokens))
            query, key, value = qkv.reshape(1, -1, 3, block.attn.num_heads, 64).permute(2, 0, 3, 1, 4)
            attention = (query * block.attn.scale @ key.transpose(-2, -1)).softmax(-1)
            mixed = (attention @ value).transpose(1, 2).reshape(1, -1, self.vit.embed_dim)
            tokens = tokens + block.ls1(block.attn.proj(mixed))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        tokens = self.vit.norm(tokens)[0]
        return tokens[0], early, tokens[1:], attention[0, :, 0, 1:].mean(0)


def export_backbone(folder: Path, side_px: int = 224) -> Path:
    """Writes `folder/backbone.onnx`. The side must be a multiple of 14."""
    backbone = Backbone(side_px).eval()
    config = backbone.vit.pretrained_cfg
    settings = BackboneSettings(f"timm/{NAME}", side_px, config["mean"], config["std"])
    image = preprocess(_test_card(), settings)
    names, file = ["token", "early_patches", "patches", "attention"], io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter(
            "ignore"
        )  # only the tracing exporter leaves the weights' names and shapes alone
        outputs = [output.numpy() for output in backbone(torch.from_numpy(image))]
        torch.onnx.export(
            backbone,
            (torch.from_numpy(image),),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=names,
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,
        )
    model = onnx.ModelProto.FromString(file.getvalue())
    model.ir_version = 8
    for node in model.graph.node:
        node.input[:] = [name.removeprefix("vit.") for name in node.input]
    for tensor in model.graph.initializer:
        tensor.name = tensor.name.removeprefix("vit.")
        if tensor.name != "pos_embed":  # resampled for this size, so not the hub's
            tensor.ClearField("raw_data")
    write_model(
        path := folder / "backbone.onnx",
        model,
        settings=msgspec.to_builtins(settings),
        reference_inputs={"image": image},
        reference_outputs=dict(zip(names, outputs, strict=True)),
        tolerances={"fp32": 2e-3, "fp16": 0.05, "int8": 0.3},
        keep_fp32=["/mlp/fc2/MatMul"],  # the first block's: a few huge inputs cause half of INT8's error
    )
    return path


def _test_card() -> np.ndarray:
    """A mug on a floor, with grain: INT8 is about as far off here as on photographs."""
    image = np.full((224, 224, 3), (200, 195, 180), np.uint8)
    image[150:] = (120, 85, 50)
    cv2.circle(image, (152, 115), 26, (190, 40, 35), 9, cv2.LINE_AA)
    cv2.rectangle(image, (62, 65), (150, 180), (190, 40, 35), -1)
    cv2.ellipse(image, (106, 65), (44, 12), 0, 0, 360, (70, 25, 20), -1, cv2.LINE_AA)
    cv2.circle(image, (106, 125), 22, (240, 230, 200), -1, cv2.LINE_AA)
    return np.clip(image + np.random.default_rng(0).integers(-1, 2, image.shape) * 8, 0, 255).astype(np.uint8)
