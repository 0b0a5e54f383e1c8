"""What a run remembers of its data, to know it again when it resumes."""

import zlib
from typing import NamedTuple, Self

from session.data import Loader


class Fingerprint(NamedTuple):
    samples: int
    labels: int
    images: int

    @classmethod
    def of(cls, loader: Loader) -> Self:
        dataset = loader.dataset
        return cls(len(dataset), zlib.crc32(dataset.labels.tobytes()), dataset._checksum())

    def change_from(self, earlier: "Fingerprint") -> str | None:
        if self.samples != earlier.samples:
            return f"has {self.samples:,} samples, and had {earlier.samples:,}"
        if self.labels != earlier.labels:
            return "has other labels"
        return "has other images" if self.images != earlier.images else None
