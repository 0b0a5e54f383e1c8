"""Features on disk, by the picture's content and the backbone's identity."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from session.base.cache_upkeep import use_cache
from session.errors import ConfigError

LIMIT_VARIABLE = "FEI_FEATURE_CACHE_SIZE"
_USUAL_LIMIT = "4GiB"
_PATIENCE_SECONDS = 60  # with another run that is writing
# The times have a table of their own, as a change rewrites its whole row.
_TABLES = """
    CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB);
    CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL, size INTEGER) WITHOUT ROWID;
"""


class FeatureCache:
    """Rows of bytes by their keys. Past the limit, those that were used longest ago go."""

    def __init__(self) -> None:
        self.path = use_cache("features") / "features.sqlite"
        text = os.environ.get(LIMIT_VARIABLE) or _USUAL_LIMIT
        try:
            self._limit = int(TypeAdapter(ByteSize).validate_python(text))
        except ValidationError:
            raise ConfigError(
                f"{LIMIT_VARIABLE} is {text!r}. Give a size such as 500MB, or 0 for no cache."
            ) from None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of the rows that it has."""
        if not self._limit:
            return {}
        with self._transaction() as database:
            query = "SELECT key, row FROM features WHERE key = ?"
            found = dict(pair for key in keys for pair in database.execute(query, [key]))
            uses = [(time.time(), key) for key in found]
            database.executemany("UPDATE uses SET time = ? WHERE key = ?", uses)
        return found

    def put(self, rows: Mapping[bytes, bytes]) -> None:
        if not (self._limit and rows):
            return
        with self._transaction() as database:
            database.executemany("REPLACE INTO features VALUES (?, ?)", rows.items())
            uses = [(key, time.time(), len(row)) for key, row in rows.items()]
            database.executemany("REPLACE INTO uses VALUES (?, ?, ?)", uses)
            (excess,) = database.execute(
                "SELECT TOTAL(size) - ? FROM uses", [self._limit]
            ).fetchone()
            if excess > 0:
                _prune(database, excess)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(_connect(self.path)) as database, database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise ConfigError(
                f"{self.path}: the cache of features cannot be used ({error}). Clear it with "
                f"python -m experiments.cache features --clear, move it with FEI_CACHE_DIR, or "
                f"do without it with {LIMIT_VARIABLE}=0."
            ) from error


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    database = sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level="IMMEDIATE")
    if is_new:  # or the file would not shrink when the limit is lowered
        database.execute("PRAGMA auto_vacuum = FULL")
    database.executescript(_TABLES)
    return database


def _prune(database: sqlite3.Connection, excess: float) -> None:
    oldest = []
    for key, size in database.execute("SELECT key, size FROM uses ORDER BY time").fetchall():
        if excess <= 0:
            break
        oldest.append([key])
        excess -= size
    database.executemany("DELETE FROM features WHERE key = ?", oldest)
    database.executemany("DELETE FROM uses WHERE key = ?", oldest)
