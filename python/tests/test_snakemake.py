"""`snakemake --executor meshd`, against the mesh that MESH_DIR names, and a node that sees none of our files."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest
import snakemake.common.tests

from snakemake_executor_plugin_meshd import ExecutorSettings

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--executor", "meshd"]
PATIENCE_SECONDS = 120
NOTHING_TO_DO = "Nothing to be done"


class TestSnakemakesOwn(snakemake.common.tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "meshd"

    def get_executor_settings(self):
        return ExecutorSettings()

    def get_assume_shared_fs(self):
        return False


class Workflow:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.variables = {**os.environ, "XDG_CACHE_HOME": str(folder.parent / "cache"), **variables}
        self.seen = set()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(dedent(text))

    def read(self, name):
        return (self.folder / name).read_text().strip()

    def has(self, name):
        return (self.folder / name).exists()

    def start(self, *flags):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        return subprocess.Popen([*SNAKEMAKE, *flags], cwd=self.folder, env=self.variables, **options)

    def run(self, *flags, passes=True):
        with self.start(*flags) as process:
            try:
                said = process.communicate(timeout=PATIENCE_SECONDS)[0]
            finally:
                process.kill()
        assert (process.returncode == 0) == passes, said
        return said

    def jobs(self):
        """The mesh's jobs with their names, without those that it had at the last `forget_jobs`."""
        jobs = json.loads(subprocess.check_output(["meshctl", "jobs", "--json"], env=self.variables))
        return [(job["title"].partition(": ")[2], job) for job in jobs if job["id"] not in self.seen]

    def forget_jobs(self):
        self.seen |= {job["id"] for _, job in self.jobs()}

    def states(self):
        return {name: job["state"] for name, job in self.jobs()}


def wait_until(is_so):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def workflow(tmp_path):
    return Workflow(tmp_path / "workflow")


@pytest.fixture
def apart(tmp_path):
    """Starts a mesh of one node, which sees neither the workflow nor Snakemake, and has Python only if asked."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this user may not make a mount namespace")
    nodes = []

    def start(python):
        hidden, programs, data = tmp_path / "hidden", tmp_path / "bin", tmp_path / "node"
        hidden.mkdir()
        programs.mkdir()
        for name in "bash sh cat cp ln ls mkdir mkfifo mv rm sleep touch tr wc".split():
            (programs / name).symlink_to(shutil.which(name))
        if python:
            (programs / "python3").symlink_to(os.path.realpath(sys.executable))
        packages = Path(snakemake.__file__).parents[1]
        hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && PATH=$3 exec "${@:4}"'
        daemon = [shutil.which("meshd") or Path(shutil.which("meshctl")).resolve().with_name("meshd")]
        daemon += ["--data-dir", data, "--listen=127.0.0.1:0", "--api=127.0.0.1:0"]
        daemon += ["--slots=4", "--gpus=1", "--label=room=lab"]
        words = ["unshare", "--map-root-user", "--mount", "bash", "-c", hide, "-", hidden, packages, programs, *daemon]
        nodes.append(subprocess.Popen(words, env={"PATH": os.environ["PATH"], "HOME": str(hidden)}))
        wait_until((data / "api.json").exists)
        return Workflow(hidden / "workflow", MESH_DIR=str(data), MESH_URL="")

    yield start
    for node in nodes:
        node.terminate()
        node.wait()


def test_a_usual_workflow_runs_on_a_node_that_cannot_see_it_and_reruns_only_what_changed(apart):
    workflow = apart(python=True)
    workflow.write({
        "config/config.yaml": "sheet: config/samples.tsv\ngreeting: hello",
        "config/samples.tsv": "liver\nit's a $lung\n",
        "reads/liver.txt": "acgt\n",
        "reads/it's a $lung.txt": "ttgaca\n",
        "workflow/Snakefile": """
            import helpers
            configfile: "config/config.yaml"
            SAMPLES = open(config["sheet"]).read().splitlines()
            MARK = "!"
            include: "rules/count.smk"
            module other:
                snakefile: "other/Snakefile"
                config: {"greeting": "hi"}
            use rule greet from other as other_greet

            def shout(text):
                return helpers.upper(text)

            rule all:
                default_target: True
                input: "total.txt", "greeting.txt", "joined.txt", "blind.txt", "sh.txt"
            rule blind:
                output: "blind.txt"
                shell: "ls $HOME >{output}; python3 -c 'import snakemake' 2>/dev/null || echo neither >>{output}"
            rule total:
                input: expand("counts/{sample}.txt", sample=SAMPLES)
                output: "total.txt"
                run:
                    total = sum(int(Path(path).read_text().split()[0]) for path in input)
                    word = shout(config["greeting"])
                    shell("echo {word} {total}{MARK} ${{MESH_JOB:+remote}} >{output}")
            checkpoint split:
                output: directory("parts")
                shell: "mkdir -p {output}/empty; for n in 1 2; do echo $n >{output}/$n.txt; done"
            rule double:
                input: "parts/{n}.txt"
                output: "doubled/{n}.txt"
                shell: "cat {input} {input} >{output}"
            def doubled(wildcards):
                found = glob_wildcards(checkpoints.split.get().output[0] + "/{n}.txt")
                return expand("doubled/{n}.txt", n=sorted(found.n))
            rule join:
                input: doubled
                output: protected("joined.txt"), touch("joined.done")
                shell: "cat {input} | tr -d '\\\\n' >{output[0]}"
            rule in_bash:
                output: "sh.txt"
                params: word="bash"
                script: "scripts/word.sh"
        """,
        "workflow/helpers.py": "def upper(text): return text.upper()",
        "workflow/other/Snakefile": """
            rule greet:
                output: "greeting.txt"
                shell: "echo {config[greeting]} >{output}"
        """,
        "workflow/rules/count.smk": """
            rule upper:
                input: "reads/{sample}.txt"
                output: temp("upper/{sample}.txt")
                log: "logs/{sample}.log"
                benchmark: repeat("benchmarks/{sample}.tsv", 2)
                shell: "echo {wildcards.sample:q} >{log:q}; tr a-z A-Z <{input:q} >{output:q}"
            rule count:
                input: reads="upper/{sample}.txt"
                output: "counts/{sample}.txt"
                params: letter="T"
                script: "../scripts/count.py"
        """,
        "workflow/scripts/count.py": """
            from pathlib import Path
            from letters import count
            assert Path(__file__).with_name("letters.py").exists()
            number = count(open(snakemake.input.reads).read(), snakemake.params.letter)
            print(number, snakemake.wildcards.sample, file=open(snakemake.output[0], "w"))
        """,
        "workflow/scripts/letters.py": "count = str.count",
        "workflow/scripts/word.sh": 'echo "${snakemake_params[word]}" >"${snakemake_output[0]}"',
    })
    workflow.run()
    assert workflow.read("blind.txt") == "neither"
    assert workflow.read("total.txt") == "HELLO 3! remote"
    assert workflow.read("counts/it's a $lung.txt") == "2 it's a $lung"
    assert workflow.read("logs/it's a $lung.log") == "it's a $lung"
    assert [workflow.read(name) for name in ("greeting.txt", "joined.txt", "sh.txt")] == ["hi", "1122", "bash"]
    assert workflow.has("parts/empty") and workflow.has("joined.done") and not workflow.has("upper/liver.txt")
    assert not (workflow.folder / "joined.txt").stat().st_mode & 0o222
    header, *rows = (line.split("\t") for line in workflow.read("benchmarks/liver.tsv").splitlines())
    assert header[:3] == ["s", "h:m:s", "max_rss"] and [len(row) for row in rows] == [len(header)] * 2

    assert NOTHING_TO_DO in workflow.run()
    workflow.forget_jobs()
    workflow.write({"reads/liver.txt": "tttt\n"})
    workflow.run()
    assert set(workflow.states()) == {"upper (sample=liver)", "count (sample=liver)", "total"}
    assert workflow.read("total.txt") == "HELLO 6! remote"
    assert not list((workflow.folder / ".snakemake/meshd").iterdir())


def test_shell_rules_need_no_python_and_their_files_may_be_anywhere(apart):
    workflow = apart(python=False)
    workflow.variables["COLOUR"] = "dark 'red'"
    workflow.write({f"many/a-rather-long-name-for-an-input-file-{number:020}": "x" for number in range(3000)})
    workflow.write({
        "../up.txt": "up",
        "../far/ref.fa": "far",
        "../far/ref.fa.fai": "index",
        "tools/say.sh": "cat hidden.txt",
        "hidden.txt": "hidden",
        "near.txt": "near",
        "Snakefile": """
            envvars: "COLOUR"
            FAR = os.path.abspath("../far")
            rule all:
                input: "../out/paths.txt", FAR + "/made.txt", "many.txt", "asks.txt", "piped.txt", "link", "served.txt"
            rule paths:
                input: "../up.txt", FAR + "/ref.fa"
                output: "../out/paths.txt", FAR + "/made.txt"
                shell:
                    "(cat {input} {input[1]}.fai; sh tools/say.sh; cd /; cat {workflow.basedir}/near.txt) >{output[0]};"
                    "touch {output[1]} side.txt ../stray.txt {resources.tmpdir}/scratch"
            rule many:
                input: expand("many/{name}", name=os.listdir("many"))
                output: "many.txt"
                shell: "cat {input} | wc -c >{output}"
            rule asks:
                output: "asks.txt"
                threads: 64
                resources: mem_mb=300, gpu=1, meshd_label="room=lab"
                shell: "echo {threads} $MESH_CORES $CUDA_VISIBLE_DEVICES $COLOUR >{output}"
            rule source:
                output: pipe("stream")
                shell: "echo piped >{output}"
            rule sink:
                input: "stream"
                output: "piped.txt"
                shell: "cat {input} >{output}"
            rule server:
                output: service("socket")
                shell: "echo served >ready; mv ready {output}; sleep 1000"
            rule client:
                input: "socket"
                output: "served.txt"
                shell: "cat {input} >{output}"
            rule link:
                input: "tools"
                output: directory("link"), directory("links")
                shell: "ln -s {input} link; mkdir -p links/deep; ln -s ../../{input} links/deep"
            rule in_python:
                output: "python.txt"
                run: Path(output[0]).touch()
        """,
    })
    assert "stray.txt is outside the workflow's folder" in workflow.run("--meshd-files", "hidden.txt")
    assert workflow.read("../out/paths.txt") == "upfarindexhiddennear"
    assert workflow.has("side.txt") and not workflow.has("../stray.txt") and not workflow.has(".snakemake/tmp")
    assert [workflow.read(f"{name}.txt") for name in ("many", "piped", "served")] == ["3000", "piped", "served"]
    assert workflow.read("asks.txt") == "4 4 0 dark 'red'"
    assert workflow.has("link/say.sh") and workflow.has("links/deep/tools/say.sh")
    said = workflow.run("python.txt", passes=False)
    assert "there is no Python 3." in said and "--meshd-requirements" in said


def test_files_that_no_rule_declares_are_found_and_never_lost(workflow):
    workflow.write({
        "data/a.txt": "",
        "data/b.txt": "",
        "progress.log": "old\n",
        "edited.txt": "a",
        "history.csv": "precious",
        "Snakefile": """
            import glob
            rule all:
                input: "1.done", "2.done", "3.done", "listed.txt", "edit.done"
            rule append:
                output: touch("{n,[0-9]}.done")
                shell: "echo {wildcards.n} >>progress.log"
            rule listing:
                output: "listed.txt"
                run: Path(output[0]).write_text(f"{len(glob.glob('data/*.txt'))} {os.environ['MESH_TRY']}")
            rule edit:
                output: touch("edit.done")
                shell: "echo $(cat edited.txt)b >edited.txt; name=history; echo new >$name.csv"
        """,
    })
    said = workflow.run()
    assert sorted(workflow.read("progress.log").split()) == ["1", "2", "3", "old"]
    assert [workflow.read(name) for name in ("listed.txt", "edited.txt", "history.csv")] == ["2 1", "ab", "new"]
    [kept] = workflow.folder.glob(".meshd-replaced/*/*")
    assert kept.read_text() == "precious" and str(kept.relative_to(workflow.folder)) in said


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_a_conda_file_becomes_the_environment_and_a_change_to_it_reruns_the_rule(workflow):
    environment = "channels: [nodefaults]\ndependencies: []\nvariables: {WORD: %s}\n"
    workflow.variables["MAMBA_OFFLINE"] = "true"
    workflow.write({"word.yaml": environment % "one", "Snakefile": """
        rule copy:
            input: "word.txt"
            output: "copy.txt"
            shell: "cp {input} {output}"
        rule word:
            output: temp("word.txt")
            conda: "word.yaml"
            shell: "echo $WORD >{output}"
    """})
    workflow.run()
    assert workflow.read("copy.txt") == "one"
    workflow.write({"word.yaml": environment % "two"})
    workflow.run()
    assert workflow.read("copy.txt") == "two"
    assert NOTHING_TO_DO in workflow.run()


def test_a_failed_rule_shows_its_log_and_the_remedy_and_keeps_no_output(workflow):
    workflow.write({"Snakefile": """
        rule all:
            input: "bad.txt", "greedy.txt", "named.txt", "second.txt"
        rule bad:
            output: "bad.txt"
            log: "bad.log"
            shell: "touch {output}; echo said $((6 * 7)) >&2; no-such-aligner 2>{log}"
        rule greedy:
            output: "greedy.txt"
            resources: mem_mb=40
            shell: "text=$(head -c 300000000 /dev/zero | tr -c x x); sleep 30; touch {output}"
        rule named:
            output: "named.txt"
            conda: "base"
            shell: "touch {output}"
        rule second:
            output: "second.txt"
            retries: 1
            resources: attempt=lambda wildcards, attempt: attempt
            shell: "echo {resources.attempt} >{output}; test {resources.attempt} = 2"
    """})
    said = workflow.run("--keep-going", passes=False)
    for text in ("said 42", "no-such-aligner: command not found", "status 127", "Install the program", "Raise the"):
        assert text in said
    assert "--meshd-ignore-conda" in said
    assert workflow.has("bad.log") and not workflow.has("bad.txt") and workflow.read("second.txt") == "2"


def test_a_job_that_no_node_can_take_says_so_and_ctrl_c_cancels_all(workflow):
    workflow.write({"Snakefile": """
        rule all:
            input: "slow.txt", "card.txt"
        rule sleeper:
            output: "slow.txt"
            shell: "touch {output}; sleep ${{NAP:-1000}}"
        rule on_gpus:
            output: "card.txt"
            resources: gpu=63
            shell: "touch {output}"
    """})
    workflow.forget_jobs()
    with workflow.start() as process:
        try:
            assert any("on_gpus: waiting" in line and "--gpus 63" in line for line in process.stdout)
            wait_until(lambda: workflow.states().get("sleeper") == "running")
        finally:
            os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode != 0 and not workflow.has("slow.txt")
    assert workflow.states().items() >= {("sleeper", "cancelled"), ("on_gpus", "cancelled")}
    workflow.variables["NAP"] = "0"
    workflow.run("slow.txt", "--envvars", "NAP")
    assert workflow.has("slow.txt")


def test_a_rule_that_cannot_be_sent_runs_here_unless_it_would_lack_its_environment(workflow):
    workflow.write({"Snakefile": """
        rule here:
            output: "here.txt"
            run: Path(rules.here.output[0]).write_text(os.environ.get("MESH_JOB", "here"))
        rule notebook:
            output: "plot.png"
            conda: "plot.yaml"
            notebook: "plot.py.ipynb"
    """})
    notebook = {"cells": [], "metadata": {"language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 5}
    workflow.write({"plot.yaml": "", "plot.py.ipynb": json.dumps(notebook)})
    said = workflow.run("--keep-going", "here.txt", "plot.png", passes=False)
    assert "Rule here runs on this machine, because its `run:` block cannot be sent (it uses `rules`" in said
    assert workflow.read("here.txt") == "here"
    assert "Rule notebook cannot run on the mesh" in said


def test_with_no_mesh_a_dry_run_works_and_a_real_one_says_why_not(workflow, tmp_path):
    workflow.variables |= {"MESH_DIR": str(tmp_path / "no-node"), "MESH_URL": ""}
    workflow.write({"Snakefile": 'rule one:\n    output: "one"\n    shell: "touch {output}"\n'})
    assert "rule one" in workflow.run("--dry-run")
    assert "no-node" in workflow.run(passes=False)
