"""Optimizer steps, as rules over flat buffers.

Each acts on weights w, their summed gradient G and its own state, which starts at zero. It is given
a `scale` for G, and a rate `lr` and a `decay` for each segment of the buffer.
"""

from session.base.records import record


@record
class SgdRule:
    """u = lr * (clip(scale * G) + decay * w); m = momentum * m - u; w += m.

    With `nesterov`, w += momentum * m - u.
    """

    momentum: float = 0.0
    nesterov: bool = False
    clip: float | None = None

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()


@record
class AdamRule:
    """g = clip(scale * G + decay * w); w -= lr * mean / (sqrt(variance) + epsilon).

    `mean` and `variance` are moving averages of g and g ** 2, and `lr` includes their bias
    correction. When `decoupled`, g = clip(scale * G) and w also loses decay * w.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    clip: float | None = None
    decoupled: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return ("mean", "variance")


UpdateRule = SgdRule | AdamRule
