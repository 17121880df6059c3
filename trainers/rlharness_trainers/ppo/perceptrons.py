"""The fast kernel: one multilayer perceptron for each seed, as batched NumPy products.

Networks this small spend most of their time in torch's dispatch and autograd, and in its tanh.
Tests hold the kernel to `torch.nn.Sequential` with autograd.

Activations are [S, features + 1, n], whose last row is all ones. A layer is [S, outputs,
inputs + 1], whose last column is the bias. So one product applies a layer, and one more gives the
gradient of its weight and its bias. NumPy makes one BLAS call for each seed, which is why a
seed's result cannot depend on its group.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rlharness_trainers.arrays import Array

# BLAS repacks both matrices before it multiplies them, which does not pay for so few rows.
_THIN_ROWS = 6
# Up to this many samples, as when acting, products are faster with each sample contiguous.
_FEW_SAMPLES = 8
_CACHE_LINE_BYTES = 64


def orthogonal_layers(
    stream: np.random.Generator, sizes: Sequence[int], output_gain: float
) -> list[Array]:
    """One seed's first layers: orthogonal weights, with gain √2 before the last, and no bias."""
    gains = [np.sqrt(2)] * (len(sizes) - 2) + [output_gain]
    layers = []
    for (inputs, outputs), gain in zip(pairwise(sizes), gains, strict=True):
        q, r = np.linalg.qr(stream.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= gain * np.sign(r.diagonal())
        layer = np.zeros((outputs, inputs + 1), dtype=np.float32)
        layer[:, :-1] = q if outputs >= inputs else q.T
        layers.append(layer)
    return layers


class Perceptrons:
    """Computes with the arrays that it is given, so it sees every change made to them in place."""

    def __init__(self, layers: Sequence[Array], log_std: Array, activation: str) -> None:
        self.layers, self.log_std, self.activation = layers, log_std, activation
        self._workspaces: dict[int, list[tuple[Array, Array]]] = {}

    def predict(self, observations: Array) -> Array:
        """Outputs [S, k, n] for observations [S, n, d], followed by any log σ."""
        (inputs, features), *hidden = self._workspace(observations.shape[1])
        features[:] = observations.swapaxes(1, 2)
        for layer, (following, features) in zip(self.layers, hidden, strict=False):
            np.matmul(layer, inputs, out=features)
            if self.activation == "tanh":
                np.tanh(features, out=features)
            else:
                np.maximum(features, 0, out=features)
            inputs = following
        outputs = _product(self.layers[-1], inputs)
        if self.log_std.size:
            log_std = self.log_std[..., None].repeat(outputs.shape[2], axis=2)
            return np.concatenate((outputs, log_std), axis=1)
        return outputs

    def backward(self, gradient: Array, into: "Perceptrons") -> None:
        """Backpropagate through the last `predict` of this many samples, using up its activations.

        ∂W = δ xᵀ        δ ← (Wᵀ δ) ⊙ f'        tanh' = 1 − x²        relu' = [x > 0]
        """
        if self.log_std.size:
            computed = self.layers[-1].shape[1]
            gradient[:, computed:].sum(2, out=into.log_std)
            gradient = gradient[:, :computed]
        workspace = self._workspace(gradient.shape[2])
        for index in range(len(self.layers) - 1, 0, -1):
            inputs, features = workspace[index]
            _product(gradient, inputs.swapaxes(1, 2), out=into.layers[index])
            if self.activation == "tanh":
                np.subtract(1, np.square(features, out=features), out=features)
            else:
                np.sign(features, out=features)
            # With one output this is an outer product, which matmul would compute without BLAS.
            product = np.multiply if gradient.shape[1] == 1 else np.matmul
            weights = self.layers[index][..., :-1].swapaxes(1, 2)
            features *= product(weights, gradient)
            gradient = features
        # Transposed, because observations are often the thin side.
        _product(workspace[0][0], gradient.swapaxes(1, 2), out=into.layers[0].swapaxes(1, 2))

    def frozen(self, seeds: slice) -> "Perceptrons":
        layers = [layer[seeds].copy(order="K") for layer in self.layers]
        return Perceptrons(layers, self.log_std[seeds].copy(), self.activation)

    def _workspace(self, samples: int) -> list[tuple[Array, Array]]:
        """Each layer's input, with and without its row of ones."""
        if samples not in self._workspaces:
            inputs = [_activations(len(layer), layer.shape[2], samples) for layer in self.layers]
            self._workspaces[samples] = [(one, one[:, :-1]) for one in inputs]
        return self._workspaces[samples]


def _product(left: Array, right: Array, out: Array | None = None) -> Array:
    """left @ right, row by row where that is faster."""
    if left.shape[1] > _THIN_ROWS or right.shape[2] <= _FEW_SAMPLES:
        product: Array = np.matmul(left, right, out=out)
        return product
    rows = None if out is None else out[:, :, None]
    product = np.matmul(left[:, :, None], right[:, None], out=rows)
    return product[:, :, 0]


def _activations(seeds: int, features: int, samples: int) -> Array:
    """Ones [S, features, n] that start on a cache line."""
    size = seeds * features * samples
    memory = np.ones(size + _CACHE_LINE_BYTES, dtype=np.float32)
    ones = memory[-memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize :][:size]
    if samples <= _FEW_SAMPLES:
        return ones.reshape(seeds, samples, features).swapaxes(1, 2)
    return ones.reshape(seeds, features, samples)
