"""The mesh, and its packs and jobs."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, Union

from meshd._ctl import Ctl, MeshError

Path = Union[str, "os.PathLike[str]"]
Input = Union[Path, "Pack"]


class JobFailed(MeshError):
    """The job has failed, or was cancelled."""


def flags(options: Mapping[str, object]) -> list[str]:
    """`min_size=40` is `--min-size=40`. True gives a bare flag, None and False none, and a list or dict repeats it."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        for item in value if isinstance(value, (list, tuple)) else [value]:
            if item is not None and item is not False:
                words.append(flag if item is True else f"{flag}={item}")
    return words


def _input(source: Input) -> str:
    if isinstance(source, Pack):
        return f"pack:{source.id}"
    text = os.fspath(source)
    return f"./{text}" if text.startswith("-") else text


class Pack:
    """An immutable list of records, in key order. Reading streams, so a pack may be larger than memory."""

    def __init__(self, ctl: Ctl, id: str) -> None:
        self._ctl = ctl
        self.id = id

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def keys(self) -> Iterator[str]:
        with self._ctl.stream(["ls", "--json", "--", self.id]) as listing:
            for line in listing:
                if entry := line.strip(b"[],\n"):
                    yield json.loads(entry)["key"]

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        return self._ctl.stream(["cat", "--", self.id, key])

    def read(self, key: str) -> bytes:
        return self._ctl.run(["cat", "--", self.id, key])

    def records(self) -> Iterator[tuple[str, bytes]]:
        """Each key with its bytes. For thousands of records, `save` is quicker."""
        return ((key, self.read(key)) for key in self.keys())

    def lines(self, key: str) -> Iterator[str]:
        with self.open(key) as record:
            for line in record:
                yield line.removesuffix(b"\n").decode(errors="surrogateescape")

    def json_lines(self, key: str) -> Iterator[Any]:
        return map(json.loads, self.lines(key))

    def save(self, out: Path) -> None:
        """Writes every record into a folder, or to s3://BUCKET/PREFIX."""
        self._ctl.run(["get", f"--out={os.fspath(out)}", "--", self.id])


class Result(Pack):
    """What a job has made. Some of its records may have failed."""

    def __init__(self, ctl: Ctl, status: dict[str, Any]) -> None:
        super().__init__(ctl, status["result"])
        self.status = status

    def errors(self) -> Iterator[dict[str, Any]]:
        """The `key` and `error` of each record that failed."""
        return self.json_lines("errors.jsonl") if self.status["records"]["failed"] else iter(())


class Job:
    """It goes on whether or not this program does."""

    def __init__(self, ctl: Ctl, id: str) -> None:
        self._ctl = ctl
        self.id = id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self._ctl.run(["status", "--json", "--", self.id])))

    def cancel(self) -> None:
        self._ctl.run(["cancel", "--", self.id])

    def wait(self, timeout: float | None = None) -> Result:
        """Raises JobFailed, or TimeoutError while the job goes on."""
        try:
            return Result(self._ctl, json.loads(self._ctl.run(["wait", "--json", "--", self.id], timeout)))
        except MeshError as error:
            if self.status()["state"] in ("failed", "cancelled"):
                raise JobFailed(*error.args) from None
            raise


class Mesh:
    """With no arguments it finds its node as meshctl does."""

    def __init__(
        self,
        data_dir: Path | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        meshctl: Path = "meshctl",
    ) -> None:
        variables = {"MESH_DIR": os.fspath(data_dir), "MESH_URL": ""} if data_dir else {}
        variables |= {name: value for name, value in [("MESH_URL", url), ("MESH_TOKEN", token)] if value}
        self._ctl = Ctl(os.fspath(meshctl), variables)

    def put(self, *sources: Input, name: str | None = None, replicas: int | None = None, raw: bool = False) -> Pack:
        """Stores files, folders or s3:// addresses as a pack."""
        options = flags({"name": name, "replicas": replicas, "raw": raw})
        return Pack(self._ctl, self._ctl.run(["put", *options, *map(_input, sources)]).decode().strip())

    def submit(self, workload: str, *inputs: Input, command: Sequence[str] | str = (), **options: object) -> Job:
        """Returns once the job is safe. The options are the flags of `meshctl submit`; `command` is for exec."""
        if "out" in options:
            raise TypeError("submit takes no `out`: call `save` on the result of `wait`")
        words = ["submit", "--detach", workload, *map(_input, inputs), *flags(options)]
        if command:
            words += ["--", *([command] if isinstance(command, str) else command)]
        return Job(self._ctl, self._ctl.run(words).decode().strip())

    def pack(self, name_or_id: str) -> Pack:
        return Pack(self._ctl, name_or_id)

    def job(self, id: str) -> Job:
        return Job(self._ctl, id)

    def nodes(self) -> list[dict[str, Any]]:
        return list(json.loads(self._ctl.run(["nodes", "--json"])))
