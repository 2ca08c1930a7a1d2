"""Prints how many calls a second the executor makes of a function that does nothing, given their count."""

import sys
import time

import meshd


def nothing(_number: int) -> int:
    return 0


def main() -> None:
    count = int(sys.argv[1])
    with meshd.Executor() as pool:
        list(pool.map(nothing, range(-10, 0)))
        began = time.monotonic()
        results = list(pool.map(nothing, range(count)))
        seconds = time.monotonic() - began
    if results != [0] * count:
        sys.exit("some calls gave no result")
    print(count / seconds)


if __name__ == "__main__":
    main()
