"""What tests, fixtures and benchmarks share."""
