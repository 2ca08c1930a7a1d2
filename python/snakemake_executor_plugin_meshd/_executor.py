"""What Snakemake's scheduler calls."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import AbstractExecutor, SubmittedJobInfo
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from ._failure import explain
from ._meshctl import MAX_RUNS, Runs, live_slots
from ._settings import ExecutorSettings
from ._stage import SCRATCH, Stage

if TYPE_CHECKING:
    from ._task import Task


class Executor(AbstractExecutor):  # type: ignore[misc]
    def __init__(self, workflow: Any, logger: Any) -> None:
        # Snakemake imports every plugin while it is itself half imported, and whichever executor is chosen.
        from . import _conda, _task

        super().__init__(workflow, logger)
        settings = workflow.executor_settings or ExecutorSettings()
        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("Snakemake must stay to receive the outputs: leave out --immediate-submit.")
        for path in [*(settings.files or []), *filter(None, [settings.requirements])]:
            if not os.path.exists(path):
                raise WorkflowError(f"There is no {os.path.abspath(path)}: correct the --meshd flag that names it.")
        # Outputs land here, so Snakemake can check, touch, protect and store them as after a local job.
        workflow.storage_settings.shared_fs_usage = {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.STORAGE_LOCAL_COPIES}
        home = Path(".snakemake/meshd").absolute()
        home.mkdir(parents=True, exist_ok=True)
        _conda.set_up(workflow, home, settings.ignore_conda)
        if workflow.resource_settings.max_threads is None and len(workflow.dag):
            workflow.resource_settings.max_threads = max(live_slots(), default=0) or None
        # Snakemake calls no `shutdown` when it has nothing to do, but this also removes itself at exit.
        self._temporary = tempfile.TemporaryDirectory(prefix="run-", dir=home, ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)
        self._planner = _task.Planner(workflow, settings, self._folder)
        self._ignores_conda = settings.ignore_conda
        self._runs = Runs()
        self._pool = ThreadPoolExecutor(MAX_RUNS)

    @cached_property
    def _local(self) -> Any:
        from snakemake.executors.local import Executor

        return Executor(self.workflow, self.logger)

    def run_job_pre(self, job: Any) -> None:
        for member in _members(job):
            # Snakemake leaves this to be worked out on the node, where the job's script makes it a link.
            if member.resources.get("tmpdir") == "<TBD>":
                member.resources.tmpdir = os.path.abspath(SCRATCH)
                member.resources[list(member.resources.keys()).index("tmpdir")] = member.resources.tmpdir
        super().run_job_pre(job)

    def run_job(self, job: Any) -> None:
        from ._commands import CannotTravel

        info = SubmittedJobInfo(job)
        try:
            task = self._planner.plan(job)
        except CannotTravel as cause:
            if job.is_group():
                self._fail(info, f"Group {job.groupid} cannot run, because {cause}: take that rule out of the group.")
            elif job.conda_env_spec and not self._ignores_conda:
                # Here it would run without its environment.
                remedy = "add it to `localrules`, and give --sdm conda"
                self._fail(info, f"Rule {job.name} cannot run on the mesh, because {cause}: {remedy}.")
            else:
                self.logger.warning(f"Rule {job.name} runs on this machine, because {cause}.")
                self._local.run_job(job)
            return
        except WorkflowError as error:
            self._fail(info, str(error))
            return
        for member in _members(job):
            self.workflow.async_run(self._clear_outputs(member))
        job.register()
        self.report_job_submission(info)
        self._pool.submit(self._run, info, task)

    async def _clear_outputs(self, job: Any) -> None:
        await job.check_protected_output()
        await job.remove_existing_output()
        for output in job.output:
            if output.flags.get("update") and os.path.exists(output):
                self.workflow.persistence.backup_output(Path(output))

    def _run(self, info: SubmittedJobInfo, task: "Task") -> None:
        try:
            failure = self._attempt(task)
        except Exception as error:
            # The pool would swallow it, and the scheduler wait for ever.
            failure = f"{type(error).__name__}: {error}"
        if self._runs.cancelled:
            return
        if failure is None:
            self.report_job_success(info)
        else:
            self._fail(info, f"{task.name} failed. {failure}")

    def _fail(self, info: SubmittedJobInfo, message: str) -> None:
        # Snakemake shows no message for a group, and lets it scroll away above a long command.
        self.print_job_error(info)
        self.logger.error(message)
        self.workflow.scheduler.error_callback(info.job)

    def _attempt(self, task: "Task") -> str | None:
        """Returns why it failed, if it did."""

        def tell(text: str) -> None:
            self.logger.warning(f"{task.name}: {text}")

        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
            stage = Stage(Path(folder))
            passed, stderr = self._runs.run(task.name, task.fill(stage), stage.folder, tell)
            if self._runs.cancelled:
                return None
            if passed or self.workflow.execution_settings.keep_incomplete:
                stage.land(task.products, undeclared=not task.is_shadow, tell=tell)
            else:
                stage.land(task.logs, undeclared=False, tell=tell)
            if not passed:
                return explain(stage, stderr, task.logs, not self.workflow.output_settings.show_failed_logs)
            task.write_benchmarks(stage)
            return None

    def shutdown(self) -> None:
        self._pool.shutdown()
        if "_local" in vars(self):
            self._local.shutdown()
        self._temporary.cleanup()

    def cancel(self) -> None:
        self._runs.interrupt()
        self.shutdown()
        self._runs.cancel_leftovers()

    def handle_job_success(self, job: Any) -> None:
        """Its files have landed already."""

    def handle_job_error(self, job: Any) -> None:
        """Snakemake removes its outputs."""


def _members(job: Any) -> list[Any]:
    return list(job) if job.is_group() else [job]
