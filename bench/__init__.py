"""sonde's benchmarks, which `make bench` runs.

Each module of bench/topics has a docstring, which is its heading, and a function
`measure(lab)` that yields Figures. Its programs are in bench/programs, and the lab that runs them
is that of tests/e2e/harness.py. A goal is a ratio to a peer in the same run wherever it can be.
"""
