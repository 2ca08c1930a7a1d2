"""Packs and jobs."""

import pytest

import meshd


def test_a_pack_is_read_back_whatever_its_keys(tmp_path):
    mesh, files = meshd.Mesh(), {"-a [1],": b"one\ntwo", "b\n]": b"", "c.txt": bytes(range(256))}
    for key, content in files.items():
        (tmp_path / key).write_bytes(content)
    pack = mesh.put(tmp_path, name="odd keys")
    assert dict(mesh.pack("odd keys").records()) == files
    assert list(pack.lines("-a [1],")) == ["one", "two"]
    with pytest.raises(meshd.MeshError, match="no record"):
        list(pack.lines("absent"))


def test_a_result_has_its_lines_and_its_errors():
    script = "test {} != 2 && echo $WORD {}"
    result = meshd.Mesh().submit("exec", range="1..3", env={"WORD": "a b"}, retries=0, command=script).wait()
    assert list(result.lines("stdout")) == ["a b 1", "a b 3"]
    assert [error["key"] for error in result.errors()] == ["2"]


def test_refusals_time_limits_and_cancelling_are_told_apart(tmp_path):
    mesh = meshd.Mesh()
    with pytest.raises(meshd.MeshError, match="not provided:\\s+--grammar"):
        mesh.submit("parse", "sentences.txt")
    with pytest.raises(meshd.MeshError, match="--no-such"):
        mesh.submit("faces", tmp_path, no_such=1)
    job = mesh.submit("exec", range="1..1", label="nowhere=1", command=["true"])
    pytest.raises(TimeoutError, job.wait, 0.1)
    job.cancel()
    pytest.raises(meshd.JobFailed, job.wait)
