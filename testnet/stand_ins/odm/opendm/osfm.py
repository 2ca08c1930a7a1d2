"""Stands in for the aligner. It wants the files that OpenSfM's reads."""

import itertools
import json
from pathlib import Path


class OSFMContext:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def align_reconstructions(self, rerun: bool) -> None:
        config = dict(line.split(": ") for line in (self.path / "config.yaml").read_text().splitlines())
        folders = (self.path / (config["submodel_relpath_template"] % number) for number in itertools.count())
        for folder in itertools.takewhile(Path.is_dir, folders):
            assert (folder / "image_list.txt").read_text()
            model = json.loads((folder / "reconstruction.json").read_text())
            (folder / "reconstruction.aligned.json").write_text(json.dumps({**model, "aligned": True}))
