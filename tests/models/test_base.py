import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from capsnet import layers
from capsnet.backend.kernels import is_tensorflow_cpu
from capsnet.data.info import NO_LABEL
from tests.models.common import build_model, create_info, perturb_weights
from tests.support import writers
from tests.support.gradients import create_normal

MULTILABEL = create_info((12, 12, 1), 4, labels_per_image=3, is_multilabel=True)


@pytest.mark.slow
def test_an_image_scores_the_same_alone_and_in_a_batch():
    model, images = build_model(filters=32, primary_types=4), writers.create_noise(12, 28, 28, 1)
    assert_allclose(model(images)[:1], model(images[:1]), atol=1e-4)


def test_without_mask_with_y_the_decoder_sees_one_capsule_and_no_label():
    model = build_model(preset="debug", mask_with_y=False)
    activations = {"class_capsules": create_normal(2, 10, 16), "scores": create_normal(2, 10)}
    assert model.decoder.input_shape == (None, 16)
    assert_allclose(*(model.decode_parts(activations, np.full((2, 1), n)) for n in (1, 2)))


def test_multilabel_decoding_uses_the_labels_or_else_the_scores_over_one_half():
    model, capsules = build_model(MULTILABEL, preset="debug"), create_normal(2, 4, 16)
    scores = np.array([[0.9, 0.5, 0.6, 0.1], [0.4, 0.1, 0.2, 0.3]], "float32")
    labels = np.array([[0, 2, NO_LABEL], [NO_LABEL] * 3])
    keep = np.array([[1, 0, 1, 0], [0, 0, 0, 0]], "float32")
    expected = model.decoder((capsules * keep[..., None]).reshape(2, -1))[:, None]
    assert_array_equal(model.mask_predictions(scores), keep)
    for activations, given in (({"scores": scores}, None), ({"scores": 1 - scores}, labels)):
        parts = model.decode_parts(activations | {"class_capsules": capsules}, given)
        assert_allclose(parts, expected, atol=1e-6)


def test_a_multilabel_cnn_gives_sigmoid_scores():
    model = build_model(MULTILABEL, model="cnn", filters=4)
    activations = model.encode(writers.create_noise(2, 12, 12, 1))
    assert_allclose(activations["scores"], keras.ops.sigmoid(activations["logits"]), atol=1e-6)


def test_the_scores_do_not_depend_on_the_units_of_the_data():
    pixels = writers.create_noise(2, 12, 12, 1)
    eight_bit, shifted = (
        build_model(create_info((12, 12, 1), value_range=value_range), preset="debug")
        for value_range in ((0, 255), (-1000, 1550))
    )
    assert_allclose(shifted(pixels.astype("int16") * 10 - 1000), eight_bit(pixels), atol=1e-6)


@pytest.mark.parametrize("bits", [None, 4])
def test_freezing_folds_batch_norms_and_changes_no_score(bits):
    model = build_model(
        create_info((8, 8, 1)), model="compact", filters=32, stack="1,r,1p", bits=bits
    )
    perturb_weights(model)
    pixels = writers.create_noise(10, 8, 8, 1)
    expected = model(pixels)
    model.freeze()
    norms = [each for each in model.encoder.layers if isinstance(each, layers.BatchNormalization)]
    assert [norm.is_folded for norm in norms] == [is_tensorflow_cpu()] * 3 + [False]  # pooled
    assert_allclose(model(pixels), expected, atol=1e-4)
    model.save("model.keras")
    assert_allclose(keras.saving.load_model("model.keras")(pixels), expected, atol=1e-4)
