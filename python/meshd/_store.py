"""The large parts of arguments and values, which lie in chunks. Equal bytes are stored once."""

import collections
import hashlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from meshd._job import CHUNK_BYTES, Json, OpenJob

T = TypeVar("T")
U = TypeVar("U")

# From this size a buffer is sent as it is submitted, and never copied.
LARGE_BYTES = 1 << 20
TRANSFERS = 4
MAX_KNOWN = 1 << 16
MAX_RECENT = 4
RECENT_SECONDS = 2.0
# A buffer that was found unchanged this often may be checked once for a whole burst of calls.
STEADY_USES = 2


class Blob:
    """Bytes that are `data` here until they are sent, and then `pieces` of chunks."""

    __slots__ = ("data", "pieces", "job", "digest", "is_spoilt", "__weakref__")

    def __init__(
        self, data: bytes | None, pieces: Sequence[Json] = (), job: OpenJob | None = None, digest: bytes = b""
    ) -> None:
        self.data, self.pieces, self.digest = data, pieces, digest
        # The job that keeps it, if it came from here.
        self.job = job
        # The buffer that it stood for has changed, at an unknown moment.
        self.is_spoilt = False


Part = bytes | Blob
# Whether a call is in a burst, so that its buffers can be checked later; and whether those are known not to change.
Trust = tuple[bool, bool]


@dataclass
class _Recent:
    view: memoryview
    digests: list[bytes]
    blob: Blob
    unchanged_uses: float
    used_at: float = 0
    # Stands for the buffer in the calls since its last check.
    unchecked: Blob | None = None


def _in_parallel(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    if len(items) < 2:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(TRANSFERS, "meshd transfer")
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _slices(view: memoryview) -> list[memoryview]:
    return [view[at:at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES)]


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def pieces_of(chunks: Iterable[Json], start: int, size: int) -> list[Json]:
    """Where some bytes of the chunks lie, if those are laid end to end."""
    pieces = []
    for chunk in chunks:
        if size and start < chunk["size"]:
            pieces.append({"chunk": chunk, "at": start, "len": min(size, chunk["size"] - start)})
            size -= pieces[-1]["len"]
        start = max(start - chunk["size"], 0)
    return pieces


class Store:
    def __init__(self, job: OpenJob) -> None:
        self.job = job
        self._lock = threading.Lock()
        self._blobs: weakref.WeakValueDictionary[bytes, Blob] = weakref.WeakValueDictionary()
        self._sent: collections.deque[Blob] = collections.deque(maxlen=MAX_KNOWN)
        self._chunks: dict[bytes, Json] = {}
        self._recent: dict[tuple[int, int], _Recent] = {}
        self._unchecked: list[tuple[_Recent, Blob]] = []
        self._last_read = ("", b"")

    def part(self, data: bytes | memoryview, inline_bytes: int, trust: Trust = (False, False)) -> Part:
        """Takes the bytes as they are now."""
        if len(data) <= inline_bytes:
            return bytes(data)
        if len(data) >= LARGE_BYTES:
            return self._large(memoryview(data), *trust)
        digest = _digest(data)
        return self._blobs.get(digest) or self._blobs.setdefault(digest, Blob(bytes(data), digest=digest))

    def _large(self, view: memoryview, is_burst: bool, is_fixed: bool) -> Blob:
        owner: Any = view.obj
        key = (owner.ctypes.data if hasattr(owner, "__array_interface__") else id(owner), len(view))
        with self._lock:
            recent = self._recent.get(key)
            if recent and (is_fixed or isinstance(owner, bytes)):
                recent.used_at = time.monotonic()
                return recent.blob
            if recent and is_burst and recent.unchanged_uses >= STEADY_USES:
                if not recent.unchecked:
                    recent.unchecked = Blob(None, recent.blob.pieces, self.job, recent.blob.digest)
                    self._unchecked.append((recent, recent.unchecked))
                return recent.unchecked
        self.job.largest_argument_bytes = max(self.job.largest_argument_bytes, len(view))
        digests = _in_parallel(self._send_slice, _slices(view))
        if not recent or recent.digests != digests:
            pieces = pieces_of([self._chunks[digest] for digest in digests], 0, len(view))
            blob = Blob(None, pieces, self.job, _digest(b"".join(digests)))
            recent = _Recent(view, digests, blob, -float("inf") if recent else -1)
        recent.unchanged_uses, recent.used_at = recent.unchanged_uses + 1, time.monotonic()
        with self._lock:
            self._recent.pop(key, None)
            self._recent = dict([*self._recent.items(), (key, recent)][-MAX_RECENT:])
        return recent.blob

    def _send_slice(self, view: memoryview) -> bytes:
        digest = _digest(view)
        if digest not in self._chunks:
            self._chunks[digest] = self.job.put(view)
        return digest

    def has_unchecked(self) -> bool:
        return bool(self._unchecked)

    def check(self) -> None:
        """One look at a buffer vouches for all the calls that were submitted before it."""
        with self._lock:
            unchecked, self._unchecked = self._unchecked, []
            for recent, _ in unchecked:
                recent.unchecked = None
        for recent, blob in unchecked:
            blob.is_spoilt = _in_parallel(_digest, _slices(recent.view)) != recent.digests

    def forget_buffers(self, seconds: float = RECENT_SECONDS) -> None:
        with self._lock:
            now = time.monotonic()
            self._recent = {key: recent for key, recent in self._recent.items() if now - recent.used_at < seconds}

    def forget_all(self) -> None:
        self.check()
        self._sent.clear()
        self._chunks, self._recent = {}, {}

    def send(self, blobs: Iterable[Blob]) -> None:
        """Small ones share chunks."""
        unsent = {blob: blob.data for blob in blobs if blob.data is not None}
        chunks, start = _in_parallel(self.job.put, _slices(memoryview(b"".join(unsent.values())))), 0
        for blob, data in unsent.items():
            blob.data, blob.pieces, blob.job = None, pieces_of(chunks, start, len(data)), self.job
            start += len(data)
        self._sent.extend(unsent)

    def read(self, part: Part) -> bytearray:
        """Raises NotFound if it is lost."""
        if isinstance(part, bytes):
            return bytearray(part)
        starts = [0]
        for piece in part.pieces:
            starts.append(starts[-1] + piece["len"])
        whole = bytearray(starts[-1])

        def fill(place: tuple[int, Json]) -> None:
            (start, piece), (id, data) = place, self._last_read
            if id != piece["chunk"]["id"]:
                data = self.job.get(piece["chunk"])
                # The values of neighbouring calls share a chunk.
                self._last_read = (piece["chunk"]["id"], data)
            memoryview(whole)[start:start + piece["len"]] = memoryview(data)[piece["at"]:piece["at"] + piece["len"]]

        _in_parallel(fill, list(zip(starts, part.pieces)))
        return whole
