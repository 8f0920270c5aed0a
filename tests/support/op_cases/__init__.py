"""Seeded generators of op calls, one module for each family.

A generator takes an op type and a `Draw`, and returns a `Case`. Its attrs are valid. Its inputs
need not be: what TensorFlow refuses, opweave must refuse too.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import opweave as ow
from support.draw import Draw

_generators = {}


class Case(NamedTuple):
    program: Callable
    """Takes a tensor for each input, applies `ops.raw` ops in order, and returns tensors."""
    inputs: list
    """Arrays, or eager tensors where numpy has no such dtype."""
    tolerance: float | None = None
    """Relative and absolute. None suits the dtype; 0 compares the signs of zeros too."""

    def within(self, tolerance):
        return self._replace(tolerance=tolerance)


def program(function, *inputs):
    return Case(function, [ow.ops.constant(value) for value in inputs])


def call(op_type, *arguments, **attrs):
    """One op. Pass a list of arrays for a list argument."""
    inputs = ow.get_op_def(op_type).input_arg
    is_list = [bool(x.number_attr or x.type_list_attr) for x in inputs]
    groups = [list(x) if many else [x] for x, many in zip(arguments, is_list, strict=True)]

    def apply(*tensors):
        rest = iter(tensors)
        grouped = [[next(rest) for _ in group] for group in groups]
        grouped = [x if many else x[0] for x, many in zip(grouped, is_list, strict=True)]
        return getattr(ow.ops.raw, op_type)(*grouped, **attrs)

    return program(apply, *[value for group in groups for value in group])


def generates(*op_types):
    """Register the decorated generator for each of these ops."""

    def register(generator):
        family = generator.__module__.rpartition(".")[2]
        for op_type in op_types:
            assert op_type not in _generators, f"{op_type} has two generators"
            _generators[op_type] = family, generator
        return generator

    return register


@functools.cache
def families():
    """The op types of each module."""
    found = {}
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for op_type, (family, _) in _generators.items():
        found.setdefault(family, []).append(op_type)
    return found


def generate(op_type, seed):
    families()
    with np.errstate(all="ignore"):
        return _generators[op_type][1](op_type, Draw(op_type, seed))
