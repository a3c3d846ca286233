"""The papers' formulas in float64 NumPy, against which the layers are checked."""

import numpy as np
from scipy.special import digamma, expit, softmax


def compute_length(s):
    return np.sqrt((s**2).sum(-1, keepdims=True) + 1e-9)


def squash(s):
    squared = (s**2).sum(-1, keepdims=True)
    return squared / (1 + squared) * s / compute_length(s)


def apply_layer_norm(s):
    return (s - s.mean(-1, keepdims=True)) / np.sqrt(s.var(-1, keepdims=True) + 1e-5)


def get_same_padding(size, kernel_size, strides):
    totals = [
        max(0, (-(-n // stride) - 1) * stride + k - n)
        for n, k, stride in zip(size, kernel_size, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def iter_window_offsets(x, size, strides=1, padding=0, dilation=1, fill=0):
    """Yield each (row, column) of a window, with the inputs that it covers in all windows."""
    strides, dilation = np.broadcast_to(strides, 2), np.broadcast_to(dilation, 2)
    extent = (np.array(size) - 1) * dilation + 1
    if isinstance(padding, str):
        padding = get_same_padding(x.shape[1:3], extent, strides) if padding == "same" else 0
    x = np.pad(x, [(0, 0), *np.broadcast_to(padding, (2, 2)), (0, 0)], constant_values=fill)
    rows, columns = (x.shape[1:3] - extent) // strides + 1
    for offset in np.ndindex(*size):
        top, left = offset * dilation
        yield offset, x[:, top :: strides[0], left :: strides[1]][:, :rows, :columns]


def apply_convolution(x, kernel, strides=1, padding=0, dilation=1):
    windows = iter_window_offsets(x, kernel.shape[:2], strides, padding, dilation)
    return sum(inputs @ kernel[offset] for offset, inputs in windows)


def apply_transposed_convolution(x, kernel, stride):
    """The adjoint of a "same" convolution, whose kernel is [height, width, outputs, inputs]."""
    batch_size, height, width, _ = x.shape
    size = (height * stride, width * stride)
    y = np.zeros((batch_size, size[0] + len(kernel), size[1] + len(kernel), kernel.shape[2]))
    for row, column in np.ndindex(*kernel.shape[:2]):
        y[:, row::stride, column::stride][:, :height, :width] += x @ kernel[row, column].T
    (top, _), (left, _) = get_same_padding(size, kernel.shape[:2], (stride, stride))
    return y[:, top:, left:][:, : size[0], : size[1]]


# Each routing takes children [B, I, D], their votes [B, I, J, E], a number of iterations and
# its weights by name. It returns parents [B, J, E] and couplings [B, iterations, I, J].


def route_dynamic(u, votes, iterations, bias=0, leaky=False):
    logits = np.zeros(votes.shape[:3])
    couplings = []
    for _ in range(iterations):
        c = np.exp(logits) / (np.exp(logits).sum(axis=2, keepdims=True) + leaky)
        v = squash((c[..., None] * votes).sum(axis=1) + bias)
        logits = logits + (votes * v[:, None]).sum(axis=-1)
        couplings.append(c)
    return v, np.stack(couplings, axis=1)


def route_uniform(u, votes, iterations, bias):
    c = np.full(votes.shape[:3], 1 / votes.shape[2])
    return squash((c[..., None] * votes).sum(axis=1) + bias), c[:, None]


def route_attention(u, votes, iterations, bias, prior):
    c = softmax(np.einsum("bije,bkje->bij", votes, votes) / np.sqrt(votes.shape[3]), 2)
    s = ((c + prior.reshape(votes.shape[2], -1).T)[..., None] * votes).sum(axis=1) + bias
    return (1 - np.exp(-compute_length(s))) * s / compute_length(s), c[:, None]


def route_inverted(u, votes, iterations, bias, gamma, beta, readout, readout_bias):
    c, couplings = np.full(votes.shape[:3], 1 / votes.shape[2]), []
    for _ in range(iterations):
        couplings.append(c)
        p = gamma * apply_layer_norm((c[..., None] * votes).sum(axis=1) + bias) + beta
        c = softmax((votes * p[:, None]).sum(-1) / np.sqrt(votes.shape[3]), 2)
    return _to_vectors(p, expit(p @ readout + readout_bias)), np.stack(couplings, 1)


def route_self(u, votes, iterations, bias, gate, gate_bias):
    c = softmax(np.einsum("bid,jdi->bij", u, gate) + gate_bias[:, 0].T, 2)
    r = c * compute_length(u)
    poses = (r[..., None] * votes).sum(1) / r.sum(1)[..., None]
    return _to_vectors(poses + bias, r.sum(1) / compute_length(u).sum(1)), c[:, None]


def route_em(u, votes, iterations, bias, **weights):
    mu, a, couplings = cluster_em(compute_length(u)[..., 0], votes, iterations, **weights)
    return _to_vectors(mu + bias, a), couplings


def route_vb(u, votes, iterations, bias, **weights):
    m, a, couplings = cluster_vb(compute_length(u)[..., 0], votes, iterations, **weights)
    return _to_vectors(m + bias, a), couplings


def _to_vectors(poses, activations):
    return poses / compute_length(poses) * activations[..., None]


def cluster_em(a, votes, iterations, beta_a, beta_u, sees=None, max_cost_parents=np.inf):
    """Return poses, activations and couplings. `sees` [I, J] masks each parent's children."""
    sees = np.ones(votes.shape[1:3]) if sees is None else sees
    scale = 100 * np.minimum(1, min(beta_a.size, max_cost_parents) / sees.sum(0))
    beta_a, beta_u = (np.resize(beta.ravel(), sees.shape[1]) for beta in (1000 * beta_a, beta_u))
    R, couplings = np.broadcast_to(sees / sees.sum(1, keepdims=True).clip(1), votes.shape[:3]), []
    for t in range(iterations):
        couplings.append(R)
        r = (R * a[..., None])[..., None]
        n = r.sum(1)
        mu = (r * votes).sum(1) / (n + 1e-9)
        var = (r * (votes - mu[:, None]) ** 2).sum(1) / (n + 1e-9) + 0.3
        cost = scale * n[..., 0] * (beta_u[:, None] + 0.5 * np.log(var)).sum(-1)
        active = expit(0.01 * (1 - 0.95 ** (t + 1)) * (beta_a - cost))
        distance = (votes - mu[:, None]) ** 2 / var[:, None]
        logp = -0.5 * (distance + np.log(2 * np.pi * var[:, None])).sum(-1)
        R = softmax(np.where(sees, np.log(active + 1e-9)[:, None] + logp, -1e30), 2) * sees
    return mu, active, np.stack(couplings, 1)


def cluster_vb(a, votes, iterations, gamma, beta, training=False):
    """At inference, the batch normalization has its initial statistics."""
    _, _, parents, dim = votes.shape
    R, couplings = np.full(votes.shape[:3], 1 / parents), []
    for _ in range(iterations):
        couplings.append(R)
        r = (R * a[..., None])[..., None]
        n = r.sum(1)
        mu = (r * votes).sum(1) / n
        k, nu = 1 + n, dim + 1 + n
        m = n * mu / k
        S = 1 + (r * (votes - mu[:, None]) ** 2).sum(1) + n * mu**2 / k
        P = (digamma(k) - digamma(k.sum(1, keepdims=True)))[..., 0]
        L = (digamma((nu - np.arange(dim)) / 2) + np.log(2 / S)).sum(-1)
        distance = (nu[:, None] * (votes - m[:, None]) ** 2 / S[:, None]).sum(-1)
        R = softmax((P + (L - dim / k[..., 0]) / 2)[:, None] - distance / 2, 2)
    x = -parents / dim * np.exp(P) * (dim / 2 * np.log(2 * np.pi * np.e) - L / 2)
    mean, variance = (x.mean(0), x.var(0)) if training else (0, 1)
    return m, expit(gamma * (x - mean) / np.sqrt(variance + 1e-5) + beta), np.stack(couplings, 1)


def _compute_matrix_votes(capsules, w):
    """Capsules [B, T, 17] and a layer's matrices for them [T, 4 * J, 4] -> [B, T, J, 4, 4]."""
    poses = capsules[..., :16].reshape(len(capsules), -1, 1, 4, 4).swapaxes(-1, -2)
    return poses @ w.reshape(len(w), -1, 4, 4).swapaxes(-1, -2)


def apply_matrix_capsules(x, kernel, size, stride, iterations, beta_a, beta_u):
    """As one dense layer, in which each parent sees only the children in its window."""
    batch_size, height, width, types, _ = x.shape
    grid = ((height - size[0]) // stride + 1, (width - size[1]) // stride + 1, beta_a.size)
    votes = np.zeros((batch_size, height, width, types, *grid, 4, 4))
    sees = np.zeros((height, width, types, *grid))
    kernel = kernel.reshape(*size, types, -1, 4)
    for row, column, *offset in np.ndindex(*grid[:2], *size):
        y, z = row * stride + offset[0], column * stride + offset[1]
        votes[:, y, z, :, row, column] = _compute_matrix_votes(x[:, y, z], kernel[*offset])
        sees[y, z, :, row, column] = 1
    sees = sees.reshape(-1, np.prod(grid))
    votes = votes.swapaxes(-1, -2).reshape(batch_size, *sees.shape, 16)
    a = x[..., 16].reshape(batch_size, -1)
    mu, active, _ = cluster_em(a, votes, iterations, beta_a, beta_u, sees)
    return np.concatenate([mu, active[..., None]], -1).reshape(batch_size, *grid, 17)


def apply_matrix_class_capsules(x, kernel, cluster_votes):
    batch_size, height, width, types, _ = x.shape
    parents = kernel.shape[1] // 4
    votes = np.zeros((batch_size, height, width, types, parents, 4, 4))
    for row, column in np.ndindex(height, width):
        votes[:, row, column] = _compute_matrix_votes(x[:, row, column], kernel)
        votes[:, row, column, ..., 0, 3] += (column + 0.5) / width
        votes[:, row, column, ..., 1, 3] += (row + 0.5) / height
    votes = votes.swapaxes(-1, -2).reshape(batch_size, -1, parents, 16)
    return _to_vectors(*cluster_votes(x[..., 16].reshape(batch_size, -1), votes)[:2])


def apply_convolutional_capsules(x, kernel, dim, strides=1, route_votes=None):
    """With "same" padding. `route_votes(u, votes)` routes one position of all examples."""
    if not route_votes:
        y = apply_convolution(x.reshape(*x.shape[:3], -1), kernel, strides, "same")
        return squash(y.reshape(*y.shape[:3], -1, dim))
    by_type = np.moveaxis(x, 3, 0)
    votes = np.stack([apply_convolution(u, kernel, strides, "same") for u in by_type], 3)
    votes = votes.reshape(*votes.shape[:4], -1, dim)
    box = np.ones((*kernel.shape[:2], 1, 1)) * np.eye(x.shape[4]) / np.prod(kernel.shape[:2])
    means = np.stack([apply_convolution(u, box, strides, "same") for u in by_type], 3)
    y = np.zeros((*votes.shape[:3], *votes.shape[4:]))
    for row, column in np.ndindex(*y.shape[1:3]):
        y[:, row, column] = route_votes(means[:, row, column], votes[:, row, column])[0]
    return y


def apply_batch_norm(x, weights, name, epsilon=1e-3):
    mean, variance = weights[f"{name}/moving_mean"], weights[f"{name}/moving_variance"]
    return (x - mean) / np.sqrt(variance + epsilon) * weights[f"{name}/gamma"] + weights[
        f"{name}/beta"
    ]


def apply_dense(x, weights, name):
    return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def apply_class_capsules(u, weights):
    bias = weights["class_capsules/bias"][:, 0] if "class_capsules/bias" in weights else 0
    votes = np.einsum("bid,jdie->bije", u, weights["class_capsules/kernel"], optimize=True)
    return route_dynamic(u, votes, 3, bias)[0]


def run_capsnet(weights, pixels, labels, gain):
    """Return the class capsules' lengths, and the flattened reconstructions."""
    x = apply_convolution(pixels / 255, weights["conv1/kernel"]) + weights["conv1/bias"]
    primary = gain * apply_convolution(x.clip(0), weights["primary_capsules/kernel"], 2)
    u = squash((primary + weights["primary_capsules/bias"]).reshape(len(x), -1, 8))
    v = apply_class_capsules(u, weights)
    h = (v * np.eye(v.shape[1])[labels, :, None]).reshape(len(x), -1)
    for name in ("decoder_1", "decoder_2"):
        h = apply_dense(h, weights, name).clip(0)
    return compute_length(v)[..., 0], expit(apply_dense(h, weights, "decoder_pixels"))


def quantize(x, bits):
    if bits > 15:
        return np.clip(x, -1, 1)
    if bits == 1:
        return np.where(x >= 0, 1.0, -1.0)
    s = 2.0 ** (bits - 1)
    return np.round(np.clip(x, -1 + 1 / s, 1 - 1 / s) * s) / s


def compute_derivative(function, x, direction, step=1e-6):
    """Return the derivative of `function` at `x` along `direction`, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
