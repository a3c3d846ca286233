"""Votes: every child's prediction for every parent, and the sums that routing takes over them.

vote[j, b, i] = pose[b, i] @ kernel[j, i] would be the largest tensor in the model. Most routing
algorithms only need sums over it, which a CPU computes faster from poses and kernel directly.

Axes, here and in all routing: B batch; I children; J parents; D a child's dimensions;
E a parent's dimensions.
"""

from typing import Literal

from keras import ops

from capsnet.backend.kernels import Tensor, attach_gradient, fuse_with_xla, is_symbolic

#: How a GPU computes the votes: as element-wise products that XLA fuses, or as a batched matmul.
ACCELERATOR_VOTE_METHOD: Literal["multiply", "einsum"] = "multiply"
_MAX_UNROLLED_DIM = 16


# Three products among [J, B, D, I], [B, D, I] and [J, B, I]. Each is the gradient of the other
# two. The sums are unrolled because XLA reduces a middle axis slowly on a CPU.
@fuse_with_xla
def _multiply_outer(x_JBI: Tensor, x_BDI: Tensor) -> Tensor:
    return x_JBI[:, :, None] * x_BDI


@fuse_with_xla
def _sum_over_dimensions(x_JBDI: Tensor, x_BDI: Tensor) -> Tensor:
    return sum(x_JBDI[:, :, d] * x_BDI[:, d] for d in range(x_JBDI.shape[2]))


@fuse_with_xla
def _sum_over_parents(x_JBDI: Tensor, x_JBI: Tensor) -> Tensor:
    return sum(x_JBDI[j] * x_JBI[j, :, None] for j in range(x_JBDI.shape[0]))


_scale_poses = attach_gradient(
    _multiply_outer,
    lambda upstream, coupling, poses: (
        _sum_over_dimensions(upstream, poses),
        _sum_over_parents(upstream, coupling),
    ),
)
_dot_poses = attach_gradient(
    _sum_over_dimensions,
    lambda upstream, projected, poses: (
        _multiply_outer(upstream, poses),
        _sum_over_parents(projected, upstream),
    ),
)
# The automatic gradient of the kernel would be the transpose of a slower product.
_project_parents = attach_gradient(
    lambda parents, kernel: ops.matmul(parents, ops.transpose(kernel, (0, 2, 1))),
    lambda upstream, parents, kernel: (upstream @ kernel, ops.swapaxes(upstream, 1, 2) @ parents),
)


@fuse_with_xla
def _multiply_unrolled(kernel_IFD: Tensor, poses_IDN: Tensor) -> Tensor:
    if is_symbolic(poses_IDN):  # an export has no XLA to fuse unrolled terms
        return ops.matmul(kernel_IFD, poses_IDN)
    dims = range(poses_IDN.shape[1])
    return sum(poses_IDN[:, None, d] * kernel_IFD[:, :, d, None] for d in dims)


#: [I, F, D] @ [I, D, N]. For so small a D, the native matmul is ten times slower.
multiply_small_matrices = attach_gradient(
    _multiply_unrolled,
    lambda upstream, kernel, poses: (
        upstream @ ops.swapaxes(poses, 1, 2),
        ops.swapaxes(kernel, 1, 2) @ upstream,
    ),
)


def compute_votes(poses_BDI: Tensor, kernel_JDIE: Tensor, dtype: str) -> Tensor:
    """Return the votes [J, B, E, I] in `dtype`, for `MaterializedVotes`."""
    poses_BDI, kernel_JDIE = ops.cast(poses_BDI, dtype), ops.cast(kernel_JDIE, dtype)
    child_dim = poses_BDI.shape[1]
    if ACCELERATOR_VOTE_METHOD == "einsum" or child_dim > _MAX_UNROLLED_DIM:
        return ops.einsum("bdi,jdie->jbei", poses_BDI, kernel_JDIE)
    # Unrolled: a reduction would end in a cast from float32, which XLA cancels against the next
    # cast, and the votes would be stored in float32.
    kernels_JEI = ops.unstack(ops.transpose(kernel_JDIE, (1, 0, 3, 2)), child_dim)
    pairs = zip(kernels_JEI, ops.unstack(poses_BDI, child_dim, 1), strict=True)
    return sum(kernel_JEI[:, None] * pose_BI[:, None] for kernel_JEI, pose_BI in pairs)


class Votes:
    """The sums over votes from which routing algorithms are composed.

    Args:
        poses_BDI: The children.
        kernel_JDIE: The transformation matrices.

    Attributes:
        parents: J.
        children: I.
        parent_dim: E.
        poses_BDI: The children.
    """

    def __init__(self, poses_BDI: Tensor, kernel_JDIE: Tensor) -> None:
        self.parents, self.child_dim, self.children, self.parent_dim = kernel_JDIE.shape
        self.poses_BDI = poses_BDI
        self._fan_in = self.child_dim * self.children
        self._kernel = ops.reshape(kernel_JDIE, (self.parents, self._fan_in, self.parent_dim))

    def uniform_couplings(self) -> Tensor:
        """Return couplings [J, B, I] that all equal 1/J."""
        coupling_BI = ops.full_like(self.poses_BDI[:, 0], 1 / self.parents)
        return ops.tile(ops.expand_dims(coupling_BI, 0), (self.parents, 1, 1))

    def total(self) -> Tensor:
        """Return each parent's sum of votes, [J, B, E]."""
        kernel = ops.reshape(ops.transpose(self._kernel, (1, 0, 2)), (self._fan_in, -1))
        total = ops.matmul(ops.reshape(self.poses_BDI, (-1, self._fan_in)), kernel)
        return ops.transpose(ops.reshape(total, (-1, self.parents, self.parent_dim)), (1, 0, 2))

    def weighted_sum(self, coupling_JBI: Tensor) -> Tensor:
        """Return each parent's sum of votes weighted by `coupling_JBI`, [J, B, E]."""
        scaled = _scale_poses(coupling_JBI, self.poses_BDI)
        return ops.matmul(ops.reshape(scaled, (self.parents, -1, self._fan_in)), self._kernel)

    def agreement(self, parents_JBE: Tensor) -> Tensor:
        """Return each vote's dot product with its parent in `parents_JBE`, [J, B, I]."""
        projected = _project_parents(parents_JBE, self._kernel)
        projected_JBDI = ops.reshape(projected, (self.parents, -1, self.child_dim, self.children))
        return _dot_poses(projected_JBDI, self.poses_BDI)

    def materialize(self) -> Tensor:
        """Return the votes themselves, [I, J, E, B], for algorithms that need more than sums."""
        kernel = ops.reshape(self._kernel, (self.parents, self.child_dim, self.children, -1))
        kernel_IFD = ops.reshape(
            ops.transpose(kernel, (2, 0, 3, 1)), (self.children, -1, self.child_dim)
        )
        votes = multiply_small_matrices(kernel_IFD, ops.transpose(self.poses_BDI))
        return ops.reshape(votes, (self.children, self.parents, self.parent_dim, -1))


class MaterializedVotes(Votes):
    """The same sums over stored votes, which is faster on a GPU.

    Each sum is a multiplication and a float32 reduction, which XLA fuses into one pass over the
    votes. The results have the dtype of the poses.

    Args:
        poses_BDI: The children.
        votes_JBEI: Their votes, in any float dtype.
    """

    def __init__(self, poses_BDI: Tensor, votes_JBEI: Tensor) -> None:
        self.parents, _, self.parent_dim, self.children = votes_JBEI.shape
        self.poses_BDI = poses_BDI
        self._votes = votes_JBEI

    def materialize(self) -> Tensor:
        return ops.transpose(self._votes, (3, 0, 2, 1))

    def total(self) -> Tensor:
        return self._sum_terms(ops.cast(self._votes, "float32"), 3)

    def weighted_sum(self, coupling_JBI: Tensor) -> Tensor:
        return self._sum_terms(self._multiply_votes(ops.expand_dims(coupling_JBI, 2)), 3)

    def agreement(self, parents_JBE: Tensor) -> Tensor:
        return self._sum_terms(self._multiply_votes(ops.expand_dims(parents_JBE, 3)), 2)

    def _multiply_votes(self, factors: Tensor) -> Tensor:
        # One cast per use, so that XLA fuses it and never stores a float32 copy.
        return ops.cast(self._votes, "float32") * ops.cast(factors, "float32")

    def _sum_terms(self, terms_JBEI: Tensor, axis: int) -> Tensor:
        return ops.cast(ops.sum(terms_JBEI, axis), self.poses_BDI.dtype)
