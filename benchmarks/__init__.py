"""Benchmarks of celery-allot beside its peers. docs/performance.md gives the method."""
