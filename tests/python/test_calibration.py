"""One lens, in the files that calibration tools write."""

import cv2
import numpy as np
import pytest
import yaml

from support import BINARY, egosense, refusal, run

MATRIX = np.array([[300.0, 0, 170], [0, 310, 155], [0, 0, 1]])
RATIONAL = [0.3, -0.05, 0.002, -0.001, 0.01, 0.45, -0.02, 0.03]
FISHEYE = [-0.01, 0.04, -0.04, 0.007]


def turn(pan, path, *flags):
    motions = egosense("motion", pan, "--calibration", path, *flags, kind="motion")
    return motions[10]["camera"]["angular_velocity"]


def own(folder, model, distortion):
    text = f'version = 1\nmodel = "{model}"\nwidth = 360\nheight = 300\nfx = 300\nfy = 310\ncx = 170\ncy = 155\n'
    (folder / "own.toml").write_text(f"{text}distortion = {distortion}")
    return folder / "own.toml"


def kalibr(model, distortion, **changes):
    camera = {"camera_model": "pinhole", "intrinsics": [300, 310, 170, 155], "resolution": [360, 300]}
    return camera | {"distortion_model": model, "distortion_coeffs": distortion, "rostopic": "/left"} | changes


def test_ros_and_opencv_files_give_the_turn_of_our_own(pan, tmp_path):
    expected = turn(pan, own(tmp_path, "pinhole", RATIONAL))
    assert turn(pan, own(tmp_path, "pinhole", RATIONAL[:5]))[0] != pytest.approx(expected[0], rel=0.01)
    matrix, model = MATRIX.ravel().tolist(), {"distortion_model": "rational_polynomial"}
    ros = model | {"image_width": 360, "image_height": 300, "camera_matrix": {"rows": 3, "cols": 3, "data": matrix}}
    ros["distortion_coefficients"] = {"rows": 1, "cols": 8, "data": RATIONAL}
    (tmp_path / "ost.yaml").write_text(yaml.safe_dump(ros), encoding="utf-8-sig", newline="\r\n")
    echoed = model | {"width": 360, "height": 300, "k": matrix, "d": RATIONAL}
    (tmp_path / "echo.YML").write_text(yaml.safe_dump(echoed) + "---\n")
    for name in ("opencv.yml", "opencv.json"):
        file = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
        entries = {"image_width": 360, "image_height": 300, "cameraMatrix": MATRIX}
        for key, value in (entries | {"distCoeffs": np.array([RATIONAL + [0.0] * 6])}).items():
            file.write(key, value)
        file.release()
    for name in ("ost.yaml", "echo.YML", "opencv.yml", "opencv.json"):
        assert turn(pan, tmp_path / name) == expected, name


def test_a_kalibr_chain_gives_the_camera_of_the_topic_or_says_that_it_takes_the_first(pan, tmp_path):
    chain = tmp_path / "camchain.yaml"
    chain.write_text(
        yaml.safe_dump(
            {"cam0": kalibr("radtan", RATIONAL[:4]), "cam1": kalibr("equidistant", FISHEYE, rostopic="/right")}
        )
    )
    assert turn(pan, chain, "--topic", "/right/compressed") == turn(pan, own(tmp_path, "fisheye", FISHEYE))
    assert turn(pan, chain) == turn(pan, own(tmp_path, "pinhole", RATIONAL[:4]))
    assert "cam0 is used" in run(BINARY, "motion", pan, "--calibration", chain).stderr


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        (kalibr("none", [], camera_model="ds"), 'its camera model is "ds"'),
        (kalibr("fov", [0.9]), 'its distortion model is "fov"'),
        (kalibr("radtan", RATIONAL + [0.1]), "at most 8 distortion numbers"),
        (kalibr("radtan", [], resolution=[]), "add image_width and image_height"),
        (kalibr("radtan", [], intrinsics=[]), "neither a camera_matrix"),
    ],
)
def test_what_cannot_be_used_is_named(camera, cause, pan, tmp_path):
    (tmp_path / "lens.yaml").write_text(yaml.safe_dump({"cam0": camera}))
    assert cause in refusal("motion", pan, "--calibration", tmp_path / "lens.yaml", code=2)
