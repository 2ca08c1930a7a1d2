"""Prints how many /bin/true HyperQueue runs a second, on two workers of one core."""
import sys
import time

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


def rate(cluster: LocalCluster, count: int) -> float:
    client, began = cluster.client(), time.monotonic()
    job = Job()
    for number in range(count):
        job.program(["/bin/true", str(number)], stdout=None, stderr=None)
    client.wait_for_jobs([client.submit(job)])
    return count / (time.monotonic() - began)


with LocalCluster() as running:
    for _ in range(2):
        running.start_worker(WorkerConfig(cores=1))
    # The workers connect meanwhile.
    rate(running, 100)
    print(rate(running, int(sys.argv[1])))
