"""A group of settings as described, validated ROS parameters."""

import difflib
import enum
import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic

import msgspec
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from epivot.errors import InputError
from epivot.settings import Group, Setting, describe, updated

log = logging.getLogger(__name__)


class Parameters(Generic[Group]):
    """`refusal` says why a parameter cannot be changed now, so that no change is accepted and ignored."""

    def __init__(self, node: Node, defaults: Group, refusal: Callable[[str], str]) -> None:
        self._node, self._defaults, self._refusal = node, defaults, refusal
        self._names = [setting.name for setting in describe(defaults)]
        for setting in describe(defaults):
            # Types are checked with the rest of the group; ROS would refuse `rate:=2` for not being 2.0.
            descriptor = ParameterDescriptor(
                description=setting.description, additional_constraints=limits(setting), dynamic_typing=True
            )
            node.declare_parameter(setting.name, plain(setting.value), descriptor)
        node.add_on_set_parameters_callback(self._check)
        for name in node._parameter_overrides:
            if not node.has_parameter(name):
                hint = "".join(f"; did you mean {near}?" for near in self._near(name))
                log.warning("Ignoring the unknown parameter %s%s", name, hint)

    def read(self) -> Group:
        return self._with(self._node.get_parameters(self._names))

    def _check(self, parameters: list[Parameter]) -> SetParametersResult:
        ours = [parameter for parameter in parameters if parameter.name in self._names]
        try:
            self._with(ours)
            reason = next(filter(None, (self._refusal(parameter.name) for parameter in ours)), "")
        except InputError as error:
            reason = str(error)
        return SetParametersResult(successful=not reason, reason=reason)

    def _with(self, parameters: Iterable[Parameter]) -> Group:
        values = {parameter.name: parameter.value for parameter in parameters}
        return updated(self._defaults, values, "parameters")

    def _near(self, name: str) -> list[str]:
        nested = [known for known in self._names if known.endswith(f".{name}")]
        return nested[:1] or difflib.get_close_matches(name, self._names, n=1)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def limits(setting: Setting) -> str:
    """The choices or range of a setting, in words."""
    kind = setting.type
    if isinstance(kind, msgspec.inspect.LiteralType):
        return ", ".join(map(str, kind.values))
    if isinstance(kind, msgspec.inspect.EnumType):
        return ", ".join(str(member.value) for member in kind.cls)
    bounds = ((sign, getattr(kind, name, None)) for name, sign in _SIGNS.items())
    return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)


_SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
