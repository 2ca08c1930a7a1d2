"""The plugin's flags, and defaults for two of Snakemake's."""

import inspect
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase

from ._meshctl import MAX_RUNS, live_slots

# Enough waiting work for a mesh that grows to start machines.
MIN_JOBS = 16


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake's parser understands Optional, but not `| None`.
    files: Optional[list[str]] = field(
        default=None,
        metadata={
            "help": "Files and folders to send with every job, for programs that open what no rule names.",
            "nargs": "+",
            "parse_func": list,
            "unparse_func": list,
            "metavar": "PATH",
        },
    )
    requirements: Optional[str] = field(
        default=None,
        metadata={
            "help": "Give rules that have no conda environment a Python with the packages in this file. Needs uv.",
            "metavar": "FILE",
        },
    )
    ignore_conda: bool = field(
        default=False,
        metadata={"help": "Use the nodes' own programs, and not the environments that rules name with `conda:`."},
    )

    def __post_init__(self) -> None:
        # Snakemake demands --jobs before it makes an executor, and gives plugins no way to supply it. But the
        # function that makes these settings holds the parsed flags. Should that change, users must give --jobs.
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "get_settings":
            frame = frame.f_back
        if frame and isinstance(flags := frame.f_locals.get("args"), Namespace):
            _fit_to_mesh(flags)


def _fit_to_mesh(flags: Namespace) -> None:
    slots = []
    # A dry run needs no mesh, and a real one reports the error when it starts.
    with suppress(WorkflowError):
        slots = live_slots()
    if flags.jobs is None:
        # Twice the slots, so that files travel while other jobs run.
        flags.jobs = min(max(2 * sum(slots), MIN_JOBS), MAX_RUNS)
    if flags.cores is None and any(slots):
        flags.cores = max(*slots, flags.max_threads or 0)
