"""Starts and cancels meshctl, which finds the node, moves the files, and outlives the loss of a node."""

import json
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

# Each takes a process, a thread and a file descriptor.
MAX_RUNS = 400
KEPT_LINES = 50


def _start(words: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(["meshctl", *words], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
    except OSError as error:
        raise WorkflowError(f"Cannot run meshctl ({error.strerror}): install meshd, and put it on the PATH.") from None


def _ask(*words: str) -> bytes:
    process = _start(words, stdout=subprocess.PIPE)
    stdout, stderr = process.communicate()
    if process.returncode:
        raise WorkflowError(stderr.decode(errors="replace").strip())
    return stdout


def live_slots() -> list[int]:
    return [node["slots"] for node in json.loads(_ask("nodes", "--json")) if node["state"] == "alive"]


class Runs:
    """The `meshctl run` processes of one workflow."""

    def __init__(self) -> None:
        self._title = f"snakemake {secrets.token_hex(4)}"
        self._lock = threading.Lock()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self.cancelled = False

    def run(self, name: str, words: Sequence[str], folder: Path, tell: Callable[[str], None]) -> tuple[bool, str]:
        """Returns whether it passed, and the end of its standard error. `tell` gets meshctl's own messages."""
        # Pickled `run:` blocks need this version, so --requirements should bring it.
        variables = {"UV_PYTHON": "{}.{}".format(*sys.version_info), **os.environ}
        if variables.get("MESH_DIR"):
            variables["MESH_DIR"] = os.path.abspath(variables["MESH_DIR"])
        with self._lock:
            if self.cancelled:
                return False, ""
            # In a session of its own it gets one SIGINT, from `cancel`, and not another from the terminal.
            words = ["run", f"--title={self._title}: {name}", *words]
            process = _start(words, cwd=folder, env=variables, start_new_session=True)
            self._processes.add(process)
        last: deque[str] = deque(maxlen=KEPT_LINES)
        with process:
            assert process.stderr
            for line in (raw.decode(errors="replace") for raw in process.stderr):
                last.append(line)
                if not line.startswith("meshctl: "):
                    sys.stderr.write(line)
                elif not self.cancelled:
                    tell(line.removeprefix("meshctl: ").rstrip())
        with self._lock:
            self._processes.remove(process)
        return process.returncode == 0, "".join(last)

    def interrupt(self) -> None:
        with self._lock:
            self.cancelled = True
            for process in self._processes:
                process.send_signal(signal.SIGINT)

    def cancel_leftovers(self) -> None:
        """A meshctl that was interrupted while it submitted its job has not cancelled it."""
        _ask("cancel", f"--title={self._title}")
