"""The sums from which every metric of a softmax classifier follows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassCounts:
    """Totals over the samples that the loss does not ignore. A tie goes to the lowest class.

    `nll` is the negative log-likelihood of the labels.
    `ranks[r]` counts the samples with r classes ahead of their label. `hits` counts each class's
    right guesses, and `mentions` how often it is a label or a guess. `confusion` may have no rows.
    """

    samples: float
    nll: float
    loss: float
    ranks: NDArray[np.float64]
    hits: NDArray[np.float64]
    mentions: NDArray[np.float64]
    confusion: NDArray[np.float64]

    @staticmethod
    def size(classes: int, confusion: bool) -> int:
        return 3 + classes * (3 + classes * confusion)

    @classmethod
    def of(cls, totals: NDArray[np.float64], classes: int) -> Self:
        """From the fields' values, one after another."""
        samples, nll, loss = totals[:3].tolist()
        table = totals[3:].reshape(-1, classes)
        return cls(samples, nll, loss, table[0], table[1], table[2], table[3:])
