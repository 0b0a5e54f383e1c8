"""The vision transformer. With layer scales it is DINOv2's."""

from dataclasses import replace
from functools import partial

from session.base.records import record
from session.graph.ops.activation import Activation
from session.graph.ops.arithmetic import Add, Multiply, Power
from session.graph.ops.reduce import Reduce
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol, layer
from session.layers import (
    attention,
    concat,
    conv2d,
    flatten,
    gelu,
    layer_norm,
    linear,
    mean,
    parameter,
    scope,
)
from zoo.family import Network
from zoo.positions import position_table

EMBEDDING, BLOCKS, NORM = "features.0", "features.1", "features.2"
HEAD_WIDTH = 64
USUAL_SIDE = 224


@record
class Transformer:
    """Patches and a class token, blocks of attention and an MLP, and a last norm.

    Attributes:
        hidden: The width inside the MLPs.
        grid: The side of the table of positions, in patches.
        resampling: How that table is fitted to a picture.
        with_mean: The features are the class token and, beside it, the mean of the other tokens.
        with_quarters: Beside those, the same two after each earlier quarter of the blocks.
    """

    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    grid: int
    layer_scale: bool = False
    qkv_bias: bool = True
    eps: float = 1e-6
    resampling: PositionedTokens = PositionedTokens()
    with_mean: bool = False
    with_quarters: bool = False

    @property
    def family(self) -> str:
        return "dinov2" if self.layer_scale else "vit"

    def network(self, channels: int = 3, *, any_pooling: bool = True) -> Network:
        def variant(graph: Graph) -> Network:
            if not (table := position_table(graph)):
                return self.network(channels)
            with_mean = any_pooling and any(isinstance(n.op, Reduce) for n in graph.nodes)
            like = replace(self, grid=table.side, resampling=table.resampling, with_mean=with_mean)
            with_quarters = with_mean and any(isinstance(n.op, Power) for n in graph.nodes)
            return replace(like, with_quarters=with_quarters).network(channels)

        side = max(USUAL_SIDE, self.patch)
        pooled = partial(replace(self, with_mean=True, with_quarters=True).network, channels)
        shape = (channels, side, side)
        return Network(self.features, shape, self.depth, variant=variant, pooled=pooled)

    def features(self, x: Symbol, eps: float | None = None) -> Symbol:
        eps = self.eps if eps is None else eps
        with scope(EMBEDDING):
            x = self._tokens(x)
        quarters = {self.depth * n // 4 for n in (1, 2, 3) if self.with_quarters}
        earlier = []
        for number in range(self.depth):
            with scope(f"{BLOCKS}.{number}"):
                x = self._block(x, eps, class_only=number == self.depth - 1 and not self.with_mean)
            if number + 1 in quarters:
                earlier += [_standardised(part, eps) for part in _class_and_mean(x)]
        x = layer_norm(x, eps=eps, name=NORM)
        if self.with_mean:
            x = concat(*_class_and_mean(x), *earlier, axis=2)
        return flatten(x)

    def _tokens(self, x: Symbol) -> Symbol:
        def embedding(name: str, count: int) -> Symbol:
            return parameter(name, (1, count, self.width), role="embedding")

        patches = conv2d(x, self.width, self.patch, stride=self.patch, name="patches")
        tokens = layer(self.resampling, patches, embedding("positions", self.grid**2))
        return concat(embedding("class_token", 1) + embedding("class_position", 1), tokens)

    def _block(self, x: Symbol, eps: float, *, class_only: bool) -> Symbol:
        """With `class_only`, the other tokens give their keys and values, and go no further."""
        y = asking = layer_norm(x, eps=eps, name="norm1")
        if class_only:
            x, asking = x[:, :1], y[:, :1]
        q = linear(asking, self.width, bias=self.qkv_bias, name="query")
        k = linear(y, self.width, bias=self.qkv_bias, name="key")
        v = linear(y, self.width, bias=self.qkv_bias, name="value")
        y = linear(attention(q, k, v, self.heads), self.width, name="projection")
        x = x + self._scaled(y, "scale1")
        y = gelu(linear(layer_norm(x, eps=eps, name="norm2"), self.hidden, name="fc1"))
        return x + self._scaled(linear(y, self.width, name="fc2"), "scale2")

    def _scaled(self, x: Symbol, name: str) -> Symbol:
        return x * parameter(name, (self.width,), role="norm") if self.layer_scale else x


def _class_and_mean(tokens: Symbol) -> tuple[Symbol, Symbol]:
    return tokens[:, :1], mean(tokens[:, 1:], 1, keepdims=True)


def _standardised(x: Symbol, eps: float) -> Symbol:
    """A layer norm with no parameters, as early tokens can be far smaller than the last."""
    centred = x - mean(x, -1, keepdims=True)
    return centred * (mean(centred**2, -1, keepdims=True) + eps) ** -0.5


def block_sums(family: str, graph: Graph) -> list[Symbol]:
    """The sum after each MLP, if the graph is a transformer of this family."""
    if not position_table(graph):
        return []

    def ends_an_mlp(branch: Symbol) -> bool:
        if family == "dinov2":
            if not isinstance(branch.op, Multiply):
                return False
            branch = branch.inputs[0]
        return bool(branch.op.slots) and branch.inputs[0].op == Activation("gelu")

    sums = (node for node in graph.nodes if isinstance(node.op, Add))
    return [node for node in sums if any(map(ends_an_mlp, node.inputs))]


_SIZES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}


def _vit(size: str, patch: int = 16, side: int = USUAL_SIDE) -> Transformer:
    width, depth = _SIZES[size]
    return Transformer(patch, width, depth, width // HEAD_WIDTH, 4 * width, side // patch)


def _dinov2(size: str) -> Transformer:
    return replace(_vit(size, 14, 518), layer_scale=True)


MEMBERS = {
    **{f"dinov2_{size}": _dinov2(size) for size in ("small", "base")},
    **{f"vit_{size}": _vit(size) for size in ("tiny", "small", "base")},
}

_TIMM_PATCHES = {"tiny": (16,), "small": (8, 16, 32), "base": (8, 16, 32), "large": (14, 16, 32)}
TIMM_TRANSFORMERS = {
    **{f"vit_{size}_patch14_dinov2": _dinov2(size) for size in ("small", "base", "large")},
    **{
        f"vit_{size}_patch{patch}_{side}": _vit(size, patch, side)
        for size, patches in _TIMM_PATCHES.items()
        for patch in patches
        for side in ((224, 384) if patch >= 16 else (224,))
    },
    **{f"deit_{size}_patch16_224": _vit(size) for size in ("tiny", "small", "base")},
    "deit_base_patch16_384": _vit("base", side=384),
}
