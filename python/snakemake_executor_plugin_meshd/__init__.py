"""`snakemake --executor meshd`: each job is one `meshctl run`, on nodes that need not see the workflow's folder.

Snakemake does not run on the nodes. A job's commands are worked out here, and travel with the files that they need.
"""

from snakemake_interface_executor_plugins.settings import CommonSettings

from ._executor import Executor
from ._settings import ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    can_transfer_local_files=True,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)
