"""Compare-and-swap on one file, from an exclusive create and a lease."""

import hashlib
import time

from rds_spark.errors import StorageError
from rds_spark.io import Location, PathLike

LEASE_SECONDS = 300.0  # far longer than a write, which is all that a lock is held for
_POLL_SECONDS = 1.0


class VersionedFile:
    """A file whose version is the digest of its bytes, or None while it is absent.

    It holds only the path, so it can be pickled for a Spark Connect server.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def __str__(self) -> str:
        return str(Location.of(self._path))

    def read(self) -> tuple[bytes | None, str | None]:
        """Return the bytes and their version."""
        file = Location.of(self._path)
        data = file.read() if file.exists() else None
        return data, None if data is None else _digest(data)

    def compare_and_swap(self, version: str | None, data: bytes) -> str | None:
        """Write `data` if the file still has `version`, and return the new version. Otherwise return None.

        Each version has numbered locks. An expired one is passed over for the next, not deleted, so of two
        writers who find it only one goes on. Once the version is gone, its locks guard nothing.
        """
        file = Location.of(self._path)

        def lock(number: int) -> Location:
            return file.parent / f".{file.base_name}.{version or 'new'}.{number}.lock"

        number = 0
        while True:
            try:
                lock(number).write(repr(time.time()).encode(), overwrite=False)
                break
            except StorageError:
                taken_at = _time_in(lock(number))
                if self.read()[1] != version:
                    return None
                if taken_at is None:  # nobody holds it, so the storage failed
                    raise
            if time.time() - taken_at > LEASE_SECONDS:
                number += 1
            else:
                time.sleep(_POLL_SECONDS)
        try:
            if is_current := self.read()[1] == version:
                file.write(data, overwrite=True)
        finally:
            lock(number).remove()
        for expired in range(number):
            lock(expired).remove()
        return _digest(data) if is_current else None


def _time_in(lock: Location) -> float | None:
    try:
        return float(lock.read())
    except StorageError:
        return None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
