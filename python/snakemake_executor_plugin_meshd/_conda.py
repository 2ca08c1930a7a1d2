"""`conda:` becomes `meshctl run --conda`, so Snakemake neither installs those environments nor sees them change."""

import hashlib
import os
from pathlib import Path
from typing import Any

from snakemake.settings.types import DeploymentMethod, RerunTrigger
from snakemake.sourcecache import LocalSourceFile
from snakemake_interface_common.exceptions import WorkflowError


def environment_file(job: Any) -> str | None:
    spec = job.conda_env_spec
    if spec is None:
        return None
    if not spec.is_file:
        raise WorkflowError(
            f"Rule {job.name} names a conda environment that is installed here, which cannot be sent. "
            "Name a YAML file in `conda:`, or add --meshd-ignore-conda to use the nodes' own programs."
        )
    if isinstance(spec.file, LocalSourceFile):
        return os.path.abspath(str(os.fspath(spec.file)))
    return str(job.dag.workflow.sourcecache.get_path(spec.file))


def set_up(workflow: Any, home: Path, is_ignored: bool) -> None:
    settings = workflow.deployment_settings
    users = [rule for rule in workflow.rules if rule.conda_env]
    if any(map(workflow.is_local, users)):
        if DeploymentMethod.CONDA in settings.deployment_method:
            # Snakemake skips even those of local rules when there is no shared disk.
            workflow.dag.create_conda_envs()
    else:
        # Or it would ask conda, which need not be installed, before each local job.
        settings.conda_base_path = settings.conda_base_path or home
        if users and not is_ignored:
            # Or it would announce that the environments are ignored.
            settings.deployment_method = {*settings.deployment_method, DeploymentMethod.CONDA}
    if not is_ignored and RerunTrigger.SOFTWARE_ENV in workflow.rerun_triggers:
        _force_outdated(workflow, home)


def _force_outdated(workflow: Any, home: Path) -> None:
    changes: dict[str, float] = {}
    outdated = []
    for job in workflow.dag.jobs:
        spec = job.conda_env_spec
        if spec and spec.is_file and isinstance(spec.file, LocalSourceFile) and not job.is_local:
            if (file := os.path.abspath(spec.file)) not in changes:
                changes[file] = _last_change(file, home)
            outdated += [path for path in job.output if _ran_before(workflow, path, changes[file])]
    if outdated:
        workflow.dag.forcefiles.update(outdated)
        workflow.async_run(workflow.dag.postprocess())


def _ran_before(workflow: Any, output: Any, time: float) -> bool:
    """Asks Snakemake's records, which outlive a temp() file."""
    record = workflow.persistence.metadata(output) if time else None
    return bool(record and (record.endtime or 0) < time)


def _last_change(file: str, home: Path) -> float:
    """When the file was first seen with its present text. Its own time changes with every checkout."""
    if not os.path.exists(file):
        return 0
    copy = home / f"conda-{hashlib.sha256(os.fsencode(os.path.relpath(file))).hexdigest()[:16]}"
    text = Path(file).read_bytes()
    if not copy.exists():
        copy.write_bytes(text)
        os.utime(copy, (0, 0))
    elif copy.read_bytes() != text:
        copy.write_bytes(text)
    return copy.stat().st_mtime
