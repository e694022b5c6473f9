import io

import cv2
import numpy as np
import pytest
from PIL import Image

from endoserve.datasets.manifest import ManifestRow, read_manifest, select_polyp_rows
from endoserve.errors import BadInputError

FOREGROUND = np.zeros((64, 80), np.uint8)
FOREGROUND[20:45, 13:30] = FOREGROUND[0:10, 60:80] = 1


def encode_mask(pixels, format="PNG", palette=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    if palette:
        image.putpalette(palette)
    image.save(file, format, **options)
    return file.getvalue()


def apply_colors(background, foreground, dtype=np.uint8):
    return np.array([background, foreground], dtype)[FOREGROUND]


PURPLE, YELLOW = (68, 1, 84), (253, 231, 37)
MASK_FILES = {
    "0 and 1": encode_mask(FOREGROUND),
    "1-bit": encode_mask(FOREGROUND > 0),
    "JPEG": encode_mask(FOREGROUND * 255, "JPEG", quality=95),
    "BMP": encode_mask(FOREGROUND * 128, "BMP"),
    "instance indices": encode_mask(FOREGROUND * np.uint8([1] * 40 + [7] * 40)),
    **{f"16-bit {top}": encode_mask(FOREGROUND * np.uint16(top)) for top in (1, 255, 65535)},
    "16-bit color": cv2.imencode(".png", apply_colors([0] * 3, [255] * 3, np.uint16))[1].tobytes(),
    "32-bit": encode_mask(FOREGROUND.astype(np.int32), "TIFF"),
    "float": encode_mask(FOREGROUND.astype(np.float32), "TIFF"),
    "red": encode_mask(apply_colors((0, 0, 0), (128, 0, 0))),
    "color map": encode_mask(apply_colors(PURPLE, YELLOW)),
    "palette": encode_mask(FOREGROUND, palette=[*PURPLE, *YELLOW]),
    "reversed palette": encode_mask(1 - FOREGROUND, palette=[255] * 3 + [0] * 3),
    "blank palette": encode_mask(FOREGROUND, palette=[0] * 6),
    "white palette": encode_mask(FOREGROUND, palette=[255, 255, 255, 255, 0, 0]),
    "transparent index": encode_mask(FOREGROUND, palette=[255] * 3 + [0] * 3, transparency=0),
    "alpha only": encode_mask(apply_colors((255, 0, 0, 0), (255, 0, 0, 255))),
    "translucent": encode_mask(apply_colors((0, 0, 0, 0), (0, 255, 0, 60))),
    "black on transparent": encode_mask(apply_colors((0, 0), (0, 255))),
    "opaque alpha": encode_mask(apply_colors((0, 0, 0, 255), (255, 255, 255, 255))),
}


def read_mask_file(directory, content, label="polyp"):
    (directory / "mask").write_bytes(content)
    row = ManifestRow(image="x", mask=directory / "mask", label=label, split="val", source="line 7")
    return row.read_mask(FOREGROUND.shape[::-1])


@pytest.mark.parametrize("name", MASK_FILES)
def test_mask_is_independent_of_depth_palette_and_alpha(tmp_path, name):
    assert np.array_equal(read_mask_file(tmp_path, MASK_FILES[name]), FOREGROUND * 255)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_mask_of_both_classes_keeps_its_levels(tmp_path, scale):
    levels = FOREGROUND * np.uint8([128] * 40 + [255] * 40)
    assert np.array_equal(read_mask_file(tmp_path, encode_mask(levels * scale), "both"), levels)


@pytest.mark.parametrize(
    ("content", "label", "expected_message"),
    [
        (encode_mask(FOREGROUND * 0), "polyp", "is empty"),
        (encode_mask(FOREGROUND * 0), "bleeding", "is empty"),
        (encode_mask(apply_colors(PURPLE, PURPLE)), "polyp", "is empty"),
        (encode_mask(apply_colors((255, 0, 0, 0), (255, 0, 0, 0))), "polyp", "is empty"),
        (encode_mask(np.pad(np.zeros((20, 20), bool), 9, constant_values=1)), "polyp", "inverted"),
        (encode_mask(FOREGROUND), "none", "shows a finding"),
        (encode_mask(FOREGROUND), "both", "must have the gray levels"),
        (encode_mask(FOREGROUND.T), "polyp", r"size \(80, 64\); got \(64, 80\)"),
        (encode_mask(FOREGROUND)[:60], "polyp", "not a readable image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mask_that_contradicts_its_row_is_rejected(tmp_path, content, label, expected_message):
    with pytest.raises(BadInputError, match=f"^line 7: .*{expected_message}"):
        read_mask_file(tmp_path, content, label)


def test_boxes_of_one_image_share_a_row(tmp_path):
    (tmp_path / "m.csv").write_text(
        "image,label,split,xmin,ymin,xmax,ymax\n"
        "a,neoplastic,val,10,10,30,20\nb,none,val\na,non-neoplastic,val,30,10,50,40\n"
    )
    polyp_row, clean_row = read_manifest(tmp_path / "m.csv")
    assert (polyp_row.label, polyp_row.has_pixel_labels, clean_row.polyp) == ("both", False, "none")
    assert polyp_row.read_boxes_xyxy((64, 64)).tolist() == [[10, 10, 30, 20], [30, 10, 50, 40]]
    mask = polyp_row.read_mask((64, 64))
    assert (mask[15, 20], mask[25, 40], mask[10, 10]) == (255, 128, 0)
    assert not polyp_row.drop_locations().read_mask((64, 64)).any()


def test_whole_frame_finding_is_never_selected_as_clean_frame(tmp_path):
    (tmp_path / "m.csv").write_text(
        "image,split,polyp,blood,upper_gi\n"
        "a,train,present,unknown,0\nb,train,none,none,\nc,train,,present,1\nd,train,unknown,none,1\n"
    )
    rows = read_manifest(tmp_path / "m.csv")
    assert [row.label for row in rows] == ["polyp", "none", "bleeding", "unknown"]
    assert [row.upper_gi for row in rows] == [False, None, True, True]
    assert [row.image.name for row in select_polyp_rows(rows)] == ["b"]
