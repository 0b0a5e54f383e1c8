"""Finds pictures that cannot be read, before the work on them starts."""

import numpy as np

from session.data.dataset import Dataset, storage_of
from session.data.decoding import decode
from session.data.parts import Reading
from session.data.stores import ArrayStore
from session.errors import DataError, SessionError

# About a second of decoding. A bad picture beyond these is reported when the loader reaches it.
_SPOT_CHECK_PICTURES = 2000
_SPOT_CHECK_BYTES = 32 << 20


def screen(dataset: Dataset, reading: Reading) -> Dataset:
    """With `skip_bad`, the data set without its bad pictures, each of which gets a note.

    Without it, the first bad picture is an error; a large set is checked only in part.
    """
    store, rows = storage_of(dataset)
    if isinstance(store, ArrayStore):
        return dataset
    good = np.ones(len(dataset), np.bool_)
    checked_bytes = 0
    for index, row in enumerate(rows.tolist()):
        spent = index >= _SPOT_CHECK_PICTURES or checked_bytes > _SPOT_CHECK_BYTES
        if spent and not reading.skip_bad:
            break
        try:
            encoded = store.encoded(row)
            checked_bytes += len(encoded)
            decode(encoded, store.name(row), least_side=1)
        except SessionError as error:
            if not reading.skip_bad:
                raise DataError(
                    f"{error} To go on without such pictures, use --skip-bad or skip_bad=True."
                ) from error
            good[index] = False
            reading.notes.append(f"Skipped {error}")
    if not good.any():
        raise DataError(f"None of the {len(good):,} pictures can be read. {reading.notes[-1]}")
    return dataset if good.all() else dataset.subset(good)
