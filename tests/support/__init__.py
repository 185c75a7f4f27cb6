"""The tests, fixtures and benchmarks share these helpers."""
