"""No false zero is written. `python -m benchmarks zeros` runs the full sweep."""

from collections import OrderedDict
from random import Random

import pytest

from crawler import Stopped, UsageError
from crawler.count.models import ResumeState
from tests.support.faults import BurstCase, LogNormalService, ZeroBurst, generate_terms
from tests.support.service import generate_words, get_hit_count
from tests.support.simulator import Simulation


def draw_case(seed, **choices):
    rng = Random(seed)
    choices = {
        "latency": [0.002, 0.05, 1],
        "sigma": [0.1, 0.7, 1.3],
        "concurrency": [1, 4, 40, 512],
        **choices,
    }
    return BurstCase(seed=seed, **{name: rng.choice(values) for name, values in choices.items()})


@pytest.mark.parametrize("seed", range(20))
def test_a_burst_of_50_requests_leaves_no_false_zero(seed):
    assert draw_case(seed, zero_share=[0, 0.2, 0.5, 0.9], burst_size=[50, 300]).run().wrong_keys == []


@pytest.mark.parametrize("seed", range(12))
def test_no_burst_leaves_a_false_zero_when_true_zeros_are_rare(seed):
    case = draw_case(seed, zero_share=[0, 0.01, 0.03], burst_size=[1, 3, 20], is_late=[False, True])
    assert case.run().wrong_keys == []


@pytest.mark.parametrize("zero_share", [0, 0.5, 0.9])
def test_a_burst_that_covers_one_batch_leaves_no_false_zero(zero_share):
    case = BurstCase(0.05, 1, 512, zero_share, burst_size=1, seed=0, term_count=4000, batch_size=100)
    assert case.run().wrong_keys == []


def test_a_burst_at_the_end_of_slow_requests_is_found_after_the_rechecks_are_spent():
    assert BurstCase(1, 0.1, 512, zero_share=0.2, burst_size=50, seed=0, is_late=True).run().wrong_keys == []


def test_a_burst_shorter_than_the_spread_of_latency_leaves_no_false_zero():
    service = ZeroBurst(1500, seconds=0.1, latency=0.05, sigma=0.8)
    assert Simulation(service, generate_words(3000)).run().wrong_keys == []
    assert service.false_zero_count > 100


@pytest.mark.parametrize("zero_share", [0, 0.03, 0.08, 0.5, 0.9])
@pytest.mark.parametrize("concurrency", [1, 512])
def test_verification_adds_at_most_a_tenth_to_a_healthy_service(zero_share, concurrency):
    simulation = BurstCase(0.05, 0.5, concurrency, zero_share, burst_size=0, seed=1).run()
    assert simulation.wrong_keys == []
    assert len(simulation.requested_keys) <= (1100 if zero_share else 1000)


def test_a_list_that_starts_with_its_zeros_finds_a_hit_early():
    simulation = Simulation(LogNormalService(), [*generate_words(700, "zero"), *generate_words(300)]).run()
    assert simulation.wrong_keys == [] and len(simulation.requested_keys) <= 1100


class EmptyReplica(LogNormalService):
    def __init__(self, routing, share=0.25, start=0, **options):
        super().__init__(sigma=0.5, **options)
        self.routing, self.share, self.start, self.request_count = routing, share, start, 0

    def is_false_zero(self, request):
        self.request_count += 1
        number = {"round robin": self.request_count, "connection": request.connection_id}.get(self.routing)
        is_empty = self.rng.random() < self.share if number is None else number % round(1 / self.share) == 0
        return is_empty and self.request_count > self.start


@pytest.mark.parametrize("routing", ["random", "round robin", "connection"])
@pytest.mark.parametrize(("term_count", "zero_share", "start"), [(30, 0.1, 0), (1000, 0, 0), (600, 0.5, 300)])
def test_a_replica_that_answers_zero_changes_no_count(routing, term_count, zero_share, start):
    terms = generate_terms(term_count, zero_share, Random(1))
    service = EmptyReplica(routing, start=start)
    assert Simulation(service, terms, max_concurrency=16).run().wrong_keys == []
    assert service.false_zero_count


def test_a_service_that_mostly_answers_zero_stops_the_job():
    simulation = Simulation(EmptyReplica("random", share=0.7), generate_words(3000))
    with pytest.raises(Stopped, match="inconsistent"):
        simulation.run()
    assert simulation.wrong_keys == []


class CachedOutage(LogNormalService):
    """After 1,000 requests the search gives 0 for 30 s, behind a cache of the latest queries."""

    def __init__(self, cache_size, obeys_no_cache):
        super().__init__()
        self.cache, self.cache_size, self.obeys_no_cache = OrderedDict(), cache_size, obeys_no_cache
        self.request_count, self.ends_at = 0, None

    def is_false_zero(self, request):
        self.request_count += 1
        if self.request_count == 1000:
            self.ends_at = request.arrival + 30
        is_cached = request.term in self.cache and not (request.no_cache and self.obeys_no_cache)
        if self.ends_at and request.arrival < self.ends_at and not is_cached:
            return True
        self.cache[request.term] = None
        if len(self.cache) > self.cache_size:
            self.cache.popitem(last=False)
        return False


@pytest.mark.parametrize("zero_share", [0, 0.5])
@pytest.mark.parametrize(("cache_size", "obeys_no_cache"), [(10_000, True), (500, False)])
def test_a_cache_does_not_hide_a_failed_search(zero_share, cache_size, obeys_no_cache):
    terms = generate_terms(2000, zero_share, Random(1))
    simulation = Simulation(CachedOutage(cache_size, obeys_no_cache), terms, max_concurrency=16).run()
    assert simulation.wrong_keys == []


@pytest.mark.parametrize("deleted", [generate_words(10)[:4], generate_words(10)[-4:]])
def test_terms_whose_documents_were_deleted_do_not_stop_the_job(deleted):
    sample = [(term, get_hit_count(term)) for term in generate_words(10)]
    simulation = Simulation(
        LogNormalService(),
        generate_words(50, "zero"),
        resume=ResumeState(sample),
        get_count=lambda term: 0 if term in deleted else get_hit_count(term),
    )
    assert {result.status for result in simulation.run().results.values()} == {"ok"}


def test_a_hundred_terms_with_no_hit_stop_the_job():
    simulation = Simulation(LogNormalService(), generate_words(100, "zero"))
    with pytest.raises(UsageError, match="--control"):
        simulation.run()
    assert simulation.results == {}


@pytest.mark.parametrize(("count", "control_key", "status"), [(99, None, "unchecked"), (300, "w", "ok")])
def test_zeros_are_unchecked_in_a_shorter_list_unless_there_is_a_control(count, control_key, status):
    simulation = Simulation(LogNormalService(), generate_words(count, "zero"), control_key=control_key).run()
    assert {result[:2] for result in simulation.results.values()} == {(0, status)}


def test_a_control_with_no_hits_stops_the_job():
    simulation = Simulation(LogNormalService(), ["zero"], control_key="zero1", is_control_trusted=False)
    with pytest.raises(UsageError, match="--control term has 0 hits"):
        simulation.run()


def test_a_job_that_runs_wholly_inside_a_burst_tries_again():
    assert Simulation(ZeroBurst(0, seconds=1.3, latency=0.001), generate_words(500)).run().wrong_keys == []


@pytest.mark.parametrize(
    ("terms", "seconds", "status"), [(["w", "zero"], 1001, "ok"), (["zero"], 61, "unchecked")]
)
def test_a_stream_releases_a_held_zero_while_its_input_is_idle(terms, seconds, status):
    options = {"input_interval": 1000, "is_stream": True, "max_outage": 60}
    simulation = Simulation(LogNormalService(), [*terms, "last"], **options).run(until=seconds)
    assert simulation.results["zero"].status == status
