"""Downloads from the Hugging Face Hub. What is in its cache is used without asking the network."""

import logging
from pathlib import Path

from session.errors import WeightsError

WEIGHTS = "model.safetensors"
TORCH_WEIGHTS = "pytorch_model.bin"
CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"

logger = logging.getLogger(__name__)


def download(name: str) -> Path:
    """The weights of `owner/model` or `owner/model@revision`, with their settings beside them."""
    config = _fetch(name, CONFIG)
    weights = _fetch(name, WEIGHTS) or _fetch(name, TORCH_WEIGHTS)
    if weights is None:
        raise WeightsError(
            f"{name}: has no {WEIGHTS} or {TORCH_WEIGHTS}. If its weights have another name, "
            "download them and give their path."
        )
    # Only Transformers keeps its input's settings in a file of their own.
    if config and b'"model_type"' in config.read_bytes():
        _fetch(name, PREPROCESSOR)
    return weights


def _fetch(name: str, filename: str) -> Path | None:
    """The file's place in the cache, or None if the repository has no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, pinned = name.partition("@")
    revision = pinned or None
    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if cached is not None:
            # The cache also remembers that a file does not exist, with a marker object.
            return Path(cached) if isinstance(cached, str) else None
        if not _answers(repository, filename, revision):
            raise errors.LocalEntryNotFoundError(name)
        if filename in (WEIGHTS, TORCH_WEIGHTS):
            logger.info("Downloading %s from the Hugging Face Hub", name)
        return Path(hf_hub_download(repository, filename, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise WeightsError(
            f"{name}: its {filename} is not in the cache, and the Hugging Face Hub cannot be "
            f"reached or does not serve it. Check the name and the connection, or copy {WEIGHTS} "
            f"and {CONFIG} into a folder here and give that."
        ) from error
    except errors.EntryNotFoundError:
        return None
    except errors.GatedRepoError as error:
        raise WeightsError(
            f"{name}: is gated. Accept its terms on the Hugging Face Hub, and set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise WeightsError(
            f"{name}: is neither a local path nor a model on the Hugging Face Hub. Check the "
            "spelling; a private model needs HF_TOKEN."
        ) from error
    except Exception as error:  # The HTTP client, and so its errors, differ between releases.
        raise WeightsError(f"{name}: the download of {filename} failed: {error}") from error


def _answers(repository: str, filename: str, revision: str | None) -> bool:
    """Asks once, because a download retries for half a minute before it admits to being offline."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(repository, filename, revision=revision)
    try:
        get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.HfHubHTTPError:
        return True  # A refusal is an answer, and the download will say what it means.
    except Exception as error:
        logger.debug("%s: %s", url, error)
        return False
    return True
