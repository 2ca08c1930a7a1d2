"""Prints how many tasks a second Dask runs on two one-thread workers: `true COUNT` or `nothing COUNT`."""

import subprocess
import sys
import time

from distributed import Client, LocalCluster


def true(number: int) -> int:
    return subprocess.run(["/bin/true", str(number)], check=True).returncode


def nothing(_number: int) -> int:
    return 0


def main() -> None:
    task, count = {"true": true, "nothing": nothing}[sys.argv[1]], int(sys.argv[2])
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.gather(client.map(task, range(-10, 0)))
        began = time.monotonic()
        results = client.gather(client.map(task, range(count)))
        seconds = time.monotonic() - began
    if results != [0] * count:
        sys.exit("some tasks gave no result")
    print(count / seconds)


if __name__ == "__main__":
    main()
