"""Runs meshctl, which finds the node, checks flags and cuts packs."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

SOME_RECORDS_FAILED = 3


class MeshError(Exception):
    """The mesh has refused, or cannot be reached. The text says what to do."""


def _cause(stderr: bytes) -> str:
    text = stderr.decode(errors="replace").strip() or "meshctl was ended"
    paragraphs = re.findall(r"^(?:meshctl|error): (.+(?:\n .+)*)", text, re.MULTILINE)
    cause = str((paragraphs or text.splitlines())[-1])
    return text if "it says above" in cause else cause


class Ctl:
    def __init__(self, program: str, variables: Mapping[str, str]) -> None:
        self._program = program
        self._variables = {**variables}
        self._knows_peers = False

    def _learn_peers(self) -> None:
        """Each call is a new meshctl, which without a data folder has only the addresses that it is given."""
        url = {**os.environ, **self._variables}.get("MESH_URL")
        if self._knows_peers or not url:
            return
        self._knows_peers = True
        try:
            self._variables["MESH_URL"] = ",".join(json.loads(self.run(["access"]))["urls"])
        except MeshError:
            self._knows_peers = False
            raise

    def _start(
        self, words: Sequence[str], stderr: IO[bytes] | int, variables: Mapping[str, str], folder: Path | None = None
    ) -> "subprocess.Popen[bytes]":
        self._learn_peers()
        try:
            return subprocess.Popen(
                [self._program, *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=folder,
                env={**os.environ, **self._variables, **variables},
            )
        except OSError as error:
            raise MeshError(f"cannot run {self._program} ({error.strerror}): install meshd, or give its path") from None

    def run(
        self,
        words: Sequence[str],
        timeout: float | None = None,
        variables: Mapping[str, str] = {},
        folder: Path | None = None,
    ) -> bytes:
        with self._start(words, subprocess.PIPE, variables, folder) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                raise TimeoutError(f"meshctl {words[0]} has not ended in {timeout} s") from None
            finally:
                process.kill()
        if process.returncode not in (0, SOME_RECORDS_FAILED):
            raise MeshError(_cause(stderr))
        return stdout

    @contextmanager
    def stream(self, words: Sequence[str]) -> Iterator[IO[bytes]]:
        """What it prints. A failure is raised at the end, if that is reached."""
        with tempfile.TemporaryFile() as stderr, self._start(words, stderr, {}) as process:
            assert process.stdout
            try:
                yield process.stdout
                if not process.stdout.read(1) and process.wait() != 0:
                    stderr.seek(0)
                    raise MeshError(_cause(stderr.read()))
            finally:
                process.kill()
