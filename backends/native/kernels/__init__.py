"""The kinds of step, each with the code that it emits."""
