"""Derive the rate, the time left and a bounded history from samples of a job's counters. It has no clock."""

from collections import deque
from typing import NamedTuple

from crawler.pipeline.progress import Limit, Progress

SAMPLE_INTERVAL_SECONDS = 0.25
MAX_HISTORY_POINTS = 120
_RATE_WINDOW_INTERVALS = 40
_RATE_WINDOW_PAUSES = 5
_MIN_PAUSE_SECONDS = 2
_MIN_STALL_SECONDS = 5
_MIN_REPORTED_WAIT_SECONDS = 3


class RateEstimator:
    """The recent rate of work, without pauses.

    The window holds intervals that end with new work, so one term a minute gives as steady a rate as a
    fast job. An interval with an outage or a pause is omitted. Pauses that recur, as under a quota, are
    part of the job's true rate, which is then measured from the end of one pause to the end of another.
    """

    def __init__(self) -> None:
        self.work = 0
        self.idle_seconds = 0.0
        self._work_time = 0.0
        self._intervals: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW_INTERVALS)
        self._pause_ends: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW_PAUSES)
        self._had_outage = self._had_pause = False

    def skip_to(self, elapsed: float) -> None:
        """Leave the time before `elapsed` out of the current interval."""
        self._work_time = elapsed

    def add_sample(self, elapsed: float, work: int, *, is_outage: bool, is_paused: bool) -> None:
        self.idle_seconds = elapsed - self._work_time
        self._had_outage |= is_outage
        self._had_pause |= is_paused
        if work <= self.work:
            return
        is_second_pause = bool(self._pause_ends) and self._pause_ends[-1][1] == self.work
        if self._had_outage:
            self._pause_ends.clear()
        elif self.is_idle and not is_second_pause:
            self._pause_ends.append((elapsed, work))
        elif self.idle_seconds > 0:
            # Two pauses in a row are a new, lower rate. A short first interval is no rate at all:
            # under a rate limit, the first request does not wait.
            if self.is_idle or (len(self._intervals) == 1 and self.idle_seconds > 2 * self.mean_interval):
                self._intervals.clear()
                self._pause_ends.clear()
            self._intervals.append((self.idle_seconds, work - self.work))
        self.work, self._work_time, self.idle_seconds = work, elapsed, 0.0
        self._had_outage, self._had_pause = is_outage, is_paused

    @property
    def mean_interval(self) -> float:
        """The usual seconds between two samples that have new work, or 0 before the first."""
        return sum(seconds for seconds, _ in self._intervals) / max(1, len(self._intervals))

    @property
    def is_idle(self) -> bool:
        """Whether the current interval has an outage or a pause, or is much longer than usual."""
        if self._had_outage:
            return True
        if self._had_pause and self.idle_seconds > max(_MIN_PAUSE_SECONDS, 2 * self.mean_interval):
            return True
        threshold = max(_MIN_STALL_SECONDS, 5 * self.mean_interval)
        return len(self._intervals) > 1 and self.idle_seconds > threshold

    @property
    def rate(self) -> float:
        """Work per second, or 0 while there is no basis for an estimate."""
        if len(self._pause_ends) > 1 and not self._had_outage:
            (first_time, first_work), (last_time, last_work) = self._pause_ends[0], self._pause_ends[-1]
            period = (last_time - first_time) / (len(self._pause_ends) - 1)
            if self._work_time + self.idle_seconds - last_time < 2 * period:
                return (last_work - first_work) / (last_time - first_time)
        if self.is_idle or not self._intervals:
            return 0.0
        seconds, work = map(sum, zip(*self._intervals, strict=True))
        return float(work / (seconds + max(0, self.idle_seconds - self.mean_interval)))


class HistoryPoint(NamedTuple):
    """The end of one interval of the charts. The counts are totals since the start."""

    elapsed: float = 0.0
    work: int = 0
    matches: int = 0
    files: int = 0
    requests: int = 0
    concurrency: int = 0
    """The highest sample in the interval."""
    latency: float | None = None


class Monitor:
    """A job as of the last call of `sample`. `item_name` names one unit of a job that counts terms."""

    def __init__(self, progress: Progress, command: str, *, item_name: str = "term") -> None:
        self.progress, self.command, self.item_name = progress, command, item_name
        self.elapsed = 0.0
        self.history = [HistoryPoint()]
        self._history_step = 1.0 if command == "run" else 0.25
        self._is_starting = command == "run"
        self._peak_concurrency = 0
        self._estimator = RateEstimator()
        self._blocking_key, self._blocking_since = "", 0.0

    def sample(self, now: float) -> None:
        progress = self.progress
        self.elapsed = now - progress.started
        if self._is_starting:
            # Start-up lasts until the first request. Its imports may block the loop and delay this sample.
            self._estimator.skip_to(max(0, self.elapsed - SAMPLE_INTERVAL_SECONDS))
            self._is_starting = not progress.counters["requests"]
        self._estimator.add_sample(
            self.elapsed,
            progress.done - progress.counters["kept"],
            is_outage=progress.state == "outage",
            is_paused=progress.paused_since is not None,
        )
        if progress.waiting_for != self._blocking_key or self.is_paused:
            self._blocking_key, self._blocking_since = progress.waiting_for, self.elapsed
        self._extend_history()

    def _extend_history(self) -> None:
        counters, estimator, previous = self.progress.counters, self._estimator, self.history[-1]
        has_requests = counters["requests"] > previous.requests
        self._peak_concurrency = max(self._peak_concurrency, self.concurrency, int(has_requests))
        point = HistoryPoint(
            self.elapsed,
            estimator.work,
            counters["matches"],
            counters["files"],
            counters["requests"],
            self._peak_concurrency,
            self.progress.gauges.get("latency_seconds"),
        )
        # An interval ends with new work. At fixed times, a slow job would alternate between 0 and a spike.
        is_boundary = point.work > previous.work and not estimator.idle_seconds
        is_due = self.elapsed - previous.elapsed >= 0.9 * max(self._history_step, estimator.mean_interval)
        if is_due and (is_boundary or estimator.is_idle or self.has_ended):
            self.history.append(point)
            self._peak_concurrency = 0
        elif self.has_ended:
            # A short last interval would plot as a spike, so it joins the one before.
            peak = max(point.concurrency, previous.concurrency)
            self.history[max(1, len(self.history) - 1) :] = [point._replace(concurrency=peak)]
        if len(self.history) > MAX_HISTORY_POINTS:
            self.history = self.history[::2]
            self._history_step *= 2

    @property
    def has_ended(self) -> bool:
        return self.progress.state in ("done", "stopped")

    @property
    def is_paused(self) -> bool:
        progress = self.progress
        return not self.has_ended and (progress.state == "outage" or progress.paused_since is not None)

    @property
    def concurrency(self) -> int:
        return 0 if self.has_ended else int(self.progress.gauges.get("concurrency", 0))

    @property
    def fraction(self) -> float | None:
        progress = self.progress
        if progress.state == "done":
            return 1.0
        return min(1.0, progress.done / progress.total) if progress.total else None

    @property
    def rate(self) -> float:
        """Work per second: recent, or over the whole job once it has ended. Kept counts are not work."""
        if self.has_ended:
            return self._estimator.work / self.elapsed if self.elapsed > 0 else 0.0
        return 0.0 if self.silent_seconds and self._estimator.is_idle else self._estimator.rate

    @property
    def seconds_left(self) -> float | None:
        progress = self.progress
        if self.has_ended or progress.total is None or not (rate := self.rate):
            return None
        return max(0, progress.total - progress.done) / rate

    @property
    def limited_by(self) -> Limit | None:
        """None during an outage or while responses are overdue, when the last measured limit is stale."""
        return None if self.progress.state == "outage" or self.silent_seconds else self.progress.limited_by

    @property
    def silent_seconds(self) -> float | None:
        """How long requests have been in flight with no response, once that is long enough to report."""
        seconds = self._get_seconds_since(self.progress.waiting_since)
        return seconds if seconds and seconds >= _MIN_REPORTED_WAIT_SECONDS else None

    @property
    def paused_seconds(self) -> float | None:
        return self._get_seconds_since(self.progress.paused_since)

    @property
    def seconds_to_retry(self) -> float | None:
        return self._get_seconds_until(self.progress.retry_at)

    @property
    def seconds_to_give_up(self) -> float | None:
        return self._get_seconds_until(self.progress.give_up_at)

    @property
    def blocking_key(self) -> str | None:
        """The key that has blocked the ordered output for longer than is usual in this job."""
        threshold = max(_MIN_REPORTED_WAIT_SECONDS, 2 * self._estimator.mean_interval)
        is_overdue = self.elapsed - self._blocking_since >= threshold
        return self._blocking_key if self._blocking_key and is_overdue and not self.has_ended else None

    def _get_seconds_since(self, time: float | None) -> float | None:
        return None if time is None or self.has_ended else max(0, self.progress.started + self.elapsed - time)

    def _get_seconds_until(self, time: float | None) -> float | None:
        return None if time is None or self.has_ended else max(0, time - self.progress.started - self.elapsed)
