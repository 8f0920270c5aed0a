"""Functions: tracing, FunctionDef conversion, inlining and structured control flow."""
