"""Whole processes, side by side. `python -m benchmarks --help` lists the sections."""
