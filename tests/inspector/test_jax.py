"""JAX's arrays on its CPU backend, which has no pool: the tests supply that pool's figures."""

import unittest
from unittest import mock

import jax
import jax.numpy as jnp
import optax

from src.inspector import jax_arrays
from src.inspector.facts import GIB, Failure
from tests.inspector.card import MIB, ask


class Jax(unittest.TestCase):
    def setUp(self):
        jax.devices()

    def answer(self, request, room=GIB, asker="JAX", **statistics):
        failure = Failure(0, request, request, room, room, asker=asker, device_type="cpu")
        with mock.patch.object(jax_arrays, "_jax_statistics", return_value=statistics):
            return ask(failure, is_raising=True)

    def test_the_request_is_read_from_the_error(self):
        with self.assertRaises(jax.errors.JaxRuntimeError) as raised:
            jnp.ones(1 << 42).block_until_ready()
        self.assertEqual(jax_arrays.jax_request(raised.exception, "cpu"), (0, 4 << 42))
        on_a_gpu = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.50GiB."
        self.assertEqual(jax_arrays.jax_request(ValueError(on_a_gpu), "cpu"), (0, 3 * GIB // 2))
        self.assertIsNone(jax_arrays.jax_request(RuntimeError(on_a_gpu), "cpu"))

    def test_roles_a_batch_and_a_list_that_keeps_arrays(self):
        params = {"layer": jnp.ones(MIB // 4)}
        state, x = optax.adam(1).init(params), jnp.ones((1024, 256))
        answer = self.answer(200 * MIB, bytes_limit=100 * MIB, room=100 * MIB)
        self.assertEqual(
            [answer.roles[role] >> 20 for role in ("weights", "optimizer", "other")], [1, 2, 1]
        )
        self.assertIn(answer.batch, range(330, 480))
        history = [{"params": params["layer"] + step} for step in range(90)]
        answer = self.answer(5 * MIB, bytes_limit=95 * MIB, room=100 * MIB)
        self.assertIn("`history` keeps 90 arrays, of 90 MiB", answer.why)
        del state, x, history

    def test_its_own_cap_only_where_more_would_be_enough(self):
        answer = self.answer(7 * GIB, room=8 * GIB, bytes_limit=6 * GIB)
        self.assertEqual(answer.remedy, "set XLA_PYTHON_CLIENT_MEM_FRACTION=0.95.")
        self.assertEqual(self.answer(9 * GIB, room=8 * GIB, bytes_limit=6 * GIB).cause, "need")

    def test_a_pool_that_another_library_needs(self):
        figures = {"asker": "PyTorch", "pool_bytes": 700 * MIB}
        self.assertIn("PREALLOCATE=false", self.answer(500 * MIB, **figures).remedy)
        grown = self.answer(500 * MIB, peak_bytes_in_use=600 * MIB, **figures)
        self.assertIn("ALLOCATOR=platform", grown.remedy)
