"""Says why a job failed, and what to do."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from ._stage import Stage

SHOWN_BYTES = 16 << 10
REMEDIES = {
    "command not found|bash: .*: not found": "Install the program on the nodes, or give the rule a `conda:` file.",
    "ModuleNotFoundError": "Install the package on the nodes, or list it in a file for --meshd-requirements.",
    "No such file or directory": "If a file is missing on the node, list it under `input:` or in --meshd-files.",
    "needs more (memory )?than the": "Raise the rule's mem_mb.",
    "micromamba": "A `conda:` file needs micromamba on this machine. To use the nodes' programs, "
    "add --meshd-ignore-conda.",
}


def _end_of(path: str) -> str:
    with suppress(OSError), open(path, "rb") as log:
        start = log.seek(max(os.path.getsize(path) - SHOWN_BYTES, 0))
        return ("..." if start else "") + log.read().decode(errors="replace").rstrip()
    return ""


def explain(stage: Stage, stderr: str, logs: Sequence[str], shows_logs: bool) -> str:
    texts = {path: text for path in logs if (text := _end_of(path))}
    lines = [_end_of(str(stage.task / "failure")) or "The mesh could not finish it, as said above."]
    if shows_logs:
        lines += [f"Its log, {path}:\n{text}" for path, text in texts.items()]
    said = "\n".join([stderr, *texts.values()])
    return "\n".join(lines + [remedy for sign, remedy in REMEDIES.items() if re.search(sign, said)])
