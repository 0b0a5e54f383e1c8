"""What `Config.frozen_dtype` comes to on this machine, for those who must record it."""

from typing import cast

from session.backends.select import select_backend
from session.config import Config, FrozenDtype


def resolve_frozen_dtype(config: Config) -> FrozenDtype:
    """The type that a session with `config` would use, never "auto". It compiles nothing."""
    context = config.context if isinstance(config.context, str) else config.context[0]
    chosen = select_backend(context, config.backend, config.dtype, frozen_dtype=config.frozen_dtype)
    return cast("FrozenDtype", chosen.frozen_dtype)
