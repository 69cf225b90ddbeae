"""Where the odometry network looks, read from inside its model file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray

from epivot.engines import EngineSettings, ModelFile
from epivot.engines.onnx_runtime import open_session
from epivot.frame import Frame
from epivot.odometry import OdometrySettings
from epivot.odometry.preprocess import ViewSettings, prepare
from epivot.odometry.propose import Vot, motion_inputs
from epivot.report.page import PICTURE_SIDE_PX, Picture, Section, Views

_TINTS = np.array(
    [(255, 70, 70), (255, 200, 0), (0, 230, 120), (0, 200, 255), (150, 110, 255), (255, 90, 220)]
)
_NOTE = (
    "Rings mark six cells of one frame, and the same colours show where cross-attention finds them in a "
    "later one. The action token gives the first guess of the motion, mostly from the bright places."
)


def attention_sections(
    settings: OdometrySettings, pairs: Sequence[tuple[Frame, Frame]], start_ns: int | None = None
) -> list[Section]:
    """No section if no network ran, or one of another design than the shipped one."""
    if settings.method == "geometry" or not pairs:
        return []
    network = Vot(Path(settings.model) if settings.model else None, EngineSettings("onnxruntime", "fp32"))
    if (attend := _attention_of(network.engines[1].model)) is None:
        return []
    pictures = []
    for frames in pairs:
        key, new = map(network.encode, frames)
        cross, joint = attend(motion_inputs(key, new, None))
        rows, columns = key["cells"].shape[2:]
        matches = cross[0, :, :-1].reshape(rows, columns, rows, columns)  # the last share is "not visible"
        reads = joint[0, :, 0, 1:].mean(axis=0).reshape(2, rows // 2, columns // 2)
        greys, cells = list(map(_grey, frames)), _surest_cells(matches)
        before, after = "in one view", "in the next"
        if start_ns is not None:
            before, after = (f"at {(frame.stamp_ns - start_ns) / 1e9:.1f} s" for frame in frames)
        pictures += [
            Picture(_marked(greys[0], cells, rows, columns), f"Cells {before}"),
            Picture(_lit(greys[1], [matches[cell] for cell in cells]), f"Found {after}"),
            Picture(_heated(greys[0], reads[0] / reads.max()), f"Action token {before}"),
            Picture(_heated(greys[1], reads[1] / reads.max()), f"Action token {after}"),
        ]
    return [Views("Where the network looks", pictures, _NOTE)]


def _attention_of(motion: ModelFile) -> Callable[[dict], list[NDArray]] | None:
    """From the model's inputs to its cross-attention and its last joint layer's self-attention."""
    proto = motion.graph()
    shares = [node for node in proto.graph.node if node.op_type == "Softmax"]
    cross, joint = ([n.output[0] for n in shares if part in n.name] for part in (".attention/", ".joint."))
    if not (cross and joint):
        return None
    names = [cross[0], joint[-1]]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(proto.SerializeToString())
    return lambda inputs: session.run(names, inputs)


def _surest_cells(matches: NDArray) -> list[tuple[int, int]]:
    """Spread over the view, away from its edges, and each with a clear match."""
    peaks, cells = np.pad(matches.max(axis=(2, 3))[1:-1, 1:-1] + 1, 1), []
    for _ in _TINTS:
        row, column = divmod(int(peaks.argmax()), peaks.shape[1])
        cells.append((row, column))
        peaks[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4] = 0
    return cells


def _grey(frame: Frame) -> NDArray:
    """(H, W, 1), undistorted as for the network. Without colour it shows depth: nearer is brighter."""
    height = round(PICTURE_SIDE_PX * frame.camera.height / frame.camera.width)
    view = prepare(frame, ViewSettings(PICTURE_SIDE_PX, max(height, 1)))
    if frame.rgb is not None:
        return view.rgb.mean(axis=2, keepdims=True)
    far_m = np.percentile(view.depth_m, 98) + 0.5
    return np.where(view.depth_m > 0, 255 * (1 - view.depth_m / far_m).clip(0.1), 0)[..., None]


def _marked(grey: NDArray, cells: Sequence[tuple[int, int]], rows: int, columns: int) -> NDArray:
    image = (0.75 * grey).astype(np.uint8).repeat(3, axis=2)
    for (row, column), tint in zip(cells, _TINTS.tolist(), strict=True):
        centre = round((column + 0.5) * grey.shape[1] / columns), round((row + 0.5) * grey.shape[0] / rows)
        cv2.circle(image, centre, 11, tint, 3, cv2.LINE_AA)
    return image


def _lit(grey: NDArray, maps: Sequence[NDArray]) -> NDArray:
    image = 0.75 * grey
    for shares, tint in zip(maps, _TINTS, strict=True):
        strength = np.sqrt(_enlarged(shares, grey))[..., None]
        image = image + strength * (tint - image)
    return image.astype(np.uint8)


def _heated(grey: NDArray, shares: NDArray) -> NDArray:
    heat = cv2.applyColorMap((255 * _enlarged(shares, grey)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return (0.45 * grey + 0.55 * heat[..., ::-1]).astype(np.uint8)


def _enlarged(shares: NDArray, like: NDArray) -> NDArray:
    return cv2.resize(shares, like.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
