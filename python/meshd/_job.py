"""An executor's open job."""

import base64
import json
import sys
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from meshd._api import ANSWER_SECONDS, Api
from meshd._mesh import Mesh, flags

Json = dict[str, Any]

CHUNK_BYTES = 4 << 20
RENEWALS_A_LEASE = 6
# Until a job ends, its coordinators keep all its tasks in memory, and the nodes keep all its chunks.
WORN_TASKS = 200_000
WORN_TASK_BYTES = 128 << 20
WORN_CHUNK_BYTES = 8 << 30


class Chunk(Json):
    """Its `id` and `size`. Unlike a plain dict, it can be referred to weakly."""


class Opener:
    """Holds what it takes to open a job. meshctl does that, as it checks flags, ships files and makes environments."""

    def __init__(self, mesh: Mesh, python: str | None, lease: float, options: Mapping[str, Any]) -> None:
        version = "%d.%d" % sys.version_info[:2]
        has_environment = options.get("requirements") or options.get("conda")
        pythons = ["python"] if has_environment else [sys.executable, f"python{version}", "python3"]
        self._words = flags(
            {
                "title": f"Python: {Path(sys.argv[0]).name if sys.argv and sys.argv[0] else 'interactive'}",
                **options,
                "file": [Path(__file__).parent, Path(cloudpickle.__file__).parent, *options["file"]],
                # An executor always does.
                "keep_going": None,
                "python": python or pythons,
                "python_version": version,
                "lease_ms": round(lease * 1000),
            }
        )
        # Functions travel as bytecode, so an environment must have this version too.
        self._variables = {"UV_PYTHON": sys.executable}
        self._ctl, self._lease, self._replicas = mesh._ctl, lease, int(options.get("replicas", 2))
        self._api, self._folder = Api(self._ctl), Path.cwd()

    def open(self) -> "OpenJob":
        words = ["submit", "--detach", "python", *self._words]
        id = self._ctl.run(words, variables=self._variables, folder=self._folder)
        return OpenJob(self._api, id.decode().strip(), self._lease, self._replicas)


class OpenJob:
    def __init__(self, api: Api, id: str, lease: float, replicas: int) -> None:
        self.api, self.id, self._lease, self._replicas = api, id, lease, replicas
        self.task_count = self.largest_argument_bytes = self._task_bytes = self.chunk_bytes = 0
        # Those that were put, and that something in this program still refers to.
        self.live_chunks: weakref.WeakValueDictionary[str, Chunk] = weakref.WeakValueDictionary()
        self._cursor: str | None = None
        # This clock runs while the machine sleeps.
        self._renewed_at = time.time()

    def append(self, tasks: Sequence[Json], seal: bool = False) -> None:
        self._add({"first": self.task_count, "tasks": tasks, "seal": seal})
        self.task_count += len(tasks)

    def is_worn(self) -> bool:
        """A new job should take its place, so that this one's memory and space come back."""
        # The new job is sent its arguments anew.
        is_large = self.chunk_bytes - 2 * self.largest_argument_bytes > WORN_CHUNK_BYTES
        return is_large or self.task_count >= WORN_TASKS or self._task_bytes > WORN_TASK_BYTES

    def renew(self) -> None:
        if time.time() - self._renewed_at > self._lease / RENEWALS_A_LEASE:
            self._add({"first": 0})

    def _add(self, addition: Json) -> None:
        now, body = time.time(), json.dumps(addition).encode()
        self.api.send("POST", f"jobs/{self.id}/tasks", body, ANSWER_SECONDS)
        self._renewed_at, self._task_bytes = now, self._task_bytes + len(body)

    def has_lapsed(self) -> bool:
        return time.time() - self._renewed_at > self._lease

    def seal(self, kept: Iterable[Json]) -> None:
        """The chunks stay for as long as the mesh remembers the job."""
        chunks = list(kept)
        self.append([{"payload": self.stored({"keep": chunks}) if chunks else {"keep": []}, "records": 0}], seal=True)

    def stored(self, payload: Json) -> Json:
        """Stands for a payload that may be too large to append."""
        text = json.dumps(payload).encode()
        return {"stored": [self.put(text[at:at + CHUNK_BYTES]) for at in range(0, len(text), CHUNK_BYTES)]}

    def cancel(self) -> None:
        self.api.call("POST", f"jobs/{self.id}/cancel")

    def status(self, wait_ms: int = 0) -> Json:
        return dict(self.api.call("GET", f"jobs/{self.id}?wait_ms={wait_ms}"))

    def next_outputs(self) -> list[Json] | None:
        """None once the job has ended."""
        answer = self.api.call("POST", f"jobs/{self.id}/outputs", {"cursor": self._cursor, "wait_ms": 1000})
        self._cursor = answer["cursor"]
        return None if answer["ended"] else list(answer["outputs"])

    def put(self, data: bytes | memoryview) -> Json:
        headers = {"mesh-job": self.id, "content-type": "application/octet-stream"}
        answer = self.api.send("POST", f"chunks?replicas={self._replicas}", data, headers=headers)
        chunk = Chunk(json.loads(answer))
        self.chunk_bytes += len(data)
        return self.live_chunks.setdefault(chunk["id"], chunk)

    def get(self, chunk: Json) -> bytes:
        return self.api.send("GET", f"chunks/{chunk['id']}")

    def read_output(self, output: Json) -> bytes:
        return self.get(output["chunk"]) if output["chunk"] else base64.b64decode(output["data"])

    def read_stream(self, stream: Json, start: int = 0) -> bytes:
        parts = []
        for chunk in stream.get("chunks", ()):
            if start < chunk["size"]:
                parts.append(self.get(chunk)[start:])
            start = max(start - chunk["size"], 0)
        return b"".join(parts) + base64.b64decode(stream.get("tail", ""))[start:]
