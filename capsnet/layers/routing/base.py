"""The base class of routing algorithms."""

from typing import Any

import keras
from keras import ops

from capsnet.backend.kernels import Tensor, is_tensorflow_cpu, uses_accelerator
from capsnet.layers.common import Shape, deserialize_if_config, read_weight
from capsnet.layers.quantizers import Quantizer
from capsnet.layers.routing.votes import MaterializedVotes, Votes, compute_votes


class Routing(keras.layers.Layer):
    """Computes parent capsules from their children's votes. A subclass implements `route`.

    Pass an instance as the `routing` of a capsule layer, which builds and calls it.

    Args:
        iterations: The number of routing iterations.
        use_bias: Whether to add a learned bias to each parent before its nonlinearity.
        coupling_quantizer: Quantizes the coupling coefficients, if given.
        **kwargs: The arguments of `keras.Layer`.

    Example:
        >>> from capsnet.layers import ClassCapsules, squash
        >>> class MeanRouting(Routing):
        ...     def route(self, votes):
        ...         return squash(votes.total() / votes.children), [votes.uniform_couplings()]
        >>> tuple(ClassCapsules(3, 4, MeanRouting())(ops.ones((2, 6, 8))).shape)
        (2, 3, 4)
    """

    #: If false, it makes one pass whatever `iterations` is.
    iterative = True
    #: The subclass's own constructor arguments, which are also its attributes and settings.
    options: tuple[str, ...] = ()
    #: What `--primary_norm auto` applies to the primary capsules: squash or layer_norm.
    child_normalization = "squash"
    #: Whether the parents' lengths sum to 1, so that only one of them can exceed 0.5.
    has_exclusive_parents = False

    def __init__(
        self,
        iterations: int = 3,
        use_bias: bool = False,
        coupling_quantizer: Quantizer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if iterations < 1:
            raise ValueError(f"iterations must be at least 1, not {iterations}.")
        self.iterations = iterations if self.iterative else 1
        self.use_bias = use_bias
        self.coupling_quantizer = deserialize_if_config(coupling_quantizer)

    def build(self, poses_shape: Shape, kernel_shape: Shape) -> None:
        parents, self.child_dim, children, dim = kernel_shape
        if self.use_bias:
            initializer = keras.initializers.Constant(0.1)
            self.bias = self.add_weight((parents, 1, dim), initializer, name="bias")
        self.add_weights(parents, children, dim)

    def add_weights(self, parents: int, children: int, dim: int) -> None:
        """Create the algorithm's own weights. `route` reads them through `read_weight`."""

    def add_bias(self, totals_JBE: Tensor) -> Tensor:
        """Return `totals_JBE` plus the routing bias, if there is one."""
        return totals_JBE + read_weight(self.bias, totals_JBE) if self.use_bias else totals_JBE

    def couple(self, logits_JBI: Tensor, leaky: bool = False) -> Tensor:
        """Return the coupling coefficients [J, B, I]: a float32 softmax over parents.

        Args:
            logits_JBI: The routing logits.
            leaky: Whether the softmax includes one more logit, fixed at zero.
        """
        # Written out, because the native softmax would transpose twice.
        logits = ops.cast(logits_JBI, "float32")
        maximum = ops.stop_gradient(ops.max(logits, 0, keepdims=True))
        maximum = ops.relu(maximum) if leaky else maximum
        weights = ops.exp(logits - maximum)
        total = ops.sum(weights, 0, keepdims=True)
        total = total + ops.exp(-maximum) if leaky else total
        return ops.cast(self.quantize_couplings(weights * (1 / total), (0, 2)), logits_JBI.dtype)

    def quantize_couplings(self, couplings: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Apply `coupling_quantizer`, if there is one. `axes` are all but the batch axis."""
        quantizer = self.coupling_quantizer
        return quantizer.quantize_activations(couplings, axes) if quantizer else couplings

    def estimate_workspace_size(self, vote_count: int, child_dim: int, dim: int) -> int:
        """Return the number of values that a training step holds for `vote_count` votes."""
        return vote_count * (2 * self.iterations - 1) * (child_dim + 2)

    def call(
        self,
        poses: Tensor,
        kernel: Tensor = None,
        vote_dtype: str | None = None,
        votes: Tensor = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Route `poses` [B, D, I], given their `kernel` [J, D, I, E] or `votes` [J, B, E, I]."""
        if votes is not None:
            return self.route(MaterializedVotes(poses, votes))
        if is_tensorflow_cpu():
            return self.route(Votes(poses, kernel))
        dtype = (vote_dtype or self.compute_dtype) if uses_accelerator() else "float32"
        return self.route(MaterializedVotes(poses, compute_votes(poses, kernel, dtype)))

    def route(self, votes: Votes) -> tuple[Tensor, list[Tensor]]:
        """Return the parents [J, B, E], and the couplings [J, B, I] of each iteration."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "iterations": self.iterations,
            "use_bias": self.use_bias,
            **{name: getattr(self, name) for name in self.options},
            "coupling_quantizer": keras.saving.serialize_keras_object(self.coupling_quantizer),
        }
