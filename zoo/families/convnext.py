"""ConvNeXt. It stays in maps throughout, so its linear layers are 1x1 convolutions."""

from dataclasses import dataclass

from session.graph.symbol import Symbol
from session.layers import conv2d, flatten, gelu, global_avg_pool, layer_norm, parameter, scope
from zoo.blocks import Filters, numbered
from zoo.family import Family, Network

EPS = 1e-6


@dataclass(frozen=True)
class ConvNeXt:
    """A network up to its pooled and normalised features. The width doubles with each stage."""

    width: int
    depths: tuple[int, ...]
    last_eps: float = EPS

    def network(self, channels: int = 3) -> Network:
        return Network(self.features, (channels, 224, 224), sum(self.depths))

    def features(self, x: Symbol, eps: float | None = None) -> Symbol:
        eps, last_eps = (EPS, self.last_eps) if eps is None else (eps, eps)
        name = numbered("features")
        with scope(next(name)):
            x = conv2d(x, self.width, 4, stride=4, name="conv")
            x = layer_norm(x, axis=1, eps=eps, name="norm")
        for stage, depth in enumerate(self.depths):
            width = self.width << stage
            with scope(next(name)):
                if stage:
                    x = layer_norm(x, axis=1, eps=eps, name="downsample.norm")
                    x = conv2d(x, width, 2, stride=2, name="downsample.conv")
                for block in range(depth):
                    with scope(str(block)):
                        x = _block(x, width, eps)
        return flatten(layer_norm(global_avg_pool(x), axis=1, eps=last_eps, name=next(name)))


def _block(x: Symbol, width: int, eps: float) -> Symbol:
    y = Filters(width, 7, groups=width, bias=True)(x, "depthwise")
    y = layer_norm(y, axis=1, eps=eps, name="norm")
    y = conv2d(gelu(conv2d(y, 4 * width, 1, name="expand")), width, 1, name="project")
    return y * parameter("scale", (width, 1, 1), role="norm", initial=1e-6) + x


CONVNEXTS = {
    "convnext_atto": ConvNeXt(40, (2, 2, 6, 2)),
    "convnext_tiny": ConvNeXt(96, (3, 3, 9, 3)),
    "convnext_small": ConvNeXt(96, (3, 3, 27, 3)),
}

FAMILY = Family(
    "convnext", {name: net.network() for name, net in CONVNEXTS.items()}, lambda clues: ()
)
