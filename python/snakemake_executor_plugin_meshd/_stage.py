"""The folder in which a job's `meshctl run` starts, and which it sends whole.

`task/` has the job's scripts. `root/` stands for this machine's `/`, and has a link for each file that the job needs,
so `../` leads to the same file on the node. What the job makes arrives there too, and is then moved into place.
Jobs therefore never read each other's scratch files, and a cancelled one leaves nothing behind.
"""

import errno
import filecmp
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

SCRATCH = ".snakemake/tmp"
SET_ASIDE = ".meshd-replaced"
# Jobs that end together may have written the same undeclared file.
_LANDING = threading.Lock()


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task = folder / "task"
        self.task.mkdir()
        self._root = str(folder / "root")
        self._folders: set[str] = set()
        # The inode of each link. A file that comes back has another.
        self._links: dict[str, int] = {}
        self._sent_times: dict[str, int] = {}
        self._before_appending: dict[str, bytes] = {}

    def make_folder(self, path: str) -> None:
        path = os.path.abspath(path)
        if path not in self._folders:
            os.makedirs(self._root + path, exist_ok=True)
            self._folders.add(path)

    def add(self, path: str, may_vanish: bool = False, above: tuple[str, ...] = ()) -> None:
        """Adds a file, or a folder with all that is in it. `above` has the folders that led here."""
        path = os.path.abspath(path)
        if os.path.isdir(path):
            if (real := os.path.realpath(path)) not in above and path != os.path.abspath(SCRATCH):
                self.make_folder(path)
                for name in set(os.listdir(path)) - {".snakemake", "__pycache__"}:
                    self.add(os.path.join(path, name), may_vanish, (*above, real))
        elif path not in self._links and path not in self._before_appending and os.path.isfile(path):
            self.make_folder(os.path.dirname(path))
            link = self._root + path
            with suppress(FileNotFoundError):
                self._sent_times[path] = os.stat(path).st_mtime_ns
                # Snakemake may delete a temp() file that this job does not declare. A hard link keeps it readable.
                if not (may_vanish and _hard_link(path, link)):
                    os.symlink(path, link)
                self._links[path] = os.lstat(link).st_ino

    def add_for_appending(self, path: str) -> None:
        """Sends a copy, since other jobs add to the file meanwhile."""
        if os.path.isdir(os.path.dirname(path)):
            self.make_folder(os.path.dirname(path))
        self._before_appending[path] = b""
        with _LANDING:
            if os.path.isfile(path):
                self._sent_times[path] = os.stat(path).st_mtime_ns
                self._before_appending[path] = Path(shutil.copy(path, self._root + path)).read_bytes()

    def land(self, declared: Iterable[str], undeclared: bool, tell: Callable[[str], None]) -> None:
        """Moves the new files into place."""
        wanted = {os.path.abspath(path) for path in declared}
        for there, _, names in os.walk(self._root):
            folder = there.removeprefix(self._root) or "/"
            is_declared = not wanted.isdisjoint([folder, *map(str, Path(folder).parents)])
            # Outside the workflow's folder, a node may write only what was declared.
            is_free = undeclared and is_within(folder, os.getcwd())
            if (is_declared or is_free) and folder not in self._folders:
                os.makedirs(folder, exist_ok=True)
            for path in (os.path.join(folder, name) for name in names):
                if os.lstat(self._root + path).st_ino == self._links.get(path):
                    continue
                if is_declared or path in wanted:
                    _move(self._root + path, path)
                elif is_free:
                    if kept := self._land_undeclared(path):
                        tell(f"it replaced {os.path.relpath(path)}, which is not its output. The old file is {kept}.")
                elif undeclared:
                    tell(f"{path} is outside the workflow's folder. To get it back, list it under `output:`.")

    def _land_undeclared(self, path: str) -> str | None:
        """Returns where the file that was in the way has gone, if the job had not seen it."""
        source, kept = self._root + path, None
        with _LANDING:
            if (before := self._before_appending.get(path)) is not None:
                with open(source, "rb") as new:
                    if new.read(len(before)) == before:
                        os.makedirs(os.path.dirname(path), exist_ok=True)
                        with open(path, "ab") as file:
                            shutil.copyfileobj(new, file)
                        return None
            is_unseen = os.path.isfile(path) and os.stat(path).st_mtime_ns != self._sent_times.get(path)
            if is_unseen and not filecmp.cmp(source, path, shallow=False):
                os.makedirs(SET_ASIDE, exist_ok=True)
                kept = os.path.relpath(os.path.join(tempfile.mkdtemp(dir=SET_ASIDE), os.path.basename(path)))
                _move(os.path.realpath(path), kept)
            _move(source, path)
        return kept


def _hard_link(path: str, link: str) -> bool:
    try:
        os.link(os.path.realpath(path), link)
    except OSError:
        return False
    return True


def _move(source: str, target: str) -> None:
    """The target appears whole or not at all, even on another disk."""
    target = os.path.realpath(target)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with tempfile.TemporaryDirectory(prefix=".meshd-", dir=os.path.dirname(target)) as near:
            os.replace(shutil.copy2(source, near), target)
