"""What the tests share. It travels to the nodes as a user's module does."""

import subprocess
import sys
import textwrap
import time

PATIENCE_SECONDS = 90
SLOTS = 2


def wait_until(is_so):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Gate:
    """Holds calls until it is opened, and knows which have begun."""

    def __init__(self, folder):
        self.folder = folder

    def hold(self, name):
        (self.folder / f"{name}.began").touch()
        wait_until((self.folder / "open").exists)
        return name

    def begun(self):
        return {path.stem for path in self.folder.glob("*.began")}

    def fill(self, pool):
        """Takes every slot."""
        futures = [pool.submit(self.hold, f"filler {number}") for number in range(SLOTS)]
        wait_until(lambda: len(self.begun()) == SLOTS)
        return futures

    def open(self):
        (self.folder / "open").touch()


def start_script(folder, text, *arguments):
    (folder / "script.py").write_text(textwrap.dedent(text))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-u", "script.py", *map(str, arguments)], cwd=folder, **pipes)


def run_script(folder, text):
    with start_script(folder, text) as process:
        try:
            stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    return stdout, stderr
