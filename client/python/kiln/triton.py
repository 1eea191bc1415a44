"""Keeps Triton's cache in Kiln, so that a second process or machine skips its whole pipeline.

export TRITON_CACHE_MANAGER=kiln.triton:CacheManager

Triton's cache on the local disk stays in front, so a server is asked only for what is not there.
"""

from __future__ import annotations

import json
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from triton.runtime import cache  # type: ignore[import-not-found]

from kiln.client import default_client
from kiln.messages import FallbackWarning, KilnError, Unavailable

_NAMESPACE = "triton"
_REST_SECONDS = 60


class RemoteCache(cache.RemoteCacheBackend):  # type: ignore[misc]
    """One key's files, which Triton's own RemoteCacheManager can use as its backend too.

    A server that is away, or that refuses, costs a miss and a warning, but never a compile.
    """

    # By method: when to ask again. Triton makes a dozen calls a kernel, and each could time out.
    _resting_until: ClassVar[dict[str, float]] = {}

    def __init__(self, key: str):
        self._key = key

    def _call(self, method: str, **params: Any) -> dict[str, Any]:
        if time.monotonic() < self._resting_until.get(method, 0):
            return {}
        client = default_client()
        try:
            return client.call(method, namespace=_NAMESPACE, key=self._key, **params)
        except KilnError as error:
            is_away = isinstance(error, Unavailable)
            if is_away and client.strict:
                raise
            if error.code not in ("limit", "invalid_input"):  # these are about one file
                for resting in ("cache_get", "cache_put") if is_away else (method,):
                    self._resting_until[resting] = time.monotonic() + _REST_SECONDS
            warnings.warn(f"{error}; Triton goes on without Kiln", FallbackWarning, stacklevel=3)
            return {}

    def _read_locally(self, names: list[str]) -> dict[str, bytes]:
        folder = Path(cache.FileCacheManager(self._key).cache_dir)
        try:
            return {name: (folder / name).read_bytes() for name in names}
        except OSError:
            return {}

    def fetch(self, names: list[str]) -> dict[str, bytes]:
        """All of the files from the server, or none. Triton before 3.8 takes a part for a hit."""
        files = self._call("cache_get", names=names).get("files", {})
        return {name: files[name] for name in names} if files.keys() >= set(names) else {}

    def get(self, filenames: Iterable[str]) -> dict[str, bytes]:
        names = list(filenames)
        return self._read_locally(names) or self.fetch(names)

    def put(self, filename: str, data: bytes) -> None:
        self._call("cache_put", name=filename, data=data)


def _group_file(filename: str) -> str:
    return f"__grp__{filename}"


def _members(group: bytes) -> list[str]:
    """The names in a group's file: a list when it came from a server, else the keys of a map."""
    try:
        return [str(name) for name in json.loads(group)["child_paths"]]
    except (ValueError, KeyError, TypeError):
        return []


class CacheManager(cache.CacheManager):  # type: ignore[misc]
    """Triton's local cache, with Kiln behind it.

    Unlike RemoteCacheManager, it leaves local files that Triton can still read without it.
    """

    def __init__(self, key: str, override: bool = False, dump: bool = False):
        self._local = cache.FileCacheManager(key, override=override, dump=dump)
        self._remote = None if override or dump else RemoteCache(key)

    def _download(self, names: list[str]) -> dict[str, str]:
        files = self._remote.fetch(names) if self._remote and names else {}
        return {name: self._local.put(data, name) for name, data in files.items()}

    def get_file(self, filename: str) -> str | None:
        path: str | None = self._local.get_file(filename)
        return path or self._download([filename]).get(filename)

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        path: str = self._local.put(data, filename, binary=binary)
        if self._remote:
            self._remote.put(filename, data if isinstance(data, bytes) else str(data).encode())
        return path

    def _find_group_locally(self, filename: str) -> dict[str, str]:
        listing = self._local.get_file(_group_file(filename))
        names = _members(Path(listing).read_bytes()) if listing else []
        group = {name: self._local.get_file(name) for name in names}
        return group if all(group.values()) else {}

    def _download_group(self, filename: str) -> dict[str, str]:
        listing = _group_file(filename)
        found = self._remote.fetch([listing]) if self._remote else {}
        group = self._download(_members(found.get(listing, b"")))
        if group:
            self._local.put_group(filename, group)
        return group

    def get_group(self, filename: str) -> dict[str, str] | None:
        return self._find_group_locally(filename) or self._download_group(filename) or None

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        path: str = self._local.put_group(filename, group)
        if self._remote:
            listing = json.dumps({"child_paths": sorted(group)})
            self._remote.put(_group_file(filename), listing.encode())
        return path
