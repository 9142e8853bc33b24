"""An endless job on the virtual clock, with the measurements that the throttle is judged by."""

import bisect
import math
from statistics import median
from typing import NamedTuple

from crawler.count.throttle.limits import parse_rate
from tests.support.simulator import Simulation


class Measurement(NamedTuple):
    throughput: float
    """Successful responses a second. Verification requests count as useful work."""
    latency: float
    """The median, at the service."""
    rejected_share: float


class SimulatedJob(Simulation):
    """It has no retries, so a rejection that is wrongly attributed to its query shows in `wrong_keys`."""

    def __init__(self, handler, *, rate=None, **options):
        super().__init__(handler, rate=rate and parse_rate(rate), retries=0, **options)
        self.controller = self.scheduler.throttle

    def release_input(self):
        """Provide keys without delay from now on."""
        self._input_interval = 0

    def measure(self, start=0, end=None):
        end = end or self.now
        responses = [(status, latency) for time, status, latency in self.log if start <= time <= end]
        latencies = [latency for status, latency in responses if status == 200]
        rejected_share = 1 - len(latencies) / max(1, len(responses))
        return Measurement(len(latencies) / (end - start), median(latencies or [math.inf]), rejected_share)


def count_max_in_window(seconds, times):
    """Return the most of the sorted `times` that fall in any window of `seconds`."""
    return max(index + 1 - bisect.bisect_right(times, time - seconds) for index, time in enumerate(times))
