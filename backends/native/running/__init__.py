"""What a compiled program needs as it runs: threads, memory, state and call-outs."""
