"""Turns one of Snakemake's jobs, or a group of them, into one command for the mesh."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from snakemake.sourcecache import LocalSourceFile

from . import _benchmark, _python, _requests
from ._commands import command
from ._paths import Paths
from ._script import Step, flagged, script
from ._settings import ExecutorSettings
from ._stage import SCRATCH, Stage
from ._undeclared import Search, lists_folders, words


@dataclass
class Task:
    """It is planned in the scheduler's thread. Its methods do the slow work on files, in a thread of its own."""

    name: str
    flags: list[str]
    script: str
    steps: list[Step]
    paths: Paths
    inputs: list[str]
    # The outputs and the logs.
    products: list[str]
    logs: list[str]
    # The text of the params, which may name files.
    params: str
    archive: Path | None
    is_shadow: bool

    def fill(self, stage: Stage) -> list[str]:
        """Returns the arguments for `meshctl run`."""
        for path in [SCRATCH, *self.products]:
            stage.make_folder(os.path.dirname(path))
        commands = [each for step in self.steps for each in step.commands.values()]
        search = Search(self.paths, self.products)
        for path in search.appended("\n".join(f"{each.text}\n{each.source}" for each in commands)):
            stage.add_for_appending(path)
        for path in self.inputs:
            stage.add(path)
        found = [*map(search.beside, self.inputs)]
        for each in commands:
            for name, content in each.files.items():
                (stage.task / name).write_bytes(content)
            found += [search.named(words(f"{each.text}\n{self.params}") - set(self.inputs), with_folders=True)]
            found += [search.named(words(each.source), with_folders=lists_folders(each.source))]
            found += map(search.code, each.code_folders)
        for path in set(chain(*found)):
            stage.add(path, may_vanish=True)
        if self.archive:
            (stage.task / _python.ARCHIVE).symlink_to(self.archive)
        (stage.task / "job.sh").write_bytes(os.fsencode(self.script))
        return [*self.flags, "bash task/job.sh", ":::", "."]

    def write_benchmarks(self, stage: Stage) -> None:
        for step in self.steps:
            if step.job.benchmark:
                _benchmark.write(step.job, [stage.task / f"{name}.measured" for name in step.commands])


class Planner:
    def __init__(self, workflow: Any, settings: ExecutorSettings, folder: Path) -> None:
        self._workflow = workflow
        self._settings = settings
        self._folder = folder
        bases = {os.fspath(rule.basedir) for rule in workflow.rules if isinstance(rule.basedir, LocalSourceFile)}
        self._folders = [".", *bases, workflow.sourcecache.cache_path, workflow.sourcecache.runtime_cache_path]

    @cached_property
    def _archive(self) -> Path:
        _python.write_archive(self._folder / _python.ARCHIVE)
        return self._folder / _python.ARCHIVE

    def plan(self, job: Any) -> Task:
        # A rule with no command has nothing to run, but may be in a group.
        layers = [[it for it in layer if not it.is_norun] for layer in (job.toposorted if job.is_group() else [[job]])]
        members = list(chain(*layers))
        flags = _requests.flags(job, members, self._workflow, self._settings)
        inputs = [str(path) for member in members for path in member.input] + (self._settings.files or [])
        inputs += [path for member in members for path in flagged(member.output, "update")]
        logs = [str(path) for member in members for path in member.log]
        products = [str(path) for member in members for path in member.output] + logs
        paths = Paths(self._folders, inputs + products)
        planned = [[_step(member, paths) for member in layer] for layer in layers]
        steps = list(chain(*planned))
        needs_python = any(each.python is not None for step in steps for each in step.commands.values())
        return Task(
            name=_name(job),
            flags=flags,
            script=script(planned, paths, _requests.cores(job, self._workflow)),
            steps=steps,
            paths=paths,
            inputs=inputs,
            products=products,
            logs=logs,
            params="\n".join(f"'{value}'" for member in members for value in _strings(member.params)),
            archive=self._archive if needs_python else None,
            is_shadow=all(member.is_shadow for member in members),
        )


def _step(job: Any, paths: Paths) -> Step:
    iterations = range(job.benchmark_repeats) if job.benchmark else [None]
    names = {f"{job.jobid}-{iteration or 0}": iteration for iteration in iterations}
    return Step(job, {name: command(job, paths, name, iteration) for name, iteration in names.items()})


def _name(job: Any) -> str:
    wildcards = "" if job.is_group() else ", ".join(f"{key}={value}" for key, value in job.wildcards.items())
    return f"{job.name} ({wildcards})" if wildcards else str(job.name)


def _strings(value: Any) -> list[str]:
    if isinstance(value, (list, tuple, dict)):
        return list(chain(*map(_strings, value.values() if isinstance(value, dict) else value)))
    return [str(value)] if isinstance(value, (str, os.PathLike)) else []
