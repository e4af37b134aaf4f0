"""IR becomes machine code. Equal functions are compiled once, and their code lives as long as something holds it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from tinygrad_nn.compiler.native.ir import Function
from tinygrad_nn.compiler.native.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

LOCK = threading.RLock()  # held while compiling, and across a fork so that no child starts halfway through
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@dataclass(eq=False)
class Code:
    """A compiled function. `engine` owns its memory."""

    address: int
    engine: llvm.ExecutionEngine


_compiled: weakref.WeakValueDictionary[tuple[Target, str], Code] = weakref.WeakValueDictionary()


def _new_machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=1, jit=True)


_machine = cache(_new_machine)


@cache
def _pass_builder(target: Target) -> llvm.PassBuilder:
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=0))


def object_code(functions: Sequence[Function], target: Target) -> bytes:
    """An object file that defines `function0`, `function1` and so on."""
    needs = {name: text for function in functions for name, text in function.needs.items()}
    definitions = [function.text(f"function{at}") for at, function in enumerate(functions)]
    machine = _machine(target)
    head = [f'target triple = "{machine.triple}"', f'target datalayout = "{machine.target_data}"']
    with (
        llvm.create_context() as context,
        llvm.parse_assembly("\n".join([*head, *needs.values(), *definitions]), context) as module,
    ):
        module.verify()
        # The IR is already vectorised and hoisted. All it needs is its variables put into registers.
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, _pass_builder(target))
        return machine.emit_object(module)


def link(functions: Sequence[Function], target: Target) -> list[Code]:
    """The code of each function."""
    keys = {function: (target, function.text("")) for function in set(functions)}
    with LOCK:
        found = {key: code for key in keys.values() if (code := _compiled.get(key))}
        if missing := {keys[function]: function for function in functions if keys[function] not in found}:
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
            engine.add_object_file(llvm.ObjectFileRef.from_data(object_code(list(missing.values()), target)))
            engine.finalize_object()
            for at, key in enumerate(missing):
                found[key] = _compiled[key] = Code(engine.get_function_address(f"function{at}"), engine)
    return [found[keys[function]] for function in functions]
