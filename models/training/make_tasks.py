"""Builds a dataset for `egosense eval fit`, from the tasks of tasks.txt, outlined photos and videos made of them."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from walks import Boxes, Walk

# An object that covers less than this fraction of the photo is not asked for.
MIN_AREA = 0.002
MAX_PURPOSES = 3


def read_boxes(outlines: Path, classes: dict[str, str]) -> Boxes:
    boxes: Boxes = {}
    for line in outlines.read_text().splitlines() if outlines.exists() else []:
        key, *numbers = line.split()
        xs, ys = [float(x) for x in numbers[::2]], [float(y) for y in numbers[1::2]]
        boxes.setdefault(classes[key], []).append([min(xs), min(ys), max(xs), max(ys)])
    return boxes


def make_row(boxes: Boxes, needs: str, task: str) -> dict[str, Any] | None:
    """The task's row for a photo, or None where the outlines leave its answer in doubt."""
    groups = [group.split("|") for group in needs.split("+")]
    targets = [[box for name in group for box in boxes.get(name, [])] for group in groups]
    row = {"query": task.removeprefix("="), "kind": "none", "targets": []}
    if not any(targets):
        return row
    if not all(any((x1 - x0) * (y1 - y0) >= MIN_AREA for x0, y0, x1, y1 in target) for target in targets):
        return None
    kind = "multi" if len(groups) > 1 else "explicit" if task.startswith("=") else "implicit"
    return row | {"kind": kind, "targets": [{"labels": g, "boxes": t} for g, t in zip(groups, targets, strict=True)]}


def read_tasks() -> list[tuple[str, str]]:
    lines = Path(__file__).with_name("tasks.txt").read_text().splitlines()
    entries = [line.split(": ", 1) for line in lines if line and not line.startswith("#")]
    return [(needs, task) for needs, texts in entries for task in texts.split("; ")]


def make_rows(boxes: Boxes, classes: list[str], rng: random.Random) -> list[dict[str, Any]]:
    """Makes rows for tasks that the outlined objects serve, for each object by name, and for tasks with no answer."""
    # People are in a third of the photos, and would crowd out the rest.
    usable = [pair for pair in read_tasks() if pair[0] != "person" or rng.random() < 0.1]
    purposes = [pair for pair in usable if not pair[1].startswith("=") and "+" not in pair[0]]
    rows = [row for needs, task in rng.sample(purposes, len(purposes)) if (row := make_row(boxes, needs, task))]
    served = [row for row in rows if row["targets"]][:MAX_PURPOSES]
    unserved = [row for row in rows if not row["targets"]][: (len(served) + 1) // 2]
    present = [name for name in boxes if name != "person" or rng.random() < 0.2]
    absent = rng.sample([name for name in classes if name not in boxes], (len(present) + 1) // 3)
    named = [make_row(boxes, name, f"=Find the {name}") for name in present + absent]
    return served + unserved + [row for row in named if row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/, outlines/ and classes.json")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--videos", type=int, default=8, help="how many walks to render")
    parser.add_argument("--stills", type=int, default=56, help="how many photos to use as they are")
    args = parser.parse_args()
    classes = json.loads((args.photos / "classes.json").read_text())
    photos = {
        photo: read_boxes(args.photos / "outlines" / f"{photo.stem}.txt", classes)
        for photo in sorted((args.photos / "images").resolve().glob("*.jpg"))
    }
    rng = random.Random(0)
    names = list(classes.values())
    # The photos with the most classes of object are the most like rooms.
    busiest = sorted(photos, key=lambda photo: -len(photos[photo]))
    stills = busiest[: args.stills]
    rows = [{"image": str(photo), **row} for photo in stills for row in make_rows(photos[photo], names, rng)]

    args.out.mkdir(parents=True, exist_ok=True)
    busiest = busiest[: args.videos * Walk.PHOTOS]
    rng.shuffle(busiest)
    for index in range(len(busiest) // Walk.PHOTOS):
        walk = Walk({photo: photos[photo] for photo in busiest[index * Walk.PHOTOS :][: Walk.PHOTOS]}, rng)
        walk.write_video(args.out / f"{index}.mp4")
        for row in make_rows(walk.boxes_in_photos, names, rng):
            targets = [{"labels": one["labels"], "frames": walk.frames(one["labels"])} for one in row["targets"]]
            rows.append(row | {"video": f"{index}.mp4", "kind": f"{row['kind']}, video", "targets": targets})
    (args.out / "queries.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
