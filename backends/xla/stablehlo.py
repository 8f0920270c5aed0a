"""Read StableHLO modules, and make jax functions of them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import mlir as artifacts
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.attrs import public_attr
from ...schemas.errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from ...schemas.shapes import Shape
from .jax_config import tensorflow_semantics

_ARTIFACT_MAGIC = b"ML\xefR"
_TOKEN = "!stablehlo.token"
_MAX_NESTING = 50
_TYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64"}
_TYPES |= {"complex<f64>": "complex128", **{f"f{n}": f"float{n}" for n in (16, 32, 64)}}
_TYPES |= {f"{u}i{n}": f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
_ELEMENTS = {dtypes.as_dtype(name).numpy: text for text, name in _TYPES.items()}
# Other targets can call back into the process, and a model file is data.
_HARMLESS_CALLS = re.compile(
    r"shape_assertion|Sharding|ApproxTopK|stablehlo\.dynamic_\w+|mhlo\.(erf|tan|topk)"
    r"|(lapack|cu|cusolver|cublas)_\w+_ffi"
)


@contextlib.contextmanager
def _reading(source: bytes | str) -> Iterator[Any]:
    with mlir.make_ir_context(), ir.Location.unknown():
        try:
            if isinstance(source, bytes) and source.startswith(_ARTIFACT_MAGIC):
                yield artifacts.deserialize_portable_artifact(source)
            else:
                yield ir.Module.parse(source)
        except (ir.MLIRError, jax.errors.JaxRuntimeError, ValueError, TypeError) as error:
            problem = " ".join(str(error).split())
            raise InvalidArgumentError(f"cannot use the StableHLO module: {problem:.400}") from None


def _serialized(module: Any) -> bytes:
    requirement = stablehlo.StablehloCompatibilityRequirement.WEEK_4
    version = stablehlo.get_version_from_compatibility_requirement(requirement)
    return artifacts.serialize_portable_artifact(module, version, True)


def _main(module: Any) -> Any:
    symbols = ir.SymbolTable(module.operation)
    if "main" not in symbols or not isinstance(symbols["main"], func.FuncOp):
        raise InvalidArgumentError("the StableHLO module has no function named 'main'")
    return symbols["main"]


def _fact(tensor_type: Any) -> Fact:
    if (
        not isinstance(tensor_type, ir.RankedTensorType)
        or str(tensor_type.element_type) not in _TYPES
    ):
        raise UnimplementedError(f"cannot pass {tensor_type} to or from a StableHLO module")
    dtype = dtypes.as_dtype(_TYPES[str(tensor_type.element_type)])
    return Fact(dtype, Shape([None if size < 0 else size for size in tensor_type.shape]))


def as_artifact(source: bytes | str) -> bytes:
    if isinstance(source, bytes) and source.startswith(_ARTIFACT_MAGIC):
        return source
    with _reading(source) as module:
        return _serialized(module)


def as_text(artifact: bytes) -> str:
    with _reading(artifact) as module:
        return str(module)


def without_locations(artifact: bytes) -> bytes:
    """They would tell of the machine's paths, and make equal functions differ."""
    with _reading(artifact) as module:
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        return _serialized(module)


def signature_of(artifact: bytes) -> tuple[list[Fact], list[Fact]]:
    with _reading(artifact) as module:
        signature = _main(module).type
        inputs, outputs = _without_tokens(signature.inputs), _without_tokens(signature.results)
        return list(map(_fact, inputs)), list(map(_fact, outputs))


def passed_arguments(binding: Binding) -> dict[int, int]:
    """For each result of an XlaCallModule op that is one of its inputs, that input's position."""
    with _reading(public_attr(binding.attrs["module"])) as module:
        symbols, main = ir.SymbolTable(module.operation), _main(module)
        known: dict[str, list[int | None]] = {}

        def passed_by(name: str, depth: int) -> list[int | None]:
            if name not in known and depth < _MAX_NESTING:
                known[name] = []  # In case it calls itself.
                for block in symbols[name].body.blocks:
                    known[name] = [origin(x, depth) for x in [*block.operations][-1].operands]
                    break
            return known.get(name, [])

        def origin(value: Any, depth: int) -> int | None:
            while not isinstance(value.owner, ir.Block):
                op, index = value.owner, ir.OpResult(value).result_number
                is_call = op.operation.name == "func.call"
                passed = passed_by(op.attributes["callee"].value, depth + 1) if is_call else []
                if index >= len(passed) or passed[index] is None:
                    return None
                value = op.operands[passed[index]]
            return int(ir.BlockArgument(value).arg_number)

        extra = len(main.type.inputs) - len(binding.input_dtypes)
        pairs = zip(passed_by("main", 0), main.type.results, strict=False)
        found = [position for position, kind in pairs if str(kind) != _TOKEN]
        return {i: x - extra for i, x in enumerate(found) if x is not None and x >= extra >= 0}


def _without_tokens(types: Sequence[Any]) -> list[Any]:
    return [x for x in types if str(x) != _TOKEN]


def signature_of_export(exported: Any) -> tuple[list[Fact], list[Fact]]:
    """That of the exported function. Its module may lack arguments, and take a platform's index."""
    inputs = []
    for value in exported.in_avals:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with tensorflow_semantics():
                value = jax.eval_shape(jax.random.key_data, value)
        if value.dtype not in _ELEMENTS:
            raise UnimplementedError(f"cannot pass {value.dtype} to a StableHLO module")
        sizes = [size if isinstance(size, int) else None for size in value.shape]
        inputs.append(Fact(dtypes.of_numpy(value.dtype), Shape(sizes)))
    return inputs, signature_of(exported.mlir_module_serialized)[1]


def _as_function(artifact: bytes, platform: str) -> Any:
    """jax has no way in for a bare module, so an export of its own lends the description."""
    inputs, outputs = signature_of(artifact)
    specs = [jax.ShapeDtypeStruct(x.shape.sizes, x.dtype.numpy) for x in inputs]

    def blank(*arguments: Any) -> Any:
        return [jnp.zeros(x.shape.sizes, x.dtype.numpy) for x in outputs]

    platforms = ["cpu" if platform == "cpu" else jax.export.default_export_platform()]
    like = jax.export.export(jax.jit(blank, keep_unused=True), platforms=platforms)(*specs)
    return dataclasses.replace(like, mlir_module_serialized=artifact).call


def on_cpu(binding: Binding) -> Callable[[Sequence[Any]], list[Any]]:
    """An XlaCallModule op as a function of numpy arrays."""
    compiled = jax.jit(lambda arrays: called(binding, arrays, "cpu"))

    def run(arrays: Sequence[Any]) -> list[Any]:
        try:
            with tensorflow_semantics(), jax.default_device(jax.devices("cpu")[0]):
                return list(map(np.asarray, compiled(arrays)))
        except (jax.errors.JaxRuntimeError, TypeError) as error:
            raise InvalidArgumentError(f"cannot run its module: {error!s:.400}") from None

    return run


def called(binding: Binding, arguments: Sequence[Any], platform: str) -> list[Any]:
    """Trace an XlaCallModule op."""
    attrs = binding.attrs
    if attrs["function_list"] or attrs["dim_args_spec"]:
        raise UnimplementedError("does not support function_list or dim_args_spec")
    platforms = [x.upper() for x in attrs["platforms"]]
    own = "CPU" if platform == "cpu" else jax.export.default_export_platform().upper()
    if platforms and own not in platforms and "platform" not in attrs["disabled_checks"]:
        raise NotFoundError(f"has a module for {platforms}, which cannot run on {own}")
    index = (platforms.index(own) if own in platforms else 0) if len(platforms) > 1 else None
    types = tuple((x.shape, x.dtype) for x in arguments)
    artifact = _refined(public_attr(attrs["module"]), types, index)
    if (returned := [x.dtype for x in signature_of(artifact)[1]]) != list(binding.output_dtypes):
        raise InvalidArgumentError(
            f"declares {list(attrs['Tout'])}, but the module gives {returned}"
        )
    return _as_function(artifact, platform)(*arguments)


@functools.lru_cache(maxsize=8)
def _refined(source: bytes, types: tuple[Any, ...], platform_index: int | None) -> bytes:
    """The module behind a `main` with static shapes, and no arguments but the tensors."""
    with _reading(source) as module:
        _check_calls(module)
        _check_single_device(module)
        inner = _main(module)
        ir.SymbolTable.set_symbol_name(inner, "_opweave_callee")
        ir.SymbolTable.set_visibility(inner, "private")
        extra = len(inner.type.inputs) - len(types)
        wanted = list(map(_fact, inner.type.inputs[max(extra, 0) :]))
        fits = extra >= 0 and all(
            fact.dtype.numpy == dtype and fact.shape.is_compatible_with(shape)
            for fact, (shape, dtype) in zip(wanted, types, strict=True)
        )
        if not fits:
            given = [f"{dtype}{list(shape)}" for shape, dtype in types]
            raise InvalidArgumentError(f"the module takes {wanted}, but got {', '.join(given)}")
        static = [ir.RankedTensorType.get(s, ir.Type.parse(_ELEMENTS[t])) for s, t in types]
        results = _without_tokens(inner.type.results)
        outer = func.FuncOp(
            "main", (static, results), visibility="public", ip=ir.InsertionPoint(module.body)
        )
        with ir.InsertionPoint(outer.add_entry_block()):
            operands = [_implicit(x, platform_index) for x in inner.type.inputs[:extra]]
            operands += map(stablehlo.convert, inner.type.inputs[extra:], outer.arguments)
            returned = func.CallOp(inner, operands).results
            func.ReturnOp([x for x in returned if str(x.type) != _TOKEN])
        module.operation.verify()
        refined = artifacts.refine_polymorphic_shapes(
            mlir.module_to_bytecode(module),
            enable_shape_assertions=True,
            validate_static_shapes=True,
            enable_shardy=True,
        )
        return _serialized(ir.Module.parse(refined))


def _implicit(argument_type: Any, platform_index: int | None) -> Any:
    if str(argument_type) == _TOKEN:
        return stablehlo.create_token()
    if platform_index is None:
        raise InvalidArgumentError("the module takes more arguments than it was given")
    value = np.array(platform_index, _fact(argument_type).dtype.numpy)
    return stablehlo.constant(ir.DenseElementsAttr.get(value, type=argument_type.element_type))


def _check_single_device(module: Any) -> None:
    attributes = module.operation.attributes
    for name in ("mhlo.num_partitions", "mhlo.num_replicas"):
        if name in attributes and (count := ir.IntegerAttr(attributes[name]).value) > 1:
            raise UnimplementedError(f"cannot run a module for {count} devices")


def _check_calls(module: Any) -> None:
    refused = []

    def visit(op: Any) -> Any:
        if op.name == "stablehlo.custom_call":
            target = op.attributes["call_target_name"].value
            refused.extend([] if _HARMLESS_CALLS.fullmatch(target) else [target])
        elif op.name.removeprefix("stablehlo.") in ("infeed", "outfeed", "send", "recv"):
            refused.append(op.name)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    if refused:
        raise PermissionDeniedError(f"the module calls {refused[0]!r:.80}, which is outside XLA")
