"""The folder in which a job's `meshctl run` starts, and which it sends whole.

`task/` has the job's scripts. `root/` stands for this machine's `/`, and has a link for each file that the job needs,
so `../` leads to the same file on the node. What the job makes arrives there too, and is then moved into place.
Jobs therefore never clash over a scratch file, and a cancelled one leaves nothing behind.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

SCRATCH = ".snakemake/tmp"


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task = folder / "task"
        self.task.mkdir()
        self._root = str(folder / "root")
        # The inode of each link. A file that comes back has another.
        self._links: dict[str, int] = {}
        self._folders: set[str] = set()

    def make_folder(self, path: str) -> None:
        path = os.path.abspath(path)
        if path not in self._folders:
            os.makedirs(self._root + path, exist_ok=True)
            self._folders.add(path)

    def add(self, path: str, may_vanish: bool = False, above: tuple[str, ...] = ()) -> None:
        """Adds a file, or a folder with all that is in it. `above` has the folders that led here."""
        path = os.path.abspath(path)
        if os.path.isdir(path):
            if (real := os.path.realpath(path)) not in above:
                self.make_folder(path)
                for name in set(os.listdir(path)) - {".snakemake", "__pycache__"}:
                    self.add(os.path.join(path, name), may_vanish, (*above, real))
        elif path not in self._links and os.path.isfile(path):
            self.make_folder(os.path.dirname(path))
            link = self._root + path
            # Snakemake may delete a temp() file that this job does not declare. A hard link keeps it readable.
            if not (may_vanish and _hard_link(path, link)):
                os.symlink(path, link)
            self._links[path] = os.lstat(link).st_ino

    def land(self, declared: Iterable[str], undeclared: bool) -> None:
        """Moves the new files into place. Outside the workflow's folder, a node may write only what was declared."""
        wanted = {os.path.abspath(path) for path in declared} | ({os.getcwd()} if undeclared else set())

        def is_wanted(path: str) -> bool:
            return path in wanted or any(str(parent) in wanted for parent in Path(path).parents)

        for there, _, names in os.walk(self._root):
            folder = there.removeprefix(self._root) or "/"
            if folder not in self._folders and is_wanted(folder):
                os.makedirs(folder, exist_ok=True)
            for path in (os.path.join(folder, name) for name in names):
                if os.lstat(self._root + path).st_ino != self._links.get(path) and is_wanted(path):
                    _move(self._root + path, os.path.realpath(path))


def _hard_link(path: str, link: str) -> bool:
    try:
        os.link(os.path.realpath(path), link)
    except OSError:
        return False
    return True


def _move(source: str, target: str) -> None:
    """The target appears whole or not at all, even on another disk."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with tempfile.TemporaryDirectory(prefix=".meshd-", dir=os.path.dirname(target)) as near:
            os.replace(shutil.copy2(source, near), target)
