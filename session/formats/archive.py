"""Unpacking tar and zip archives, inside one folder and within limits."""

import lzma
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from posixpath import normpath
from typing import IO, Any

from session.errors import FormatError
from session.formats.atomic import write_error
from session.formats.binary import GZIP_MAGIC, open_binary, size_of
from session.formats.file_names import storable
from session.formats.npz import ZIP_ERRORS, ZIP_MAGIC

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
SUFFIXES = (".zip", *TAR_SUFFIXES)
MAX_MEMBERS = 20_000_000
# An archive may unpack to the larger of these: a multiple of its size, or a fixed amount.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 1 << 30
MAX_HEADER_BYTES = 1 << 20
_UTF8_FLAG = 1 << 11

_DAMAGE = (*ZIP_ERRORS, tarfile.TarError, lzma.LZMAError, OSError, KeyError)

_Member = tuple[str, int, IO[bytes] | None]  # a file's name, size and contents


class _BoundedInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It goes on to read a long name or a pax header whole."""
        if self.type in b"LKxgX" and self.size > MAX_HEADER_BYTES:
            raise tarfile.TarError(f"a header has {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_archive(path: Path) -> bool:
    """By its name; or by its first bytes where, as with many downloads, it has no suffix."""
    if path.suffix:
        return path.name.lower().endswith(SUFFIXES)
    with open_binary(path) as stream:
        start = stream.read(tarfile.BLOCKSIZE)
    return start.startswith((ZIP_MAGIC, GZIP_MAGIC)) or start[257:262] == b"ustar"


def unpack(archive: Path, folder: Path) -> None:
    """Writes the archive's files under a new `folder`. It makes plain files only, never links."""
    with open_binary(archive) as stream:
        room = max(size_of(stream) * MAX_EXPANSION, ALWAYS_ALLOWED_BYTES)
        left = room
        written: set[tuple[str, ...]] = set()
        members = _zip_members if stream.peek(2).startswith(ZIP_MAGIC) else _tar_members
        try:
            for count, (name, size, source) in enumerate(members(stream), 1):
                left -= size
                if left < 0 or count > MAX_MEMBERS:
                    raise FormatError(
                        f"{archive}: unpacks to more than {room:,} bytes or {MAX_MEMBERS:,} files, "
                        "which is the limit. If you trust it, unpack it yourself."
                    )
                target = folder / _inside(name, archive)
                # A tar may hold a name twice, and then the later file counts.
                if (steps := PureWindowsPath(name).parts) not in written and target.is_file():
                    raise FormatError(
                        f"{archive}: {name!r} would overwrite another of its files, as this disk "
                        "takes their names for the same. Rename one of them."
                    )
                written.add(steps)
                _write(source, target)
        except _DAMAGE as error:
            finding = str(error).partition("\n")[0].rstrip(":")
            raise FormatError(
                f"{archive}: is cut short, damaged or encrypted ({finding}). Get a fresh copy, or "
                "unpack it yourself."
            ) from error


def _zip_members(stream: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as archive:
        for info in archive.infolist():
            if not info.filename.endswith(("/", "\\")):
                yield _name_of(info), info.file_size, archive.open(info)


def _name_of(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without the flag for it. Names in DOS's code are seldom valid."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _tar_members(stream: IO[bytes]) -> Iterator[_Member]:
    files: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=stream, tarinfo=_BoundedInfo) as archive:
        for info in archive:
            if info.isfile() or info.islnk():  # a link is how tar stores a file's second name
                original = info if info.isfile() else files.get(normpath(info.linkname))
                if original is None:
                    raise tarfile.TarError(f"{info.name} links to something that is no file")
                files[normpath(info.name)] = original
                yield info.name, original.size, archive.extractfile(original)
            elif not info.isdir():
                raise FormatError(
                    f"{stream.name}: {info.name!r} is a symbolic link or a device, and those are "
                    "not unpacked. If you trust the archive, unpack it yourself."
                )
        # tarfile takes a header that is cut short or damaged for the end of the archive.
        assert archive.fileobj is not None
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.TarError("it has no end mark")


def _inside(name: str, archive: Path) -> Path:
    # Windows' rules are the stricter: both slashes separate, and a drive is an anchor.
    path = PureWindowsPath(name)
    if path.anchor or not path.parts or ".." in path.parts:
        raise FormatError(f"{archive}: {name!r} would be written outside the archive's folder.")
    return Path(*map(storable, path.parts))


def _write(source: IO[bytes] | None, target: Path) -> None:
    assert source is not None
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with source, target.open("wb") as stream:
            shutil.copyfileobj(source, stream)
    except OSError as error:
        if error.errno is None:  # not the disk's: gzip and bz2 report damage in this way
            raise
        raise write_error(target, error) from error
