import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import capsnet
from capsnet import Config, models
from capsnet.data.info import DatasetInfo
from capsnet.inference.packed import (
    pack_codes,
    pack_weights,
    read_packed_metadata,
    restore_packed,
    unpack_codes,
    write_packed,
)
from tests.conftest import ROOT
from tests.exporters.helpers import create_source
from tests.support import writers

STORED = ROOT / "tests/stored/format-1"


@given(bits=st.integers(1, 15), count=st.integers(1, 70))
def test_codes_take_their_true_bit_width(bits, count):
    codes = np.random.default_rng(count).integers(0, 2**bits, count)
    packed = pack_codes(codes, bits)
    assert packed.nbytes == -(-bits * count // 8)
    assert_array_equal(unpack_codes(packed, bits, count), codes)


@pytest.mark.slow
def test_the_papers_classifier_is_31_times_smaller_at_one_bit():
    model = models.build_model(Config(bits=1), DatasetInfo((28, 28, 1), tuple("0123456789")))
    assert 4 * 6_804_224 / sum(array.nbytes for array in pack_weights(model).values()) > 31


@pytest.mark.parametrize("bits", [None, 1, 3, 15, 16])
def test_a_packed_file_restores_the_quantized_kernels(bits):
    source, restored = create_source(bits=bits), create_source(bits=bits).model
    restored.set_weights([np.zeros_like(weight) for weight in restored.get_weights()])
    write_packed(Path("model.capsnet"), source.model, source.metadata)
    restore_packed(Path("model.capsnet"), restored)
    for actual, expected in zip(
        restored.get_kernel_layers(), source.model.get_kernel_layers(), strict=True
    ):
        assert_allclose(actual.get_effective_kernel(), expected.get_effective_kernel(), atol=1e-6)


@pytest.mark.slow
def test_a_packed_file_names_no_local_path(tmp_path):
    private = tmp_path / "private"
    source = create_source(
        dataset=private / "scans",
        init_from=private / "parent",
        logdir=private,
        backbone="private/weights",
        backbone_architecture="resnet18",
        backbone_stages=1,
        backbone_size=24,
    )
    metadata = dataclasses.replace(source.metadata, split_record={"parent": str(private)})
    write_packed(Path("model.capsnet"), source.model, metadata)
    assert os.fsencode("private") not in Path("model.capsnet").read_bytes()
    assert read_packed_metadata(Path("model.capsnet")).config.dataset == "scans"
    assert capsnet.load("model.capsnet").model.get_backbone_weights()


@pytest.mark.both_backends
@pytest.mark.slow
def test_a_packed_file_of_release_0_1_predicts_from_the_command_line(cli):
    with np.load(STORED / "expected.npz") as expected:
        image, scores = expected["images"][0], expected["compact"][0]
    path = writers.write_image("a.png", image)
    result = cli("predict", path, "--run", STORED / "compact.capsnet", "--json").json
    assert_allclose(result["scores"], scores, atol=1e-4)


def test_a_packed_file_has_no_decoder():
    with pytest.raises(capsnet.UserError, match="no decoder"):
        capsnet.load(STORED / "compact.capsnet").reconstruct(np.zeros((28, 28)))


def test_a_truncated_file_and_a_checkpoint_are_refused():
    writers.write_bytes("cut.capsnet", (STORED / "compact.capsnet").read_bytes()[:999])
    for path in ("cut.capsnet", STORED / "compact/checkpoints/best.npz"):
        with pytest.raises(capsnet.UserError, match="is corrupt, or was not written by"):
            capsnet.load(path)
