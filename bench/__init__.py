"""Benchmarks of Neso against its peers. Run them with `make bench`."""
