"""The native back end: compiles regions of a graph to machine code with LLVM."""
