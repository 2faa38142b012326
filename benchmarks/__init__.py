"""Times vkasync on workloads with known answers. Run it with `python -m benchmarks`."""
