import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from capsnet import UserError, data
from tests.support.reading import get_ids, get_model_input, read_path
from tests.support.writers import write_bytes

pydicom = pytest.importorskip("pydicom")

STORED = np.arange(64, dtype=np.uint16).reshape(8, 8) * 64


def write_dicom(path, pixels=STORED, photometric="MONOCHROME2", **tags):
    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dicom.set_pixel_data(pixels, photometric, 12)
    dicom.update(tags)
    dicom.save_as(write_bytes(path, b""), enforce_file_format=True)
    return path


def test_ct_keeps_hounsfield_units_and_its_window_is_the_value_range():
    tags = {"Modality": "CT", "RescaleSlope": 0.5, "RescaleIntercept": -1024}
    path = write_dicom("a.dcm", **tags, WindowCenter=40, WindowWidth=400)
    dataset = read_path(path)
    assert_array_equal(dataset.splits["train"].arrays()[0].squeeze(), STORED / 2 - 1024)
    assert dataset.info.value_range == (-160, 239)
    assert read_path(path, value_range="-1000,400").info.value_range == (-1000, 400)


@pytest.mark.parametrize("modality", ["CT", "CR"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_the_model_sees_the_window_as_a_viewer_shows_it(modality, photometric):
    tags = {"Modality": modality, "WindowCenter": [1500, 9], "WindowWidth": [2000, 9]}
    expected = ((STORED - 1499.5) / 1999 + 0.5).clip(0, 1)
    actual = get_model_input(read_path(write_dicom("a.dcm", STORED, photometric, **tags)))
    assert_allclose(
        actual.squeeze(), 1 - expected if photometric[-1] == "1" else expected, atol=1e-5
    )


def test_the_slices_of_a_patient_share_a_split():
    for index in range(24):
        write_dicom(
            f"set/{'ab'[index // 12]}/{index}.dcm", STORED + index, PatientID=f"P{index // 3}"
        )
    patients = [{int(Path(i).stem) // 3 for i in ids} for ids in get_ids(data.load("set")).values()]
    assert list(map(len, patients)) == [4, 2, 2]


def test_several_frames_are_refused():
    with pytest.raises(UserError, match="2 frames"):
        read_path(write_dicom("a.dcm", np.stack([STORED, STORED])))


def test_a_truncated_file_is_named():
    os.truncate(write_dicom("a.dcm"), os.path.getsize("a.dcm") - 40)
    with pytest.raises(UserError, match=r"a\.dcm"):
        read_path("a.dcm")
