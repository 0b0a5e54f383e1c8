"""The errors that a user can cause. A message names the cause, and any remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "ConfigError",
    "DataError",
    "DeviceError",
    "DivergenceError",
    "FormatError",
    "GraphError",
    "SessionError",
    "WeightsError",
]


class SessionError(Exception):
    """The base of every error that a user can cause."""


class GraphError(SessionError):
    """A network is malformed, or does not fit the shapes of its inputs."""


class ConfigError(SessionError):
    """A setting or a call does not fit the network or the state of the session."""


class ArgumentError(ConfigError, TypeError):
    """A call does not fit a signature, for which Python's own convention is a `TypeError`."""


class DataError(SessionError):
    """A batch or a data set is missing, misshapen or wrongly labelled."""


class FormatError(SessionError):
    """A file cannot be read or written, or does not hold what its format promises."""


class WeightsError(SessionError):
    """Stored weights do not fit the network."""


class DeviceError(SessionError):
    """The device cannot run the job."""


class DivergenceError(SessionError):
    """Training produced a value that is not finite."""


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `wanted`, if any are known."""
    nearest = get_close_matches(str(wanted), list(known), n=3, cutoff=0)
    return f" Did you mean {' or '.join(f'{name!r}' for name in nearest)}?" if nearest else ""
