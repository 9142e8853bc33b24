"""Search services on loopback, for the benchmarks."""
