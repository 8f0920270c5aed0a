"""From a request to a program: prune, inline, fold, schedule."""
