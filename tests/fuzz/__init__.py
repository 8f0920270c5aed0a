"""Fuzzers. The tests here run a few seeded inputs of each; run.py runs as many as time allows."""
