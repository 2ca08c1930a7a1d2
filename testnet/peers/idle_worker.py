"""A worker that does nothing, as the peer of Dask's task that does nothing."""

import sys

source, frames = sys.stdin.buffer, sys.stdout.buffer
frames.write(b"mesh 1\n")
frames.flush()
while header := source.readline():
    _, key_size, data_size = header.split()
    source.read(int(key_size) + int(data_size))
    frames.write(b"done 0 0\n")
    frames.flush()
