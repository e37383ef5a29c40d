"""ResNets with the CIFAR stem (3×3, stride 1, no max-pool), and wide ResNets."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, conv1x1, conv3x3

_FOUR_STAGES = {  # block, blocks in each stage, first width
    "resnet18": (BasicBlock, (2, 2, 2, 2), 64),
    "resnet34": (BasicBlock, (3, 4, 6, 3), 64),
    "resnet50": (Bottleneck, (3, 4, 6, 3), 64),
    "resnet101": (Bottleneck, (3, 4, 23, 3), 64),
}


def build(name: str, channels: int, classes: int) -> nn.Module:
    """`name` is as `names.model_name` spells it. Weights get torch's default initialisation."""
    if name.startswith("resnet"):
        blocks = (int(name.removeprefix("resnet")) - 2) // 6
        kind, depths, width = _FOUR_STAGES.get(name, (BasicBlock, (blocks,) * 3, 16))

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            changes = stride > 1 or inputs != outputs
            shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), nn.BatchNorm2d(outputs)) if changes else None
            return kind(inputs, outputs // kind.expansion, stride, shortcut)

        layers = {"conv1": conv3x3(channels, width), "bn1": nn.BatchNorm2d(width), "relu": nn.ReLU(inplace=True)}
        stages, width = _stages(block, depths, width, width * kind.expansion)
    else:
        depth, factor = map(int, name.split("-")[1:])
        layers = {"conv1": conv3x3(channels, 16)}
        stages, width = _stages(WideBlock, [(depth - 4) // 6] * 3, 16, 16 * factor)
        stages |= {"bn": nn.BatchNorm2d(width), "relu": nn.ReLU(inplace=True)}
    return nn.Sequential(OrderedDict(layers | stages | {"pool": MeanPool(), "fc": nn.Linear(width, classes)}))


def _stages(
    block: Callable[[int, int, int], nn.Module], depths: Sequence[int], inputs: int, first: int
) -> tuple[dict[str, nn.Module], int]:
    """Each stage after the first halves the resolution and doubles the width. Also returns the last width."""
    stages: dict[str, nn.Module] = {}
    for i, depth in enumerate(depths):
        width = first << i
        blocks = [block(inputs, width, 2 if i else 1), *(block(width, width, 1) for _ in range(depth - 1))]
        stages[f"layer{i + 1}"], inputs = nn.Sequential(*blocks), width
    return stages, inputs


class WideBlock(nn.Module):
    """The pre-activation block of Zagoruyko and Komodakis (2016), without dropout."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv3x3(outputs, outputs)
        self.shortcut = conv1x1(inputs, outputs, stride) if stride > 1 or inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.bn1(x).relu_()
        residual = self.conv2(self.bn2(self.conv1(active)).relu_())
        return residual.add_(x if self.shortcut is None else self.shortcut(active))


class MeanPool(nn.Module):
    """Global average pooling whose gradient comes back in channels-last memory, as the layers below want."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))
