"""`run` on a Dask cluster.

Each worker runs a `LocalExecutor` in a `WorkerSession`. The `DistributedExecutor` stays with the journal and
the output, and exchanges a `WorkRequest` for a `WorkResponse` with each session a few times a second.

These are calls to a chosen worker, not Dask tasks. A task would wait for its slowest key, and Dask would
be free to move or repeat it, outside that worker's share of the limits.
"""
