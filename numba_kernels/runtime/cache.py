"""The disk cache of machine code: one checksummed file for each variant, and no index to race on.

Numba's own cache cannot serve kernel factories: it confuses closures that share a name, misses edits in
other files, and crashes on a damaged file. Here any failure costs a compilation and nothing more.
"""

import hashlib
import os
import sys
import uuid
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.misc.appdirs import user_cache_dir

import shapes
from numba_kernels.runtime.host import host_machine

MAX_BYTES = 64 * 2**20
_DIGEST_BYTES = 32
_bytes_until_eviction = 0
"""Listing a full folder takes as long as a compilation, so most writes skip it."""
failures: list[str] = []
"""Why the last write that failed did so."""


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


# The packages above these only call machine code, so an edit there leaves it valid.
_ROOTS = (
    *(Path(__file__).parents[1] / name for name in ("runtime", "simd", "kernels")),
    Path(shapes.__file__).parent,
)
_SOURCES = [path for root in _ROOTS for path in sorted(root.rglob("*.py"))]


def _stamps() -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, _SOURCES)]


# Taken at import, so that they are of the code that is running.
_SOURCE_STAMPS = _stamps()
_SOURCE_DIGESTS = [_digest(path.read_bytes()) for path in _SOURCES]


@cache
def _environment() -> bytes:
    """All that changes the code, other than the variant."""
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag
    # Builds of one Python, such as the free-threaded one, lay their objects out differently.
    abi = EXTENSION_SUFFIXES[0], object.__basicsize__, tuple.__basicsize__
    return _digest(repr((_SOURCE_DIGESTS, versions, abi, host_machine(), numba.config.OPT)).encode())


def symbol_for(variant: str) -> str:
    """The name of both the file and the function in it."""
    return "nk_" + _digest(_environment() + variant.encode()).hex()[:32]


def folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_dir("numba", appauthor=False), "numba_kernels")


def load(symbol: str) -> bytes | None:
    if not _SOURCES:
        return None
    try:
        data = (folder() / symbol).read_bytes()
    except OSError:
        return None
    checksum, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return code if _digest(symbol.encode() + code) == checksum else None


def save(symbol: str, code: bytes) -> None:
    global _bytes_until_eviction
    unfinished = folder() / f"{symbol}.{uuid.uuid4().hex}"
    try:
        if not _SOURCES:
            raise OSError("without source files, as in a zip, one version cannot be told from another")
        # After an upgrade under a running process, a module that it imports late may be of either version.
        if _stamps() != _SOURCE_STAMPS:
            return
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(_digest(symbol.encode() + code) + code)
        os.replace(unfinished, folder() / symbol)
        _bytes_until_eviction -= len(code)
        if _bytes_until_eviction < 0:
            _bytes_until_eviction = MAX_BYTES // 64
            _evict_oldest()
    except OSError as error:
        failures[:] = [str(error)]
        with suppress(OSError):
            unfinished.unlink()


def _evict_oldest() -> None:
    """This is also what clears out other versions' files, and those of a killed writer."""
    files = []
    for path in folder().glob("nk_*"):
        # Another process may be renaming or evicting it.
        with suppress(FileNotFoundError):
            files.append((path.stat(), path))
    kept_bytes = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        kept_bytes += status.st_size
        if kept_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)
