"""The values that parameters start from."""

import hashlib

import numpy as np

from session.base.arrays import Array, as_array, as_floats
from session.base.values import Value
from session.errors import ConfigError
from session.init import Constant, Initializer, Normal
from session.runtime.binding import Binding

#: For the roles that `default_initializer` does not fill.
_USUAL: dict[str, Initializer] = {
    "bias": Constant(0),
    "norm": Constant(1),
    "statistic": Constant(0),
    "embedding": Normal(0.02),
}


def initializer_of(binding: Binding, name: str) -> Initializer:
    config, parameter = binding.config, binding.graph.parameters[name].parameter
    if name in binding.initializer_rules:
        return config.initializers[binding.initializer_rules[name]]
    if not isinstance(config.default_initializer, Value) and parameter.role != "statistic":
        return config.default_initializer
    if parameter.initial is not None:
        return Constant(parameter.initial)
    return _USUAL.get(parameter.role, config.default_initializer)


def describe(initializer: Initializer) -> str:
    """A few words for the plan."""
    if isinstance(initializer, Value):
        settings = initializer.model_dump(exclude_defaults=True).items()
        return f"{type(initializer).__name__}({', '.join(f'{k}={v!r}' for k, v in settings)})"
    return str(getattr(initializer, "__name__", type(initializer).__name__))


def initial_value(binding: Binding, name: str) -> Array:
    """Depends on the seed and the name alone, so other layers can come and go."""
    shape = binding.parameter_shapes[name]
    digest = hashlib.sha256(f"initializer/{binding.config.seed}/{name}".encode()).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    what = f"{name}: its initializer's result"
    array = as_array(initializer_of(binding, name)(name, shape, rng), what, ConfigError)
    if array.shape != shape:
        raise ConfigError(f"{what} has shape {array.shape}, but the parameter has {shape}.")
    value = as_floats(array, binding.host_dtype)
    if not np.isfinite(value).all():
        raise ConfigError(f"{what} holds NaN or infinity.")
    return value
