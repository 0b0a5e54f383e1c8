"""Where compiled kernels, checks of a GPU, features and downloaded data are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """FEI_CACHE_DIR, or else the user's usual place. It may not exist yet."""
    return Path(os.environ.get("FEI_CACHE_DIR") or platformdirs.user_cache_dir("fei-session"))
