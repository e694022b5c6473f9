import numpy as np
import pytest

from endoserve.datasets.loading import read_datasets
from endoserve.errors import BadInputError
from tests.support.samples import encode_image


def write_manifests(directory, *bodies, header="set,image,label,group,split\n"):
    paths = [directory / f"{index}.csv" for index in range(len(bodies))]
    for path, body in zip(paths, bodies, strict=True):
        path.write_text(header + body)
    return paths


@pytest.mark.parametrize(
    "bodies",
    [
        ["s,a,none,g,train\ns,b,none,g,test"],
        ["polyps,p/a,polyp,P1,train\nclean,c/b,none,p1,test"],
        ["polyps,a,polyp,P1,train", "clean,b,none,P1,test"],
        ["polyps,a,polyp,seq1,train\nclean,b,none,seq1,test"],
        ["s,a,none,,train", "t,x/../a,none,,test"],
    ],
    ids=["one set", "two sets", "two files", "sequence in one directory", "image"],
)
def test_group_or_image_in_two_splits_is_rejected(tmp_path, bodies):
    with pytest.raises(BadInputError, match=r"line \d: .* in train and in test"):
        read_datasets(write_manifests(tmp_path, *bodies), splits=["test"])


def test_separate_sets_may_reuse_sequence_numbers(tmp_path):
    paths = write_manifests(tmp_path, "s,s/a,none,seq1,train\nt,t/a,none,seq1,test")
    assert len({row.group_key for row in read_datasets(paths)}) == 2


def test_every_missing_or_empty_mask_is_reported_by_line(tmp_path):
    (tmp_path / "black.png").write_bytes(encode_image(np.zeros((32, 32), np.uint8), "PNG"))
    body = "a,,polyp,train\nb,black.png,polyp,val\nc,gone.png,bleeding,val\nd,,none,test"
    paths = write_manifests(tmp_path, body, header="image,mask,label,split\n")
    with pytest.raises(BadInputError, match=r"line 2: .*no mask.*line 3: .*empty.*line 4: .*exist"):
        read_datasets(paths)
    assert len(read_datasets(paths, splits=["test"])) == 1
    (row,) = read_datasets(paths, splits=["train"], allow_missing_masks=True)
    assert row.polyp == "present" and not row.has_locations
