"""The shell command that does a rule's work on a node, whether the rule has `shell:`, `script:` or `run:`."""

import io
import os
import shlex
import sys
from dataclasses import dataclass, field
from typing import Any

from snakemake import script, wrapper
from snakemake.sourcecache import LocalSourceFile, SourceFile
from snakemake_interface_common.exceptions import WorkflowError

from . import _python
from ._paths import Paths

# Each language's class, which writes the lines that define `snakemake`, and the program that runs the result.
LANGUAGES = {
    "python": (script.PythonScript, '"$MESHD_PYTHON" {}'),
    "r": (script.RScript, "Rscript --vanilla {}"),
    "julia": (script.JuliaScript, "julia {}"),
    "bash": (script.BashScript, "bash {}"),
    "rmarkdown": (script.RMarkdown, None),
}


class CannotTravel(Exception):
    """The job can run only in Snakemake's own process. The text follows "because"."""


@dataclass
class Command:
    text: str
    # What goes into the task's folder, by name.
    files: dict[str, bytes] = field(default_factory=dict)
    # Text that may name files, and folders whose code may be imported.
    source: str = ""
    code_folders: list[str] = field(default_factory=list)
    # None if it needs no Python, and empty if any version will do.
    python: str | None = None


def command(job: Any, paths: Paths, name: str, iteration: int | None) -> Command:
    if job.rule.cache and job.rule.cache.output and job.dag.workflow.workflow_settings.cache is not None:
        raise CannotTravel("it uses --cache")
    if job.is_shell:
        return _shell(job, iteration)
    if job.is_script or job.is_wrapper:
        return _script(job, paths, name, iteration)
    if job.is_run and not job.is_template_engine:
        return _run(job, paths, name, iteration)
    raise CannotTravel("it is a notebook, a template or a CWL tool")


def _shell(job: Any, iteration: int | None) -> Command:
    # A module's rule sees the module's `config`, and not the main Snakefile's.
    own = {"input", "output", "params", "wildcards", "threads", "resources", "log", "jobid", "rule", "string", "self"}
    variables = {key: value for key, value in job.rule.run_func.__globals__.items() if key not in own}
    variables |= {key: getattr(job, key)._plainstrings() for key in ("input", "output", "log")}
    return Command(job.format_wildcards(job.rule.shellcmd, **{**variables, "bench_iteration": iteration}))


def _values(job: Any, paths: Paths, iteration: int | None) -> dict[str, Any]:
    return {
        **{key: paths.relative(getattr(job, key)._plainstrings()) for key in ("input", "output", "log")},
        "params": paths.relative(job.params),
        "resources": paths.relative(job.resources),
        "wildcards": job.wildcards,
        "threads": job.threads,
        "jobid": job.jobid,
        "bench_iteration": iteration,
    }


def _script(job: Any, paths: Paths, name: str, iteration: int | None) -> Command:
    workflow = job.dag.workflow
    path, base = job.rule.script, job.rule.basedir
    if job.is_wrapper:
        path = wrapper.get_script(job.rule.wrapper, workflow.sourcecache, workflow.workflow_settings.wrapper_prefix)
        base = None
        if not isinstance(path, SourceFile):
            raise WorkflowError(f"Cannot fetch the wrapper {job.rule.wrapper}: check its name, and the network.")
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    _, source, language, is_local, cached = found = script.get_source(
        path, workflow.sourcecache, base, job.wildcards, job.params
    )
    if language not in LANGUAGES:
        raise CannotTravel("its script is not in Python, R, R Markdown, Julia or Bash")
    place = os.path.relpath(found[0].get_path_or_uri(secret_free=True) if is_local else cached)
    kind, program = LANGUAGES[language]
    values = _values(job, paths, iteration)
    writer = kind(
        **dict.fromkeys(["cache_path", "conda_env", "conda_base_path", "container_img", "singularity_args"]),
        **dict.fromkeys(["env_modules", "bench_record", "cleanup_scripts", "shadow_dir", "runtime_paths"]),
        path=LocalSourceFile(os.path.join(".", place)),
        source=source,
        basedir=os.path.relpath(os.path.dirname(place) or "."),
        input_=values.pop("input"),
        config=paths.relative(job.rule.run_func.__globals__["config"]),
        rulename=job.rule.name,
        is_local=True,
        **values,
    )
    preamble, text = writer.get_preamble(), io.BytesIO()
    writer.write_script(_python.on_node(preamble, place) if language == "python" else preamble, text)
    name = f"{name}-{os.path.basename(place)}"
    file = '"$MESHD_TASK"/' + shlex.quote(name)
    if program is None:
        render = "a <- commandArgs(TRUE); rmarkdown::render(a[1], output_file=a[2], quiet=TRUE, knit_root_dir=a[3])"
        line = f'Rscript --vanilla -e {shlex.quote(render)} {file} "$PWD"/{shlex.quote(writer.output[0])} "$PWD"'
    else:
        line = program.format(file)
    folder = os.path.dirname(os.path.abspath(place))
    return Command(line, {name: text.getvalue()}, source, [folder], "" if language == "python" else None)


def _run(job: Any, paths: Paths, name: str, iteration: int | None) -> Command:
    values = _values(job, paths, iteration) | {"rule": job.rule.name, "is_shell": False}
    folders = [os.path.abspath(folder) for folder in sys.path]
    folders = [folder for folder in folders if paths.may_travel(folder) and not _python.is_installed(folder)]
    folders = sorted(filter(os.path.isdir, {*folders, job.rule.basedir.get_path_or_uri(secret_free=True)}))
    try:
        call, source = _python.pickle_call(job.rule.run_func, values, paths)
    except Exception as error:
        raise CannotTravel(f"its `run:` block cannot be sent ({error})") from None
    words = shlex.join(os.path.relpath(folder) for folder in folders)
    line = f'"$MESHD_PYTHON" "$MESHD_TASK/{_python.ARCHIVE}" "$MESHD_TASK/{name}.pickle" {words}'
    return Command(line, {f"{name}.pickle": call}, source, folders, "{}.{}".format(*sys.version_info))
