"""Builds a dataset for `egosense eval grounded`: tours of three outlined photos, with questions about their order."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import cv2

from make_tasks import read_boxes

SIZE = (640, 480)
FPS = 5
SECONDS = 2
# An object is asked about only if it fills this fraction of its photo.
MIN_AREA = 0.03
EVENTS = ["the {}", "I saw the {}", "I walked up to the {}"]


def make_rows(names: list[str], rng: random.Random) -> list[dict[str, Any]]:
    """`names` has one object that is unique to each photo, so the answers depend only on the order in time."""
    rows = []
    for word, side in (("before", 0), ("after", 2)):
        event = rng.choice(EVENTS).format(names[1])
        for photo in (0, 2):
            question = f"Was there a {names[photo]} {word} {event}?"
            span = [side * SECONDS, (side + 1) * SECONDS]
            rows.append({"question": question, "answers": ["Yes" if photo == side else "No"], "spans": [span]})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/, outlines/ and classes.json")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--tours", type=int, default=6)
    parser.add_argument("--held-out", action="store_true", help="use the other half of the photos")
    args = parser.parse_args()
    classes = json.loads((args.photos / "classes.json").read_text())
    rng = random.Random(0)
    rows = []
    photos = sorted((args.photos / "images").glob("*.jpg"))[int(args.held_out) :: 2]
    boxes = {photo: read_boxes(args.photos / "outlines" / f"{photo.stem}.txt", classes) for photo in photos}

    def unique_names(photo: Path, tour: list[Path]) -> list[str]:
        large = [
            name
            for name, found in boxes[photo].items()
            if any((x1 - x0) * (y1 - y0) >= MIN_AREA for x0, y0, x1, y1 in found)
        ]
        return [name for name in large if name != "person" and sum(name in boxes[other] for other in tour) == 1]

    args.out.mkdir(parents=True, exist_ok=True)
    tours = [
        tour for tour in (rng.sample(photos, 3) for _ in range(1000)) if all(unique_names(one, tour) for one in tour)
    ]
    for index, tour in enumerate(tours[: args.tours]):
        video = cv2.VideoWriter(str(args.out / f"{index}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), FPS, SIZE)
        for picture in (cv2.imread(str(photo)) for photo in tour):
            assert picture is not None, "a photo cannot be read"
            for _ in range(FPS * SECONDS):
                video.write(cv2.resize(picture, SIZE))
        video.release()
        names = [rng.choice(unique_names(photo, tour)) for photo in tour]
        rows += [{"video": f"{index}.mp4", **row} for row in make_rows(names, rng)]
    (args.out / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
