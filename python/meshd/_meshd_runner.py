"""The long-lived worker that makes an executor's calls. It travels with each job, and so does cloudpickle."""

import functools
import os
import pickle
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any

SHARED_FILE = "_meshd_functions"
# The index of its function comes before a call's arguments.
CALL = struct.Struct("<I")
# The call's number, whether it raised, and the size of what follows.
ANSWER = struct.Struct("<I?Q")
TRACE_CHARS = 8000


def _answer(call: Callable[[], object]) -> tuple[bool, bytes]:
    """An import that fails is the node's fault and no answer, so it is raised."""
    import cloudpickle

    try:
        return False, cloudpickle.dumps(call())
    except ImportError:
        raise
    except BaseException as error:
        trace = traceback.format_exc()
        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = b""
        return True, pickle.dumps((pickled, trace))


def main() -> None:
    # Frames get the pipes to themselves, and whatever a function prints goes to the job's log.
    requests, frames = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    with open(SHARED_FILE, "rb") as file:
        version, initializer, functions = pickle.load(file)
    if sys.version_info[:2] != version:
        sys.exit("this node has Python %d.%d, and the functions need %d.%d" % (*sys.version_info[:2], *version))
    pickle.loads(initializer)()

    @functools.lru_cache(maxsize=16)
    def function(index: int) -> Any:
        return pickle.loads(functions[index])

    def call(record: bytes) -> object:
        arguments, keywords = pickle.loads(memoryview(record)[CALL.size:])
        return function(*CALL.unpack_from(record))(*arguments, **keywords)

    frames.write(b"mesh 1\n")
    frames.flush()
    while header := requests.readline():
        key, record = (requests.read(int(size)) for size in header.split()[1:])
        try:
            has_raised, answer = _answer(functools.partial(call, record))
        except ImportError as error:
            kind = "ModuleNotFoundError" if isinstance(error, ModuleNotFoundError) else "ImportError"
            cause = f"{traceback.format_exc()[-TRACE_CHARS:]}{kind}: {' '.join(str(error).split())}"
            reason = cause.encode(errors="replace")
            frames.write(b"fail 0 %d\n" % len(reason) + reason)
        else:
            frames.write(b"out 0 %d\n" % (ANSWER.size + len(answer)) + ANSWER.pack(int(key), has_raised, len(answer)))
            frames.write(answer)
            frames.write(b"done 0 0\n")
        frames.flush()


if __name__ == "__main__":
    main()
