"""Turn LLVM assembly into functions in this process. Each distinct text is compiled once."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ...schemas import paging
from . import cache
from .emit import ENTRY
from .target import LLVM_LOCK, Target

_addresses: dict[str, int] = {}


def load(texts: Iterable[str], target: Target, check: Callable[[], None]) -> dict[str, int]:
    """Return the address of each text's function. Code stays loaded until the process ends."""
    compiler = f"{target} {llvmlite.__version__} {llvm.llvm_version_info}"
    keys = {x: hashlib.sha256(f"{compiler} {x}".encode()).hexdigest() for x in dict.fromkeys(texts)}
    if missing := {key: text for text, key in keys.items() if key not in _addresses}:
        directory = cache.private_directory()
        objects = {key: cache.read(directory, key) if directory else None for key in missing}
        absent = [key for key, code in objects.items() if code is None]
        for key in absent:
            check()
            objects[key] = code = _compile(missing[key].replace(ENTRY, f"opweave_{key}"), target)
            if directory:
                cache.write(directory, key, code)
        _link(objects, target)
        if directory and absent:
            cache.trim(directory)
    return {text: _addresses[key] for text, key in keys.items()}


def release_llvm() -> None:
    """LLVM's own code takes tens of megabytes, and can be read again if it is needed."""
    function = ctypes.CDLL(llvm.ffi.lib._name).LLVMPY_ParseAssembly
    paging.release_code(ctypes.cast(function, ctypes.c_void_p).value or 0)


def _compile(text: str, target: Target) -> bytes:
    with LLVM_LOCK:  # For one kernel at a time, so that a fork or another thread waits little.
        machine = target_machine(target)
        code: bytes = machine.emit_object(optimised(text, machine))
        return code


def _link(objects: Mapping[str, bytes | None], target: Target) -> None:
    with LLVM_LOCK:
        engine, new = _engine(target), [key for key in objects if key not in _addresses]
        for key in new:  # All at once, so that an interrupt leaves no symbol half loaded.
            engine.add_object_file(llvm.ObjectFileRef.from_data(objects[key]))
        engine.finalize_object()
        _addresses.update({key: engine.get_function_address(f"opweave_{key}") for key in new})


def optimised(text: str, machine: Any) -> Any:
    """Parse and optimize a module.

    Kernels are already vectorized and unrolled, so few passes run.
    """
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _new_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, codemodel="jitdefault", jit=True
    )


target_machine = functools.cache(_new_machine)


@functools.cache
def _engine(target: Target) -> Any:
    llvm.check_jit_execution()  # Some systems forbid executable memory.
    # An engine takes ownership of its machine, so it gets one of its own.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
