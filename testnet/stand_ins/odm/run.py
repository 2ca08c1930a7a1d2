"""Stands in for ODM 3.6. It reads and writes the same paths, and its "maps" are JSON that says how they were made.

A photo named bad* fails the run, and one named huge* ends it as a lack of memory would. With one named dark* it ends
well but makes no orthophoto, and with one named flat* no dtm.tif. One named lost* is not placed.
With --primary-band PATH, the run writes its process id to PATH.started and waits until PATH exists.
"""

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path

SWITCHES = "cog dem-euclidean-map dsm dtm gltf optimize-disk-space orthophoto-cutline pc-ept skip-3dmodel skip-report"
ORTHOPHOTO = "odm_orthophoto/odm_orthophoto"
MODEL = "opensfm/reconstruction.json"
MAX_WAIT_TENTHS = 3000

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("name")
parser.add_argument("--project-path", type=Path, required=True)
parser.add_argument("--max-concurrency", type=int)
parser.add_argument("--split", type=int, default=999999)
parser.add_argument("--orthophoto-resolution", type=float)
parser.add_argument("--pc-quality", choices=["ultra", "high", "medium", "low", "lowest"])
parser.add_argument("--primary-band")
for switch in SWITCHES.split():
    parser.add_argument(f"--{switch}", action="store_true")
options = parser.parse_args()
os.chdir(options.project_path / options.name)
images = sorted(os.listdir("images"))


def write(path: str, value: object) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))


def read(path: str | Path) -> object:
    return json.loads(Path(path).read_text())


def has_photo(start: str) -> bool:
    return any(name.startswith(start) for name in images)


def write_models(made: object) -> None:
    write("odm_georeferencing/odm_georeferenced_model.laz", made)
    for name, is_made in [("dsm", options.dsm), ("dtm", options.dtm and not has_photo("flat"))]:
        if is_made:
            write(f"odm_dem/{name}.tif", made)
    shots = [{"properties": {"filename": name}} for name in images if not name.startswith("lost")]
    write("odm_report/shots.geojson", {"features": shots})


def wait_for(path: str) -> None:
    write(f"{path}.started", os.getpid())
    for _ in range(MAX_WAIT_TENTHS):
        if os.path.exists(path):
            return
        time.sleep(0.1)


def reconstruct() -> None:
    if has_photo("bad"):
        print("[ERROR]   The program could not process this dataset\n[INFO]    Ending")
        sys.exit(1)
    if has_photo("huge"):
        sys.exit(137)
    coords = Path("odm_georeferencing/coords.txt")
    write(MODEL, {"images": images, "origin": coords.read_text() if coords.exists() else None})
    for name in ["camera_models.json", "image_list.txt", "tracks.csv"]:
        write(f"opensfm/{name}", images)


def build() -> None:
    made = {"model": read(MODEL), "arguments": sys.argv[1:-3], "notes": sorted(map(str, Path().glob("*.txt")))}
    if os.path.exists("geo.txt"):
        made["geo"] = Path("geo.txt").read_text()
    if options.optimize_disk_space:
        shutil.rmtree("opensfm/features", ignore_errors=True)
    is_submodel = options.name.startswith("submodel_") or os.path.exists("opensfm/features/empty")
    endings = ["", "_cut", "_feathered"] if options.orthophoto_cutline and is_submodel else [""]
    for ending in [] if has_photo("dark") else endings:
        write(f"{ORTHOPHOTO}{ending}.tif", made)
    write_models(made)
    if not options.skip_3dmodel:
        # Large enough for a download in ranges.
        write("odm_texturing/odm_textured_model_geo.obj", list(range(1_600_000)))
    Path("odm_report/link").symlink_to(Path("images", images[0]).absolute())


print(f"\033[39m[INFO]    Found {len(images)} usable images\033[0m", flush=True)
print("[INFO]    Running opensfm stage", flush=True)
if options.primary_band:
    wait_for(options.primary_band)
write("images.json", [{"filename": name} for name in images])
if len(images) > options.split and os.path.exists("opensfm/split_done.txt"):
    parts = [read(path) for path in sorted(Path("submodels").glob(f"*/{ORTHOPHOTO}_cut.tif"))]
    if parts:
        write(f"{ORTHOPHOTO}.tif", parts)
    write_models(parts)
    sys.exit()
if os.path.exists(MODEL):
    assert all(os.path.isdir(f"opensfm/{name}") for name in ["exif", "features", "matches"])
    assert not os.path.exists("opensfm/image_list.txt")
else:
    reconstruct()
if not os.path.exists("opensfm/split_merge_stop_at_reconstruction.txt"):
    build()
