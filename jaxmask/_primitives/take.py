import jax
import jax.numpy as jnp


def take_along_rows(rows: jax.Array, indices: jax.Array, implementation: object) -> jax.Array:
    return jnp.take_along_axis(rows, indices, -2, mode="fill", fill_value=0)
