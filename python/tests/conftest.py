"""The tests need a mesh of two one-slot nodes on this machine, with MESH_DIR naming one, and meshctl on PATH."""

import pytest
from support import Gate

import meshd
from meshd._job import OpenJob


@pytest.fixture(scope="module")
def pool():
    with meshd.Executor() as executor:
        yield executor


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of the chunks that this program sends and fetches."""
    sizes, put, get = {"sent": [], "fetched": []}, OpenJob.put, OpenJob.get
    monkeypatch.setattr(OpenJob, "put", lambda job, data: sizes["sent"].append(len(data)) or put(job, data))
    monkeypatch.setattr(OpenJob, "get", lambda job, chunk: sizes["fetched"].append(chunk["size"]) or get(job, chunk))
    return sizes
