"""One link of a `Chain`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from session.config import Config
from session.errors import ConfigError
from session.graph.symbol import Symbol
from session.optim import Optimizer
from session.updates import rule_of


@dataclass(frozen=True)
class Stage:
    """A network with its own settings and optimizer.

    Attributes:
        name: Names its files, so it has only letters, digits, "_", "." and "-".
        net: A symbol or a list of them.
        config: Its `data` needs only the inputs that come from the batch.
        optimizer: Without one, the stage uses the one given to `fit`.
        inputs: For any input, the earlier output that feeds it, as "NAME" or "STAGE/NAME". Inputs
            left out are wired to the previous stage's outputs by name, or else by position.
    """

    name: str
    net: Symbol | Sequence[Symbol]
    config: Config = field(default_factory=Config)
    optimizer: Optimizer | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w.-]+", self.name)):
            raise ConfigError(
                f"A stage's name has letters, digits, '_', '.' and '-', unlike {self.name!r}."
            )
        if not isinstance(self.config, Config):
            raise ConfigError(f"{self.name}: expected a Config, but got {self.config!r}.")
        if not isinstance(self.inputs, Mapping):
            raise ConfigError(f"{self.name}: inputs is a dict from input to earlier output.")
        if self.optimizer is not None:
            rule_of(self.optimizer)
