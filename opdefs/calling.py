"""The calling convention that shape rules and kernels share.

Inputs come by position, one for each of the OpDef's arguments, with a list for a list argument.
Attrs come by keyword, and only those that the function names. It returns its one output, or a
tuple with an entry for each output argument.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .binding import Binding, group, ungroup


@functools.lru_cache(maxsize=4096)
def keywords_of(function: Callable[..., Any]) -> frozenset[str] | None:
    """The keyword-only parameters, or None for a function that takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Built-ins may have no signature.
        return frozenset()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def attrs_for(wanted: frozenset[str] | None, binding: Binding) -> dict[str, Any]:
    return {
        name: binding.attrs[name] for name in binding.spec.attrs if wanted is None or name in wanted
    }


def with_keywords(function: Any, keywords: dict[str, Any]) -> Callable[..., Any]:
    """Bind attrs to a kernel: a class takes them when it is made, and a function at every call."""
    if isinstance(function, type):
        return function(**keywords)
    return functools.partial(function, **keywords) if keywords else function


def flattened(function: Callable[..., Any], binding: Binding) -> Callable[..., Any]:
    """Wrap a function to take flat inputs, and return one output or a flat sequence of them."""
    inputs, outputs = binding.input_layout, binding.output_layout
    if binding.spec.has_list_input:
        by_argument = function

        def function(*flat: Any) -> Any:
            return by_argument(*group(flat, inputs))

    if outputs and all(length is None for length in outputs):
        return function
    is_lone = len(binding.output_dtypes) == 1

    def with_flat_outputs(*flat: Any) -> Any:
        result = function(*flat)
        grouped: Sequence[Any] = (result,) if len(outputs) == 1 else result if outputs else ()
        results = ungroup(grouped, outputs)
        return results[0] if is_lone and len(results) == 1 else results

    return with_flat_outputs
