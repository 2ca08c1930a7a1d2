"""The Bash script that a node runs for a job, or for a group of them. It calls the functions in `_node.sh`."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake.shell import shell

from ._commands import Command
from ._paths import Paths
from ._stage import SCRATCH


@dataclass
class Step:
    """One job. It has several commands if its benchmark is repeated."""

    job: Any
    commands: dict[str, Command]


def flagged(files: Any, flag: str) -> list[str]:
    return [str(file) for file in files if file.flags.get(flag)]


def script(layers: list[list[Step]], paths: Paths, cores: int) -> str:
    """Each layer needs the outputs of those before it."""
    steps = [step for layer in layers for step in layer]
    versions = {command.python for step in steps for command in step.commands.values()}
    scratch = _on_node(SCRATCH)
    lines = [Path(__file__).with_name("_node.sh").read_text()]
    lines += [f"find_python '{version}'" for version in sorted(it for it in versions if it is not None)]
    lines += [f'ln -s "$TMPDIR" {scratch}', f"scratch={scratch}", "trap 'rm -f \"$scratch\"' EXIT"]
    services = {path for step in steps for path in flagged(step.job.output, "service")}
    for layer in layers:
        pipes = [path for step in layer for path in flagged(step.job.output, "pipe")]
        lines += [f"mkfifo {_on_node(path)}" for path in pipes]
        at_once = pipes or sum(step.job.threads for step in layer) <= cores
        # A service is not waited for: the node kills it when the script ends.
        lines += [f"{_step(step, paths, set())} & disown" for step in layer if step.job.is_service]
        blocks = [_step(step, paths, services) for step in layer if not step.job.is_service]
        if at_once and len(blocks) > 1:
            lines += [*(f"{block} &" for block in blocks), f"await {len(blocks)}"]
        else:
            lines += [f"{block} || exit" for block in blocks]
    return "\n".join(lines) + "\n"


def _on_node(path: str) -> str:
    return '"$root"' + shlex.quote(os.path.abspath(path))


def _step(step: Step, paths: Paths, services: set[str]) -> str:
    job = step.job
    program = job.resources.get("shell_exec") or shell.get_executable() or "bash"
    lines = [f"cd {_on_node('.')} || exit", f"use_threads {max(job.threads, 1)}"]
    if (tmpdir := job.resources.get("tmpdir")) and tmpdir != os.path.abspath(SCRATCH):
        lines += [f"TMPDIR={paths.shell_word(tmpdir)}", 'mkdir -p "$TMPDIR"']
    lines += ["export TMP=$TMPDIR TEMP=$TMPDIR TEMPDIR=$TMPDIR"]
    lines += [f"await_service {_on_node(path)}" for path in job.input if path in services]
    for name, command in step.commands.items():
        text = " ".join([shell._get_process_prefix(program), command.text, shell._process_suffix]).strip()
        # In a file, since an argument cannot hold the names of thousands of inputs.
        file = f'"$scratch/{name}.sh"'
        measure = f'measure "$MESHD_TASK/{name}.measured" ' if job.benchmark else ""
        lines += [
            f"printf '%s\\n' {paths.shell_word(text)} >{file}",
            f"check {shlex.quote(job.name)} {measure}{shlex.quote(os.path.basename(program))} {file}",
        ]
    # The next job of a group may read these before Snakemake has touched them.
    lines += [f"[[ -e {it} ]] || : >{it}" for it in map(_on_node, flagged(job.output, "touch"))]
    lines += [" ".join(["copy_links", *map(_on_node, job.output)])]
    return "(\n" + "\n".join(lines) + "\n)"
