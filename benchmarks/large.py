"""1.5 million terms: peak memory, and the time to resume when nearly finished."""

import shutil
from dataclasses import dataclass, replace

from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.measure import measure_command
from benchmarks.servers.scripted import Handler, Request, run_server
from benchmarks.terms import Terms, generate_distinct_terms, get_term_number


@dataclass
class StopsResponding(Handler):
    """Responds to no term from `first_number` on, and logs an event after the journal's next commit."""

    first_number: int

    def handle_request(self, request: Request) -> None:
        if get_term_number(request.term) < self.first_number:
            request.send_count()
        else:
            request.service.call_later(1.5, request.record_event, "stalled")


def run_suite(bench: Bench) -> None:
    """The large job is killed before its last 0.1%, so one long run gives both figures."""
    job_directory, backup_directory = bench.directory / "job", bench.directory / "backup"
    job_directory.mkdir()
    terms = Terms(job_directory / "terms.txt", generate_distinct_terms(bench.scale_size(1_500_000)))
    remaining_count = len(terms) // 1000 + 1

    def restore_backup() -> None:
        shutil.rmtree(job_directory)
        shutil.copytree(backup_directory, job_directory)
        server.restart(Handler())

    with run_server(Handler()) as server:
        tenth = peers.create_crawler(terms.take_first(len(terms) // 10), server.url)
        small = bench.compare("a tenth of the terms", [tenth], unit="terms", runs=1)["crawler"]

        job = peers.create_crawler(terms, server.url)
        job.prepare_run()
        server.restart(StopsResponding(len(terms) - remaining_count))
        killed = measure_command(job.command, stop=lambda _: "stalled" in server.get_events())
        bench.report_check(f"the job ran until it was killed, after {killed.wall:.0f} s", killed.status < 0)
        shutil.copytree(job_directory, backup_directory)

        resume = replace(
            job, before=restore_backup, after=lambda _: {"requests": len(server.get_statistics().status)}
        )
        title = f"resumed with {remaining_count:,} terms remaining"
        resumed = bench.compare(title, [resume], unit="terms")["crawler"]

    bench.report_target("peak MB", killed.peak_mb, at_most=150)
    bench.report_target(
        "peak memory, times that for a tenth of the terms", killed.peak_mb / small.peak_mb, at_most=1.2
    )
    bench.report_target("peak MB when resuming", resumed.peak_mb, at_most=150)
    bench.report_target("seconds to resume and finish", resumed.wall, at_most=15)
