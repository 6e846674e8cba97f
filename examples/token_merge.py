"""Merges image tokens into a batch of text embeddings, under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask as jm
from examples.compare import compare


def merge(text: jax.Array, is_image: jax.Array, images: jax.Array) -> jax.Array:
    """text[tokens, width], is_image[tokens] and images[slots, width], of which some are padding."""
    return jm.masked_scatter(text, is_image[:, None], images, implementation="ffi")


def plain_jax(x: jax.Array, mask: jax.Array, source: jax.Array) -> jax.Array:
    return jnp.where(mask, jnp.take(source, jnp.cumsum(mask) - 1, mode="clip"), x)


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
    compare(
        f"An element mask over {x.size:,} floats", jm.masked_scatter, plain_jax, x, x > 0, -x[x > 0]
    )


if __name__ == "__main__":
    main()
