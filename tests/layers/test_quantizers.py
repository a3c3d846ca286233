import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import capsnet
from capsnet.layers import Quantizer
from tests.support import reference
from tests.support.gradients import compute_gradients


@given(
    values=st.lists(st.floats(-2, 2, width=32, allow_subnormal=False), min_size=1, max_size=30),
    bits=st.integers(1, 18),
)
def test_quantize_is_exactly_the_clip_round_and_sign_rule(values, bits):
    x = np.array(values, "float32")
    assert_array_equal(capsnet.quantize(x, bits), reference.quantize(x, bits))


def test_quantize_gives_known_values():
    assert_array_equal(
        capsnet.quantize([-3.0, 0.003, 0.004, 1.0]), [-127 / 128, 0, 1 / 128, 127 / 128]
    )
    assert_array_equal(capsnet.quantize([-0.3, 0.2, 0.9], bits=2), [-0.5, 0, 0.5])
    assert_array_equal(capsnet.quantize([-0.001, 0.0, 2.0], bits=1), [-1, 1, 1])
    assert_array_equal(capsnet.quantize([-3.0, 0.125], bits=16), [-1, 0.125])
    with pytest.raises(ValueError, match="at least 1"):
        capsnet.quantize([0.5], bits=0)


@pytest.mark.parametrize("bits", [1, 2, 8, 16])
@pytest.mark.both_backends
def test_the_gradient_passes_straight_through(bits):
    w = np.array([[-3.0, 0.0], [0.2, 5.0]])
    for function in (lambda w: capsnet.quantize(w, bits), lambda w: Quantizer(bits)(w, (0,))):
        _, (gradient,) = compute_gradients(lambda w, function=function: 3 * function(w), w)
        assert_array_equal(gradient, np.full((2, 2), 3))


@given(bits=st.integers(1, 8), scale=st.sampled_from([1e-6, 0.01, 50.0]))
def test_the_quantization_error_is_bounded_at_any_weight_scale(bits, scale):
    channels = np.array([1, 0.01, 7], "float32")
    w = np.random.default_rng(bits).normal(0, scale, (2000, 3)).astype("float32") * channels
    q = np.asarray(Quantizer(bits)(w, (0,)))
    for original, quantized in zip(w.T, q.T, strict=True):
        assert 2 <= len(np.unique(quantized)) <= 2**bits
        error = np.linalg.norm(quantized - original) / np.linalg.norm(original)
        assert error < {1: 0.62, 2: 0.46, 3: 0.24, 4: 0.13}.get(bits, 2.6 / 2**bits)


def test_at_one_bit_no_weight_is_zero():
    assert np.all(Quantizer(1)(np.array([[0.0, 0.0], [0.0, 0.3]], "float32"), (0,)))


@given(bits=st.integers(1, 8))
def test_unsigned_activations_use_all_their_levels_per_example(bits):
    x = np.random.default_rng(0).random((2, 20_000)).astype("float32") ** 12 * [[1], [100]]
    x = keras.ops.convert_to_tensor(x, "float32")
    quantized = np.asarray(Quantizer(bits, signed=False).quantize_activations(x, (1,)))
    assert all(2 ** (bits - 1) < len(np.unique(row)) <= 2**bits for row in quantized)
    assert_array_equal(
        Quantizer(bits, signed=False).quantize_activations(x[:1], (1,)), quantized[:1]
    )


def test_a_clipped_activation_gets_no_gradient():
    x = np.array([[*[0.1, -0.1] * 50, 1.0, -1.0]])
    _, (gradient,) = compute_gradients(lambda x: Quantizer(2).quantize_activations(x, (1,)), x)
    assert_array_equal(gradient, [[1] * 100 + [0, 0]])
