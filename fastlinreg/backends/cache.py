"""Compiled code on disk: one checksummed file for each function, written by atomic rename.

Numba's own cache raises when no directory is writable, never recovers from a damaged file, misses
changes to a callee's source, and can swap two signatures that processes save at the same time.
"""

import hashlib
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba
from numba.misc.appdirs import AppDirs

_CHECKSUM_BYTES = 32
_DIRECTORY = Path(__file__).parent
# The modules that emit code, and those that they import.
HASHED_SOURCES = ("errors.py", "model.py", "extras.py", "codegen", "formulas", "backends")


def _read_sources(entry: Traversable) -> Iterator[bytes]:
    if entry.is_dir() and entry.name != "__pycache__":
        for child in sorted(entry.iterdir(), key=lambda child: child.name):
            yield from _read_sources(child)
    elif entry.name.endswith((".py", ".pyc")):
        yield entry.read_bytes()


# Read at import: an upgrade under a running process must not label old code with new sources.
_PACKAGE = resources.files(__name__.partition(".")[0])
_SOURCE_HASH = hashlib.sha256(
    b"".join(source for name in HASHED_SOURCES for source in _read_sources(_PACKAGE / name))
).digest()


def create_symbol(name: str, variant: object) -> str:
    """A name that differs between variants, installations and compilers."""
    key = repr((str(_DIRECTORY), sys.version, numba.__version__, llvmlite.__version__, variant))
    return f"{name}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def list_cache_paths(symbol: str) -> list[Path]:
    name = f"{symbol}.kernel"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastlinreg", name)]
    user_directory = AppDirs("fastlinreg", False).user_cache_dir
    return [_DIRECTORY / "__pycache__" / name, Path(user_directory, name)]


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(_SOURCE_HASH + path.name.encode() + payload).digest()


def load_payload(paths: Sequence[Path]) -> bytes | None:
    """The first payload that is intact and matches the sources."""
    for path in paths:
        with suppress(OSError):
            content = path.read_bytes()
            if content[:_CHECKSUM_BYTES] == _compute_checksum(path, content[_CHECKSUM_BYTES:]):
                return content[_CHECKSUM_BYTES:]
    return None


def save_payload(paths: Sequence[Path], payload: bytes) -> None:
    """Write to the first path that is writable. With none, the next process compiles again."""
    for path in paths:
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
                temporary_path.replace(path)
                return
            finally:
                temporary_path.unlink(missing_ok=True)
