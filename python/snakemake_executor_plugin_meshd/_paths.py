"""Makes the absolute paths of files that travel lead to the node's copies."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from snakemake.iocontainers import Namedlist

from ._stage import is_within


class Paths:
    def __init__(self, folders: Iterable[str], declared: Iterable[str]) -> None:
        """All that is in `folders` may travel. Any other absolute path is the node's own, unless it is declared."""
        self._folders = list({os.path.abspath(folder) for folder in folders} - {"/"})
        # Without its extensions, since commands name an index by the prefix of its files.
        stems = {
            re.sub(r"(?<=[^/])\.[^/]*$", "", path.rstrip("/"))
            for path in declared
            if os.path.isabs(path) and not self.may_travel(path) and not path.startswith(("/dev/", "/proc/"))
        }
        starts = "|".join(re.escape(start) for start in [*self._folders, *stems] if start) or "(?!)"
        # It follows no part of another path, but may follow a flag such as -I.
        self._start = re.compile(rf"(?:(?<![\w./~}})-])|(?<=\s-\w))(?=(?:{starts})(?![\w-]))")

    def may_travel(self, path: str) -> bool:
        return not os.path.isabs(path) or any(is_within(os.path.normpath(path), top) for top in self._folders)

    def shell_word(self, text: str) -> str:
        """A Bash word that gives the text, in which the paths stay absolute, since commands may change folder."""
        return '"$root"'.join(map(shlex.quote, self._start.split(text)))

    def relative(self, value: Any) -> Any:
        """A copy in which those paths are relative, for values that are encoded before the node is known."""
        if isinstance(value, str):
            here = os.getcwd()
            first, *rest = self._start.split(str(value))
            return first + "".join(
                "." + part.removeprefix(here) if is_within(part, here) else os.path.relpath("/") + part for part in rest
            )
        if isinstance(value, PurePath):
            return type(value)(self.relative(str(value)))
        if isinstance(value, Namedlist):
            return type(value)(toclone=value, custom_map=self.relative)
        if type(value) in (list, tuple):
            return type(value)(map(self.relative, value))
        if type(value) is dict:
            return {key: self.relative(item) for key, item in value.items()}
        return value
