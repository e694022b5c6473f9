"""A small labeled data set of synthetic frames."""

import cv2
import numpy as np

from endoserve.frames.synthetic import BLOOD_XY, POLYP_XY
from tests.support.samples import encode_image, render_screen

FRAME_SIZE = 320
FINDING_RADIUS_PX = 39
# The set, modality and label of each frame in a group.
FRAME_TYPES = (
    ("polyps", "colonoscopy", "neoplastic"),
    ("polyps", "colonoscopy", "non_neoplastic"),
    ("polyps", "colonoscopy", "none"),
    ("blood", "capsule", "bleeding"),
    ("blood", "capsule", "none"),
)


def write_manifest(directory, group_counts=(("test", 2),)):
    """Write frames, masks and manifest.csv for each (split, group count); return the manifest."""
    lines = ["set,image,mask,modality,label,group,split"]
    for split, group_count in group_counts:
        for index in range(group_count):
            for set_name, modality, label in FRAME_TYPES:
                stem = f"{split}-{index}-{label}" + ("-capsule" if set_name == "blood" else "")
                for suffix, image in zip(("png", "mask.png"), _render_sample(label), strict=True):
                    encoded = encode_image(np.rot90(image, index), "PNG")
                    (directory / f"{stem}.{suffix}").write_bytes(encoded)
                mask_name = "" if label == "none" else f"{stem}.mask.png"
                lines.append(
                    f"{set_name},{stem}.png,{mask_name},{modality},{label},{split}{index},{split}"
                )
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def _render_sample(label):
    """Return a frame and its mask. A non-neoplastic frame differs only by being darker."""
    rgb = render_screen(polyp="neoplastic" in label, blood=label == "bleeding")[:, 285:]
    rgb = cv2.resize(rgb, (FRAME_SIZE, FRAME_SIZE), interpolation=cv2.INTER_AREA)
    if label == "non_neoplastic":
        rgb = rgb - rgb // 8
    center_xy = np.array(BLOOD_XY if label == "bleeding" else POLYP_XY) * FRAME_SIZE
    mask = np.zeros((FRAME_SIZE, FRAME_SIZE), np.uint8)
    return rgb, cv2.circle(mask, center_xy.astype(int), FINDING_RADIUS_PX, 255, cv2.FILLED)
