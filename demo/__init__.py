"""The demo, and the live-node utilities that the tests and benchmarks share."""
