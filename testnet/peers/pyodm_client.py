"""Starts a task through one node with the real pyodm, and fetches it through another.

Usage: pyodm_client.py UPLOAD_URL DOWNLOAD_URL PHOTOS OUT
"""

import json
import sys
from pathlib import Path

from pyodm import Node

first, second = (Node.from_url(url) for url in sys.argv[1:3])
photos = sorted(str(path) for path in Path(sys.argv[3]).iterdir())
started = first.create_task(photos, {"dsm": True, "orthophoto-resolution": 8}, name="Brighton")
task = second.get_task(started.uuid)
log: list[str] = []
task.wait_for_completion(lambda info: log.extend(task.output(len(log))), interval=1)
# Small pieces, so that it asks for ranges.
task.download_assets(sys.argv[4], parallel_chunks_size=1)
said = {
    "engine": second.info().engine,
    "images": task.info().images_count,
    "log_only_grew": log == started.output(),
    "offers_split": "split" in [option.name for option in second.options()],
    "removed": task.remove(),
}
print(json.dumps(said))
