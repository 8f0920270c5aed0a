"""Turn LLVM assembly into functions in this process. Each distinct text is compiled once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from . import cache
from .emit import ENTRY
from .target import LLVM_LOCK, Target

_addresses: dict[str, int] = {}


def load(texts: Iterable[str], target: Target) -> dict[str, int]:
    """Return the address of each text's function. Code stays loaded until the process ends."""
    compiler = f"{target} {llvmlite.__version__} {llvm.llvm_version_info}"
    keys = {x: hashlib.sha256(f"{compiler} {x}".encode()).hexdigest() for x in dict.fromkeys(texts)}
    with LLVM_LOCK:
        if missing := {key: text for text, key in keys.items() if key not in _addresses}:
            _load_missing(missing, target)
        return {text: _addresses[key] for text, key in keys.items()}


def _load_missing(texts: dict[str, str], target: Target) -> None:
    engine, directory = _engine(target), cache.private_directory()
    objects, compiled_any = [], False
    for key, text in texts.items():
        code = cache.read(directory, key) if directory else None
        if code is None:
            machine = target_machine(target)
            code = machine.emit_object(optimised(text.replace(ENTRY, f"opweave_{key}"), machine))
            compiled_any = True
            if directory:
                cache.write(directory, key, code)
        objects.append(code)
    for code in objects:  # Only now, so that an interrupt leaves no symbol half loaded.
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _addresses.update({key: engine.get_function_address(f"opweave_{key}") for key in texts})
    if directory and compiled_any:
        cache.trim(directory)


def optimised(text: str, machine: Any) -> Any:
    """Parse and tidy a module. Kernels are already vectorized and unrolled, so little is left."""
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
