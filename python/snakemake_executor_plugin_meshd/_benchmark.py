"""Writes a `benchmark:` file from what `measure` in `_node.sh` has recorded."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from snakemake.benchmark import BenchmarkRecord, write_benchmark_records


def _record(job: Any, measurements: Path) -> Any:
    rows = defaultdict(list)
    for key, *numbers in map(str.split, measurements.read_text().splitlines()):
        # Bash writes times with the locale's decimal mark.
        rows[key].append([float(number.replace(",", ".")) for number in numbers])
    wall, user, system = rows["time"][0]
    record = BenchmarkRecord(running_time=max(wall, 0.001), cpu_time=user + system, cpu_usage=100 * (user + system))
    peaks = [max(column) / 1024 or None for column in zip(*rows["memory"])] or [None] * 4
    record.max_rss, record.max_vms, record.max_uss, record.max_pss = peaks
    moved = [rows["read_bytes:"], rows["write_bytes:"]]
    record.io_in, record.io_out = (row[0][0] / 2**20 if row else None for row in moved)
    record.data_collected = True
    record.rule_name = job.rule.name
    for name in ("jobid", "wildcards", "params", "resources", "threads", "input"):
        setattr(record, name, getattr(job, name))
    return record


def write(job: Any, measurements: Iterable[Path]) -> None:
    os.makedirs(os.path.dirname(job.benchmark) or ".", exist_ok=True)
    records = [_record(job, path) for path in measurements]
    write_benchmark_records(records, str(job.benchmark), job.dag.workflow.output_settings.benchmark_extended)
