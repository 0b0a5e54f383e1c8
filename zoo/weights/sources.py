"""From what a user gives as weights to the file that holds them, and the files that go with it."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from session.base.patterns import some_of
from session.data.labels import numbered
from session.errors import WeightsError
from session.formats.binary import open_binary
from session.formats.symbol_json import MAX_FILE_BYTES
from session.formats.text import read_text
from session.weights.stored import RUN_WEIGHTS, PathLike, symbol_beside
from zoo.weights import hub
from zoo.weights.shards import INDEX_SUFFIX

_READABLE = (".params", ".safetensors")
_PICKLES = (".pth", ".pt", ".bin", ".ckpt", ".pkl", ".pth.tar")
_FILE_SUFFIXES = (*_READABLE, *_PICKLES, ".npz", ".json", ".onnx", ".h5", ".tar", ".gz", ".zip")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", re.ASCII)
_HUB_SCHEME = re.compile(r"^hf([-_]hub)?:(//)?")
_OWN_SCHEME = "zoo:"
_OWN_WEIGHTS = Path(__file__).parent.with_name("trained")
_PREFERRED = (*RUN_WEIGHTS, *hub.WEIGHTS_NAMES)


class MissingWeightsError(WeightsError):
    """The weights were named by a path at which there is nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        hint = "" if path.suffix in _FILE_SUFFIXES else " A hub name has the form owner/model."
        if ":patch" in path.name.lower():
            hint = " Only the automatic recipe's backbones take a patch size, as in NAME:patch10."
        super().__init__(f"{path}: there is no such file or folder.{hint}")


def check_source(source: PathLike) -> Path | str:
    """The local weights file, or else the hub name. Nothing is downloaded."""
    text = os.fspath(source)
    name = _HUB_SCHEME.sub("", text)
    if name != text and _HUB_NAME.fullmatch(name):
        return name
    if not text or "://" in text:
        raise WeightsError(
            f"{text!r} is not a file, a folder or a hub name such as timm/resnet18.a1_in1k. "
            "Download the weights, and give their path."
        )
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)
    try:
        if path.is_dir():
            return _weights_in(path)
        # Fei takes its weights' name without the suffix.
        for candidate in (path, Path(f"{path}.params")):
            if candidate.exists():
                return candidate
        is_path = path.suffix.lower() in _FILE_SUFFIXES or path.parent.is_dir()
    except OSError as error:
        raise WeightsError(f"{text}: cannot be read. {error.strerror or error}.") from error
    if text.startswith(_OWN_SCHEME):
        return _shipped(text)
    if is_path or not _HUB_NAME.fullmatch(text):
        raise MissingWeightsError(path)
    return text


def locate(source: PathLike) -> tuple[Path, str]:
    """The weights file, downloaded if need be, and what messages call it."""
    found = check_source(source)
    if not isinstance(found, Path):
        return hub.download(found), found
    return found, str(source if is_shipped(source) else found)


def is_shipped(source: PathLike) -> bool:
    """Whether it is a name of the zoo's own weights, which holds wherever the package lies."""
    has_scheme = os.fspath(source).startswith(_OWN_SCHEME)
    return has_scheme and Path(check_source(source)).parent == _OWN_WEIGHTS


def _shipped(name: str) -> Path:
    files = {_OWN_SCHEME + path.stem: path for path in sorted(_OWN_WEIGHTS.glob("*.params"))}
    if name.lower() not in files:
        raise WeightsError(f"{name}: the zoo has no such weights. It has {some_of(files)}.")
    return files[name.lower()]


def _weights_in(folder: Path) -> Path:
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    # PyTorch's files come second, as a converted copy often lies beside its original.
    found = _ending_in(_READABLE, files) or _ending_in(_PICKLES, files)
    for name in _PREFERRED:
        if folder / name in found:
            return folder / name
    if not found:
        raise WeightsError(f"{folder}: holds no .params, .pth or .safetensors file.")
    if len({re.sub(r"-\d{4,}\.params$", "", path.name) for path in found}) > 1:
        listed = some_of(path.name for path in found)
        raise WeightsError(f"{folder}: holds several sets of weights ({listed}). Name one.")
    return max(found, key=lambda path: (len(path.name), path.name))  # The last epoch.


def _ending_in(suffixes: tuple[str, ...], files: list[Path]) -> list[Path]:
    """An index counts as a file of its shards' format."""
    return [path for path in files if path.name.removesuffix(INDEX_SUFFIX).endswith(suffixes)]


def find_symbol(weights: Path, keys: Collection[str]) -> Path | None:
    """The symbol file named like `weights`, or else the only one beside it that has their names."""
    named = symbol_beside(weights)
    if named is not None and _symbol_names(named):
        return named
    wanted = {key for key in keys if key.endswith("weight")}
    fitting = [
        path
        for path in sorted(weights.parent.glob("*.json"))
        if wanted and wanted == {name for name in _symbol_names(path) if name.endswith("weight")}
    ]
    return fitting[0] if len(fitting) == 1 else None


def _symbol_names(path: Path) -> set[str]:
    """The names of a symbol file's nodes, without decoding it; none for any other file."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return set()
    with open_binary(path) as stream:
        start = stream.read(4096)
        if not re.search(rb'"(nodes|arg_nodes|heads)"\s*:', start):
            return set()
        text = (start + stream.read(MAX_FILE_BYTES)).decode(errors="replace")
    return set(re.findall(r'"name"\s*:\s*"([^"]*)"', text))


def own_synset(weights: Path) -> Path:
    """The file for the class names of these weights alone, in a folder that may hold others."""
    return weights.with_name(re.sub(r"-\d{4,}$", "", weights.stem) + "-synset.txt")


def synset_beside(weights: Path, class_count: int) -> tuple[str, ...]:
    """The class names that classic MXNet models come with, if there is one for each class."""
    path = own_synset(weights) if own_synset(weights).is_file() else weights.with_name("synset.txt")
    lines = read_text(path).split("\n") if path.is_file() else []
    names = tuple(line.strip() for line in lines if line.strip())
    return names if len(names) == class_count and names != numbered(class_count) else ()
