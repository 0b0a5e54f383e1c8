"""The cache's sizes on the terminal, and clearing it."""

from collections.abc import Iterable
from pathlib import Path

from experiments.settings.uses import CacheUpkeep
from experiments.terminal.screen import Screen
from experiments.terminal.text import scaled
from session.base.cache_folder import cache_folder
from session.base.cache_upkeep import KINDS, bytes_in, clear, entries
from session.base.patterns import some_of
from session.errors import ConfigError

_CONTENTS = {
    "data": "downloads and unpacked archives",
    "features": "pictures' features from pretrained networks",
    "kernels": "compiled CPU kernels",
    "gpu": "the verdicts of checks of a GPU, and cuDNN's fastest plans",
}


def show_or_clear(upkeep: CacheUpkeep) -> None:
    screen = Screen()
    screen.say("Cache", str(cache_folder()))
    act = _clear if upkeep.clear else _show
    act(screen, dict.fromkeys(upkeep.kinds or KINDS))


def _show(screen: Screen, kinds: Iterable[str]) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    sizes = {kind: bytes_in(entries(kind)) for kind in kinds}
    rows = [[kind, scaled(size, "B"), _CONTENTS[kind]] for kind, size in sizes.items()]
    rows.append(["total", scaled(sum(sizes.values()), "B"), ""])
    screen.table(["kind", "size", "holds"], rows, right={1}, whole={0})
    hub_size = scaled(bytes_in([Path(HF_HUB_CACHE).resolve()]), "B")
    screen.say(
        "Hub",
        f"{HF_HUB_CACHE} has {hub_size} of models. Other programs share it, so --clear leaves it; "
        "see hf cache --help.",
    )


def _clear(screen: Screen, kinds: Iterable[str]) -> None:
    refusals = []
    for kind in kinds:
        size = bytes_in(entries(kind))
        if users := clear(kind):
            refusals.append(f"{kind} is in use (process {some_of(users)}), so it was left.")
        else:
            screen.say("Cleared", f"{kind}, {scaled(size, 'B')}")
    if refusals:
        raise ConfigError(f"{' '.join(refusals)} Try again when that has ended.")
