"""Finds the files that a job uses without declaring them, which a Snakefile for one machine gets away with."""

import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from ._paths import Paths
from ._stage import is_within

CODE = (".py", ".R", ".r", ".Rmd", ".jl", ".sh", ".pl", ".pm", ".awk")
# Indexes that replace their file's extension. Most add to it.
INDEXES = (".bai", ".crai", ".dict")
WORDS = [re.compile(pattern) for pattern in (r"[^\s'\"`=,;:|&<>()\0]+", r"'([^'\n\0]+)'", r'"([^"\n\0]+)"')]


def words(text: str) -> set[str]:
    return {word for pattern in WORDS for word in pattern.findall(text)}


def lists_folders(source: str) -> bool:
    """Other scripts get only files, as any word of a comment could be the name of a large folder."""
    return bool(re.search(r"\b([ir]?glob|glob_wildcards|listdir|iterdir|scandir|walk|list\.files|readdir)\b", source))


class Search:
    def __init__(self, paths: Paths, products: Iterable[str]) -> None:
        self._paths = paths
        self._products = [os.path.abspath(path) for path in products]
        # A command names these to write in them, not to read all that they hold.
        self._written = {os.getcwd(), *(os.path.dirname(path) for path in self._products)}
        self._listings: dict[str, list[str]] = {}
        self._code_folders: set[str] = set()

    def appended(self, text: str) -> set[str]:
        """The files that `>>` adds to, which several jobs may share."""
        found = {os.path.abspath(name) for name in re.findall(r">>\s*['\"]?([^\s'\";|&<>()\0]+)", text)}
        own = [path for path in found if is_within(path, os.getcwd())]
        return {path for path in own if not any(is_within(path, product) for product in self._products)}

    def named(self, names: Iterable[str], with_folders: bool) -> Iterator[str]:
        for name in filter(self._paths.may_travel, names):
            # A word with no letter, such as `.*`, is more often a regular expression.
            is_pattern = re.search(r"[*?[]", name) and re.search(r"\w", name) and not os.path.exists(name)
            for match in glob.glob(name, recursive=True) if is_pattern else [name]:
                path = os.path.abspath(match)
                if os.path.isfile(path):
                    yield path
                    yield from self.beside(path)
                elif not os.path.isdir(path):
                    yield from self.beside(path) if "/" in name else ()
                elif with_folders and not any(is_within(folder, path) for folder in self._written):
                    yield path

    def beside(self, path: str) -> Iterator[str]:
        """The indexes of a file, such as `ref.fa.fai`, and the code that a script may import."""
        folder, name = os.path.split(os.path.abspath(path))
        names = self._list(folder)
        later = map(names.__getitem__, range(bisect_left(names, name + "."), len(names)))
        found = [*takewhile(lambda other: other.startswith(name + "."), later)]
        found += [os.path.splitext(name)[0] + extension for extension in INDEXES]
        yield from filter(os.path.isfile, (os.path.join(folder, other) for other in found))
        if name.endswith(CODE):
            yield from self.code(folder)

    def code(self, folder: str) -> Iterator[str]:
        if folder not in self._code_folders:
            self._code_folders.add(folder)
            for path in (os.path.join(folder, name) for name in self._list(folder)):
                if path.endswith(CODE) or os.path.isfile(os.path.join(path, "__init__.py")):
                    yield path

    def _list(self, folder: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = []
            with suppress(OSError):
                self._listings[folder] = sorted(os.listdir(folder))
        return self._listings[folder]
