"""The large parts of arguments and values, which lie in chunks. Equal bytes are stored once."""

import collections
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


class Blob:
    """Bytes that are `data` here until they are sent, and then `pieces` of chunks."""

    __slots__ = ("data", "pieces", "job", "digest", "__weakref__")

    def __init__(
        self, data: bytes | None, pieces: Sequence[Json] = (), job: OpenJob | None = None, digest: bytes = b""
    ) -> None:
        self.data, self.pieces, self.digest = data, pieces, digest
        # The job that keeps it, if it came from here.
        self.job = job


Part = bytes | Blob


@dataclass
class _Recent:
    view: memoryview
    blob: Blob
    used_at: float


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
    # Nodes import this package too, and need not have it.
    import xxhash

    return bytes(xxhash.xxh3_128_digest(data))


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
        self._last_read = ("", b"")

    def part(self, data: bytes | memoryview, inline_bytes: int, is_fixed: bool = False) -> Part:
        """Takes the bytes as they are now. A large buffer that is fixed is not read again."""
        if len(data) <= inline_bytes:
            return bytes(data)
        if len(data) >= LARGE_BYTES:
            return self._large(memoryview(data), is_fixed)
        digest = _digest(data)
        return self._blobs.get(digest) or self._blobs.setdefault(digest, Blob(bytes(data), digest=digest))

    def _large(self, view: memoryview, is_fixed: bool) -> Blob:
        owner: Any = view.obj
        key = (owner.ctypes.data if hasattr(owner, "__array_interface__") else id(owner), len(view))
        recent = self._recent.get(key)
        if not (recent and (is_fixed or isinstance(owner, bytes))):
            self.job.largest_argument_bytes = max(self.job.largest_argument_bytes, len(view))
            slices = _slices(view)
            digests = [*map(_digest, slices)]
            unsent = {digest: data for digest, data in zip(digests, slices) if digest not in self._chunks}
            self._chunks.update(zip(unsent, _in_parallel(self.job.put, [*unsent.values()])))
            digest, pieces = _digest(b"".join(digests)), pieces_of(map(self._chunks.__getitem__, digests), 0, len(view))
            recent = _Recent(view, self._blobs.setdefault(digest, Blob(None, pieces, self.job, digest)), 0)
        recent.used_at = time.monotonic()
        with self._lock:
            self._recent.pop(key, None)
            self._recent = dict([*self._recent.items(), (key, recent)][-MAX_RECENT:])
        return recent.blob

    def forget_buffers(self, seconds: float = RECENT_SECONDS) -> None:
        with self._lock:
            now = time.monotonic()
            self._recent = {key: recent for key, recent in self._recent.items() if now - recent.used_at < seconds}

    def forget_all(self) -> None:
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
