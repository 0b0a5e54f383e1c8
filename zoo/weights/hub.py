"""Downloads from the Hugging Face Hub. What is in its cache is used without asking the network.

The weights fix the commit, and the other files are asked for by that. `snapshot_download` would do
the same, but it lists a repository with no timeout, and so hangs on a network that has gone silent.
The cache is read by its documented layout: the library's lookup imports an HTTP client, which would
delay every start by a tenth of a second.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from session.errors import SessionError, WeightsError
from zoo.weights.shards import INDEX_SUFFIX, shards_of

WEIGHTS = "model.safetensors"
TORCH_WEIGHTS = "pytorch_model.bin"
#: In order of preference.
WEIGHTS_NAMES = (WEIGHTS, WEIGHTS + INDEX_SUFFIX, TORCH_WEIGHTS, TORCH_WEIGHTS + INDEX_SUFFIX)
CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"

logger = logging.getLogger(__name__)
# Unlike `Path`'s, it does not raise in those parts of a shared cache that are closed to this user.
_is_file = os.path.isfile


def download(name: str) -> Path:
    """The weights of `owner/model` or `owner/model@revision`, with their settings beside them."""
    repository, _, revision = name.partition("@")
    try:
        weights = _cached_weights(repository, revision or None)
        if weights and not _missing_beside(weights):
            return weights
        _require_answer(name, repository, revision or None)
        logger.info("Downloading %s from the Hugging Face Hub", name)
        if weights := _fetch(repository, revision or None):
            return weights
    except SessionError:
        raise
    except Exception as error:
        raise _explained(name, error) from error
    raise WeightsError(
        f"{name}: has no {WEIGHTS} or {TORCH_WEIGHTS}, whole or in shards. If its weights have "
        "another name, download them and give their path."
    )


def _cached_weights(repository: str, revision: str | None) -> Path | None:
    """The cache's word that there are none is not taken: they may have been uploaded since."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    commit = revision or "main"
    if _is_file(reference := folder / f"refs/{commit}"):
        commit = reference.read_text()
    files = (folder / f"snapshots/{commit}/{name}" for name in WEIGHTS_NAMES)
    return next(filter(_is_file, files), None)


def _missing_beside(weights: Path) -> list[str]:
    """What an interrupted download, or another program's, has left out."""
    # The cache also remembers that a commit has no such file, and a commit never changes.
    absent = weights.parents[2] / ".no_exist" / weights.parent.name
    settings = (file for file in _settings_files(weights) if not _is_file(absent / file))
    wanted = [*shards_of(weights), *settings]
    return [file for file in wanted if not _is_file(weights.with_name(file))]


def _settings_files(weights: Path) -> Iterator[str]:
    """One at a time, as the first tells whether there is a second."""
    yield CONFIG
    # Only Transformers keeps its input's settings in a file of their own.
    config = weights.with_name(CONFIG)
    if config.is_file() and b'"model_type"' in config.read_bytes():
        yield PREPROCESSOR


def _fetch(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    def if_any(file: str, revision: str | None) -> Path | None:
        try:
            return Path(hf_hub_download(repository, file, revision=revision))
        except errors.LocalEntryNotFoundError:
            raise  # It is a kind of the next, but means that the hub has not said.
        except errors.EntryNotFoundError:
            return None

    weights = next(filter(None, (if_any(file, revision) for file in WEIGHTS_NAMES)), None)
    if weights:
        commit = weights.parent.name
        for shard in shards_of(weights):
            hf_hub_download(repository, shard, revision=commit)
        for file in _settings_files(weights):
            if_any(file, commit)
    return weights


def _require_answer(name: str, repository: str, revision: str | None) -> None:
    """Asks once, because a download retries for half a minute before it admits to being offline."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(repository, CONFIG, revision=revision)
    try:
        # A refusal is an answer, and the download will say what it means.
        with suppress(errors.HfHubHTTPError):
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.OfflineModeIsEnabled as error:
        raise _unavailable(name, "HF_HUB_OFFLINE forbids downloads") from error
    except Exception as error:  # The HTTP client, and so its errors, differ between releases.
        cause = f"the Hugging Face Hub cannot be reached ({type(error).__name__})"
        raise _unavailable(name, cause) from error


def _unavailable(name: str, cause: str) -> WeightsError:
    from huggingface_hub import constants

    repository, _, revision = name.partition("@")
    lack, otherwise = f"is not in {constants.HF_HUB_CACHE}", ""
    weights = _cached_weights(repository, revision or None)
    if weights and (missing := _missing_beside(weights)):
        lack = f"its copy in {weights.parent} lacks {missing[0]}"
        otherwise = " If the model has no such file, give the copy's folder instead of its name."
    pinned = f" --revision {revision}" if revision else ""
    return WeightsError(
        f"{name}: {lack}, and {cause}. On a machine with a network, run\n\n"
        "    python -m pip install --upgrade huggingface_hub\n"
        f"    hf download {repository}{pinned} --cache-dir models\n\n"
        "Copy the folder models here, and set the environment variable HF_HUB_CACHE to its path."
        + otherwise
    )


def _explained(name: str, error: Exception) -> WeightsError:
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    match error:
        case errors.LocalEntryNotFoundError():
            response = getattr(error.__cause__, "response", None)
            answer = "stopped answering" if response is None else f"answered {response.status_code}"
            return _unavailable(name, f"the Hugging Face Hub {answer}")
        case errors.GatedRepoError():
            cause = "is gated. Accept its terms on the Hugging Face Hub, and set HF_TOKEN."
        case errors.RevisionNotFoundError():
            cause = f"{repository} has no branch, tag or commit called {revision or 'main'}."
        case errors.RepositoryNotFoundError():
            cause = (
                "is neither a local path nor a model on the Hugging Face Hub. Check the spelling; "
                "a private model needs HF_TOKEN."
            )
        case _:
            cause = f"the download failed: {error}"
    return WeightsError(f"{name}: {cause}")
