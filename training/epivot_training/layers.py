"""Building blocks that the networks share."""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class TransformerLayer(nn.Module):
    def __init__(self, width: int, head_width: int = 32, expansion: int = 2) -> None:
        super().__init__()
        self.heads = width // head_width
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp(width, expansion * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.split(tokens)
        attended = scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)

    def split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (batch, head, token, channel)."""
        joined = self.query_key_value(self.attention_norm(tokens))
        return joined.unflatten(2, (3 * self.heads, -1)).transpose(1, 2).split(self.heads, 1)


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return (input + super().forward(input)).relu()


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Initialised to keep the signal's scale, so that the stacks need no normalisation."""
    layer = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


def starting_small(layer: nn.Module) -> nn.Module:
    """For a last layer, so that a network's first predictions are close to zero."""
    for parameter in layer.parameters():
        parameter.data *= 0.01
    return layer
