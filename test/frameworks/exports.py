"""What the tests of the three frameworks share."""

import numpy as np

# Four rows make a batch at once, and fewer wait for longer than any test.
FOUR_AT_ONCE = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }"


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_same(given, expected):
    expected = np.asarray(expected)
    assert given.shape == expected.shape
    np.testing.assert_allclose(given, expected, rtol=1e-4, atol=1e-5)
