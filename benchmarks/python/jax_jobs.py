"""Three Equinox jobs. Each gives a function that makes one pass, and returns its results."""

import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

Pass = Callable[[], list[float]]

WIDTH, HEADS, LAYERS, WORDS = 1024, 16, 3, 16384


def _initialized(make: Callable[[Any], Any]) -> Any:
    """The weights come from NumPy, so that nothing but the job is compiled."""
    random = np.random.default_rng(0)

    def draw(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        scale = np.float32(3 / np.sqrt(np.prod(leaf.shape[1:]) if leaf.ndim > 1 else leaf.size))
        return jax.device_put((random.random(leaf.shape, np.float32) - 0.5) * scale)

    return jax.tree.map(draw, eqx.filter_eval_shape(lambda: make(jax.random.key(0))))


def _apply(linear: Any, x: Any) -> Any:
    return x @ linear.weight.T + linear.bias


def _norm(x: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


class _Layer(eqx.Module):
    mix: Any
    out: Any
    up: Any
    down: Any

    def __init__(self, key: Any) -> None:
        self.mix = eqx.nn.Linear(WIDTH, 3 * WIDTH, key=key)
        self.out = eqx.nn.Linear(WIDTH, WIDTH, key=key)
        self.up = eqx.nn.Linear(WIDTH, 4 * WIDTH, key=key)
        self.down = eqx.nn.Linear(4 * WIDTH, WIDTH, key=key)

    def __call__(self, x: Any, cache: Any, at: Any) -> tuple[Any, Any]:
        mixed = _apply(self.mix, _norm(x)).reshape(*x.shape[:2], 3, HEADS, -1)
        query, key, value = (mixed[:, :, part] for part in range(3))
        if cache is not None:
            cache = key, value = [
                jax.lax.dynamic_update_slice_in_dim(old, new, at, 1)
                for old, new in zip(cache, (key, value), strict=True)
            ]
        seen = jnp.arange(key.shape[1]) <= at + jnp.arange(x.shape[1])[:, None]
        attended = jax.nn.dot_product_attention(query, key, value, mask=seen)
        x = x + _apply(self.out, attended.reshape(x.shape))
        return x + _apply(self.down, jax.nn.gelu(_apply(self.up, _norm(x)))), cache


class _Transformer(eqx.Module):
    words: Any
    layers: list[_Layer]

    def __init__(self, key: Any) -> None:
        self.words = eqx.nn.Embedding(WORDS, WIDTH, key=key)
        self.layers = [_Layer(key) for _ in range(LAYERS)]

    def __call__(self, tokens: Any, caches: Any = (None,) * LAYERS, at: Any = 0) -> tuple[Any, Any]:
        # The gradient of a look-up would add in no fixed order.
        x, updated = jax.nn.one_hot(tokens, WORDS) @ self.words.weight, []
        for layer, old in zip(self.layers, caches, strict=True):
            x, new = layer(x, old, at)
            updated.append(new)
        return _norm(x) @ self.words.weight.T, updated


def _training(model: Any, logits: Callable[[Any, Any], Any], batches: list[Any]) -> Pass:
    optimizer = optax.adam(1e-4)
    state = [model, jax.jit(optimizer.init)(eqx.filter(model, eqx.is_array))]

    def loss(model: Any, inputs: Any, labels: Any) -> Any:
        found = logits(model, inputs)
        return optax.softmax_cross_entropy(found, jax.nn.one_hot(labels, found.shape[-1])).mean()

    @eqx.filter_jit(donate="all-except-first")
    def step(batch: Any, model: Any, moments: Any) -> Any:
        value, gradients = eqx.filter_value_and_grad(loss)(model, *batch)
        updates, moments = optimizer.update(gradients, moments)
        return value, eqx.apply_updates(model, updates), moments

    def run() -> list[float]:
        losses = []
        for batch in batches:
            value, *state[:] = step(jax.device_put(batch), *state)
            losses.append(value)
        return [float(value) for value in losses]

    return run


def transformer() -> Pass:
    """Training, with the lengths of its batches in three buckets."""
    random = np.random.default_rng(1)
    lengths = 256, 512, 256, 768, 512, 768
    tokens = [random.integers(WORDS, size=(16, length + 1), dtype="int32") for length in lengths]
    batches = [(each[:, :-1], each[:, 1:]) for each in tokens]
    return _training(_initialized(_Transformer), lambda model, x: model(x)[0], batches)


def _convolve(linear: Any, x: Any, stride: int) -> Any:
    """3 by 3, as a product with patches. Untuned, cuDNN takes seconds for a step of this job."""
    size = x.shape[1]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = [
        jax.lax.slice(
            padded, (0, i, j, 0), (len(x), i + size, j + size, x.shape[3]), (1, stride, stride, 1)
        )
        for i, j in itertools.product(range(3), repeat=2)
    ]
    return _apply(linear, jnp.concatenate(patches, -1))


def convolution() -> Pass:
    """Training, with a smaller last batch."""
    widths, strides = (3, 64, 64, 128, 128, 256), (1, 2, 1, 2, 1)

    def make(key: Any) -> list[Any]:
        return [eqx.nn.Linear(9 * a, b, key=key) for a, b in itertools.pairwise(widths)]

    def logits(layers: list[Any], images: Any) -> Any:
        x = images.astype("float32") / 255
        for layer, stride in zip(layers, strides, strict=True):
            x = jax.nn.relu(_convolve(layer, x, stride))
        return x.mean((1, 2))

    random = np.random.default_rng(2)
    batches = [
        (
            random.integers(256, size=(size, 128, 128, 3), dtype="uint8"),
            random.integers(widths[-1], size=size, dtype="int32"),
        )
        for size in (128, 128, 128, 128, 128, 56)
    ]
    return _training(_initialized(make), logits, batches)


def decoding() -> Pass:
    """Greedy decoding. The cache is donated at each token, and grows through three buckets."""
    model, batch, buckets, tokens_each = _initialized(_Transformer), 64, (1024, 1536, 2048), 16

    @eqx.filter_jit(donate="all-except-first")
    def step(model: Any, tokens: Any, caches: Any, at: Any) -> Any:
        logits, caches = model(tokens, caches, at)
        return logits.argmax(-1), caches, at + 1, logits.max()

    @eqx.filter_jit
    def grow(part: Any, length: int) -> Any:
        return jnp.pad(part, ((0, 0), (0, length - part.shape[1]), (0, 0), (0, 0)))

    def run() -> list[float]:
        tokens, at = jax.device_put((np.arange(batch, dtype="int32")[:, None], np.int32(0)))
        start = np.zeros((batch, 1, HEADS, WIDTH // HEADS), "float32")
        caches, best = [[start, start] for _ in range(LAYERS)], []
        for length in buckets:
            caches = [[grow(part, length) for part in cache] for cache in caches]
            for _ in range(tokens_each):
                tokens, caches, at, logit = step(model, tokens, caches, at)
            best.append(float(logit))
        return best

    return run
