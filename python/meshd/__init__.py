"""Stores data, runs jobs and calls Python functions on a mesh. It needs the program meshctl."""

from meshd._ctl import MeshError
from meshd._executor import Executor
from meshd._future import CallFailed, ExecutorBroken, Future
from meshd._hook import set_up_tools
from meshd._mesh import Job, JobFailed, Mesh, Pack, Result

__all__ = [
    "CallFailed",
    "Executor",
    "ExecutorBroken",
    "Future",
    "Job",
    "JobFailed",
    "Mesh",
    "MeshError",
    "Pack",
    "Result",
]

set_up_tools()
