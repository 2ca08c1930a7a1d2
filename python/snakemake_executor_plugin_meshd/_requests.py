"""The flags of `meshctl run` that say what a job needs."""

import os
from typing import Any

from snakemake.settings.types import DeploymentMethod
from snakemake_interface_common.exceptions import WorkflowError

from ._conda import environment_file
from ._settings import ExecutorSettings

# Plugins for other clusters each read one of these.
GPU_RESOURCES = ("gpu", "gpus", "nvidia_gpu")
# The mesh's worker and the job's shells count against the limit too.
MIN_MEMORY_MB = 64


def cores(job: Any, workflow: Any) -> int:
    """A group's threads are a sum, which may be more than any node has."""
    return int(max(min(job.threads, workflow.resource_settings.max_threads or job.threads), 1))


def flags(job: Any, members: list[Any], workflow: Any, settings: ExecutorSettings) -> list[str]:
    words = [f"--cores={cores(job, workflow)}"]
    if memory := _number(job, "mem_mb"):
        words.append(f"--memory={max(memory, MIN_MEMORY_MB)}MB")
    if gpus := max(_number(job, name) for name in GPU_RESOURCES):
        words.append(f"--gpus={gpus}")
    labels = {label for member in members for label in str(member.resources.get("meshd_label", "")).split(",")}
    words += [f"--label={label.strip()}" for label in sorted(labels) if label]
    words += [f"--env={name}" for name in sorted({*workflow.envvars, *workflow.remote_execution_settings.envvars})]
    return words + _environment(members, workflow, settings)


def _number(job: Any, resource: str) -> int:
    value = job.resources.get(resource) or 0
    if not str(value).isdecimal():
        raise WorkflowError(f"The resource {resource} is {value!r}, but the mesh needs a whole number.")
    return int(value)


def _environment(members: list[Any], workflow: Any, settings: ExecutorSettings) -> list[str]:
    methods = workflow.deployment_settings.deployment_method
    for member in members:
        if (DeploymentMethod.APPTAINER in methods and member.container_img_url) or (
            DeploymentMethod.ENV_MODULES in methods and member.env_modules
        ):
            raise WorkflowError("The mesh runs no containers or environment modules: give the rule a `conda:` file.")
    files = set() if settings.ignore_conda else set(filter(None, map(environment_file, members)))
    if len(files) > 1:
        raise WorkflowError("The rules of a group, or of a pipe, run as one task: give them the same `conda:` file.")
    if files:
        return [f"--conda={files.pop()}"]
    return [f"--requirements={os.path.abspath(settings.requirements)}"] if settings.requirements else []
