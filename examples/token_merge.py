"""Merges image tokens into a batch of text embeddings, under jit, vmap and grad."""

import statistics
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm


def merge(text: jax.Array, is_image: jax.Array, images: jax.Array) -> jax.Array:
    """text[tokens, width], is_image[tokens] and images[slots, width], of which some are padding."""
    return jm.masked_scatter(text, is_image[:, None], images, implementation="ffi")


def plain_jax(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
    return jnp.where(mask, jnp.take(source, jnp.cumsum(mask) - 1, mode="clip"), x)


def milliseconds(function: Callable[..., jax.Array], *arguments: jax.Array) -> float:
    times = timeit.repeat(lambda: function(*arguments).block_until_ready(), number=1, repeat=100)
    return 1e3 * statistics.median(times)


def main() -> None:
    rng = np.random.default_rng(0)
    counts = np.array([16, 4, 0, 9])
    text = rng.standard_normal((4, 128, 64), np.float32)
    images = rng.standard_normal((4, 16, 64), np.float32)
    is_image = np.arange(128) < counts[:, None]
    is_used = np.arange(16) < counts[:, None]

    merge_batch = jax.jit(jax.vmap(merge))
    expected = text.copy()
    expected[is_image] = images[is_used]
    np.testing.assert_array_equal(merge_batch(text, is_image, images), expected)
    print(f"Merged {counts.tolist()} image tokens into text embeddings {text.shape}.")

    gradient = jax.jit(jax.grad(lambda images: merge_batch(text, is_image, images).sum()))(images)
    np.testing.assert_array_equal(gradient[..., 0], is_used)
    print(f"The gradient reaches {gradient[..., 0].sum(1).astype(int).tolist()} image slots.")

    try:
        merge(jnp.asarray(text[0]), jnp.asarray(is_image[0]), jnp.asarray(images[0, :10]))
    except ValueError as error:
        print(f"Too few image tokens raise: {error}")

    x = jnp.asarray(rng.standard_normal(2**20, np.float32))
    arguments = x, x > 0, -x[x > 0]
    ours, plain = jax.jit(jm.masked_scatter), jax.jit(plain_jax)
    np.testing.assert_array_equal(ours(*arguments), plain(*arguments))
    our_time, plain_time = milliseconds(ours, *arguments), milliseconds(plain, *arguments)
    print(
        f"An element mask over {x.size:,} floats: jaxmask {our_time:.2f} ms, "
        f"plain JAX {plain_time:.2f} ms ({plain_time / our_time:.0f}x)."
    )


if __name__ == "__main__":
    main()
