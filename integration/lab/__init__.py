"""A real cluster in namespaces, for the integration tests, the end-to-end tests and the benchmarks."""
