#!/usr/bin/env python3
"""A worker that counts each record's words: meshctl submit exec texts --worker --file worker.py -- worker.py"""

import os
import sys
from collections.abc import Iterator

# Frames get standard output to themselves, and whatever a library prints goes to the job's log.
frames = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)


def send(verb: str, name: bytes = b"", data: bytes = b"") -> None:
    frames.write(b"%s %d %d\n%s%s" % (verb.encode(), len(name), len(data), name, data))
    frames.flush()


def records() -> Iterator[tuple[bytes, bytes]]:
    frames.write(b"mesh 1\n")
    frames.flush()
    while header := sys.stdin.buffer.readline():
        _, key_size, data_size = header.split()
        yield sys.stdin.buffer.read(int(key_size)), sys.stdin.buffer.read(int(data_size))


def main() -> None:
    # Load the model here. This runs once a slot.
    for key, data in records():
        words = data.split()
        if not words:
            send("fail", data=b"it has no words")
            continue
        send("progress")
        send("file", key + b".words", b"\n".join(words) + b"\n")
        send("out", data=b"%s\t%d\n" % (key, len(words)))
        send("done")


if __name__ == "__main__":
    main()
