"""Usage: arrays step|expression|dropped. JAX, under the allocator that the environment names.

`dropped` takes some steps, drops its arrays, and waits for two seconds.
"""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp

from tests.bench.programs.turns import digest, serve


def loss(weights: list[Any], batch: Any) -> Any:
    for layer in weights:
        batch = batch + jnp.tanh(batch @ layer)
    return (batch * batch).mean()


def update(weights: list[Any], batch: Any) -> list[Any]:
    gradients = jax.grad(loss)(weights, batch)
    return [layer - 1e-9 * slope for layer, slope in zip(weights, gradients, strict=True)]


def main() -> None:
    compiled = jax.jit(update)
    batch = jnp.linspace(0, 1, 4096 * 1024).reshape(4096, 1024)
    latest = [jnp.full((1024, 1024), 1 / 1024) for _ in range(48)]

    def step() -> None:
        latest[:] = jax.block_until_ready(compiled(latest, batch))

    def expressions() -> None:
        # Eager code queues its work, and waits only when it needs a value.
        for _ in range(50):
            latest[0] = jnp.tanh(batch * 2 + 1) * batch - jnp.exp(-batch)
        latest[0].block_until_ready()

    def drop() -> None:
        for _ in range(5):
            step()
        latest[:] = [jax.device_get(latest[0])]
        batch.delete()
        time.sleep(2)

    work, steps = {"step": (step, 15), "expression": (expressions, 7), "dropped": (drop, 1)}[
        sys.argv[1]
    ]
    serve(work, steps, lambda: digest(jax.device_get(latest[0])), rewarm=work is not drop)


if __name__ == "__main__":
    main()
