"""Runs on a node: calls the `run:` block in the file that is its first argument. The others are folders of modules."""

import logging
import os
import pickle
import sys


def main() -> None:
    from snakemake.logging import logger
    from snakemake.shell import shell

    handler = logging.StreamHandler()
    # `shell` reports each command as an event with no text.
    handler.addFilter(lambda record: record.msg is not None)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    sys.path[1:1] = [os.path.abspath(folder) for folder in sys.argv[2:]]
    with open(sys.argv[1], "rb") as call:
        function, arguments, variables, shell._process_prefix, shell._process_suffix = pickle.load(call)
    function.__globals__.update(variables)
    # `multiprocessing` looks the Snakefile's functions up here.
    globals().update({name: value for name, value in variables.items() if callable(value)})
    function(**arguments)


if __name__ == "__main__":
    main()
