"""A timm network as an ONNX graph without its weights, which come from the hub or from a file beside it."""

import io
import warnings
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import onnx
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad

from epivot.engines import write_model
from epivot.engines.cache import write_atomically
from epivot.errors import InputError, one_line
from epivot.retrieval.backbone import GRAPH_FILE, WEIGHTS_FILE, BackboneSettings, preprocess

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
SIDE_PX = 224
EARLY_BLOCKS = 3  # up to here, patches still hold colour and texture


def create(name: str, side_px: int) -> tuple[Any, BackboneSettings]:
    """The pretrained network without its classifier, and how it wants its images."""
    import timm

    try:
        try:
            model: Any = timm.create_model(name, pretrained=True, num_classes=0, img_size=side_px)
        except TypeError:  # a convolutional network takes any size
            model = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # timm's own, the hub's, or those of its HTTP library
        raise InputError(f"timm cannot load {name}: {one_line(error):.200}") from error
    if not hasattr(model, "forward_intermediates"):
        raise InputError(f"timm does not give the feature maps of {name}")
    config = model.pretrained_cfg
    return model.eval(), BackboneSettings(f"timm/{name}", side_px, config["mean"], config["std"])


class _Outputs(nn.Module):
    """The token of the whole image; the patches, early and at the end; and how much each stands out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        features, maps = self.model.forward_intermediates(image, norm=True)
        early, late = maps[min(EARLY_BLOCKS - 1, (len(maps) - 1) // 2)], maps[-1]
        channels, side = int(late.shape[1]), int(late.shape[2])
        early = interpolate(avg_pool2d(early, int(early.shape[2]) // side), (side, side), mode="bilinear")
        early = pad(early[0, :channels].flatten(1).T, (0, max(channels - int(early.shape[1]), 0)))
        patches = late[0].flatten(1).T
        energy = patches.square().mean(1) + 1e-6
        return self.model.forward_head(features, pre_logits=True)[0], early, patches, energy / energy.sum()


class _DinoOutputs(_Outputs):
    """Its class token's last attention finds the object far better than the patches' energy does."""

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        tokens = self.model._pos_embed(self.model.patch_embed(image))
        for number, block in enumerate(self.model.blocks):
            if number == EARLY_BLOCKS:
                early = tokens[0, 1:]
            qkv = block.attn.qkv(block.norm1(tokens))
            query, key, value = qkv.reshape(1, -1, 3, block.attn.num_heads, 64).permute(2, 0, 3, 1, 4)
            attention = (query * block.attn.scale @ key.transpose(-2, -1)).softmax(-1)
            mixed = (attention @ value).transpose(1, 2).reshape(1, -1, self.model.embed_dim)
            tokens = tokens + block.ls1(block.attn.proj(mixed))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        tokens = self.model.norm(tokens)[0]
        return tokens[0], early, tokens[1:], attention[0, :, 0, 1:].mean(0)


def export_backbone(folder: Path, side_px: int = SIDE_PX) -> Path:
    """The graph that is shipped. The side must be a multiple of 14."""
    return _write_graph(folder, *create(DINOV2, side_px))


def export_with_weights(folder: Path, model: Any, settings: BackboneSettings) -> None:
    weights = {name: tensor.contiguous() for name, tensor in model.cpu().state_dict().items()}
    write_atomically(folder / WEIGHTS_FILE, safetensors.torch.save(weights))
    _write_graph(folder, model, settings)


def _write_graph(folder: Path, model: Any, settings: BackboneSettings) -> Path:
    is_dino = settings.repository == f"timm/{DINOV2}"
    network = (_DinoOutputs if is_dino else _Outputs)(model)
    names = ["token", "early_patches", "patches", "attention"]
    # In DINOv2's first block, a few huge inputs cause half of INT8's error.
    return write_weightless(folder / GRAPH_FILE, network, names, settings, ["/mlp/fc2/MatMul"] * is_dino)


def write_weightless(
    path: Path, network: Any, names: list[str], settings: BackboneSettings, keep_fp32: list[str]
) -> Path:
    """The graph of `network`, less the weights of `network.model`. `names` are those of its outputs."""
    image, file = preprocess(_test_card(), settings), io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = [output.numpy() for output in network.eval()(torch.from_numpy(image))]
        torch.onnx.export(
            network,
            (torch.from_numpy(image),),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=names,
            opset_version=17,
            dynamo=False,  # only the tracing exporter leaves the weights' names and shapes alone
            do_constant_folding=False,
        )
    proto = onnx.ModelProto.FromString(file.getvalue())
    proto.ir_version = 8
    for node in proto.graph.node:
        node.input[:] = [name.removeprefix("model.") for name in node.input]
    stored = set(network.model.state_dict()) - {"pos_embed"}  # resampled for this size, so not the hub's
    for tensor in proto.graph.initializer:
        tensor.name = tensor.name.removeprefix("model.")
        if tensor.name in stored and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.ClearField("raw_data")
    write_model(
        path,
        proto,
        settings=msgspec.to_builtins(settings),
        reference_inputs={"image": image},
        reference_outputs=dict(zip(names, outputs, strict=True)),
        tolerances={"fp32": 2e-3, "fp16": 0.05, "int8": 0.3},
        keep_fp32=keep_fp32,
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
