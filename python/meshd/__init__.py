"""Stores data, runs jobs and calls Python functions on a mesh. It needs the program meshctl."""

from meshd._calls import CallFailed
from meshd._ctl import MeshError
from meshd._executor import Executor
from meshd._mesh import Job, JobFailed, Mesh, Pack, Result

__all__ = ["CallFailed", "Executor", "Job", "JobFailed", "Mesh", "MeshError", "Pack", "Result"]
