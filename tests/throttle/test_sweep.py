"""The extreme cases of the sweep. `python -m benchmarks pacing --only sweep` runs all of it."""

import pytest

from tests.support.capacity import LoadShedder, RateLimiter, WorkerPool
from tests.support.sweep import measure_steady_state

EDGE_CASES = [
    WorkerPool(0.002, 1),
    WorkerPool(0.2, 80),
    LoadShedder(0.005, 3),
    LoadShedder(0.5, 320),
    WorkerPool(0.2, 6, resizes={50: 2}),
    RateLimiter(0.2, 20, bucket_size=2),
    RateLimiter(0.2, 20, window_seconds=10, retry_after=10),
]


@pytest.mark.parametrize("service", EDGE_CASES, ids=str)
def test_the_steady_state_meets_the_targets(service):
    steady_state = measure_steady_state(service, max_responses=40_000)
    assert steady_state.meets_targets, steady_state
