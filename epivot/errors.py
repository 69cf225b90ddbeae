"""Failures that a user can fix. Each message is one line that names the cause."""


class EpivotError(Exception):
    """The root of every error that epivot raises on purpose."""


class InputError(EpivotError):
    """An image, recording, calibration, scene or setting cannot be used as given."""


class ModelError(EpivotError):
    """A model file is missing or damaged, or no engine reproduces its reference output."""


class SetupError(EpivotError):
    """Something that the request needs is not installed or cannot be reached."""


class NoRuntimeError(SetupError):
    """Neither TensorRT nor ONNX Runtime can run on this machine, whatever the model."""


def one_line(error: BaseException) -> str:
    """A library's message, fit to be part of one of these."""
    return " ".join(str(error).split())
