"""Numba dispatchers that optimize and emit machine code only for the kernel that Python calls.

Numba compiles every callee to machine code, with its own callees inlined, before it inlines that into the caller. The
engine's kernels nest eight deep, so most of that work is repeated and discarded. Numba has no option to skip it.
"""

from functools import cached_property
from typing import Any

from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _LinkOnlyLibrary(JITCodeLibrary):
    """The LLVM IR of a callee, which is linked into its callers and never executed on its own."""

    def _optimize_final_module(self) -> None:
        """Leave inlining and the module passes to the outermost caller."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _CalleeCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        self.state.flags.no_compile = self.state.flags.no_cpython_wrapper = True
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "callee")
        return super().define_pipelines()


class _CalleeDispatcher(CPUDispatcher):
    def get_call_template(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        """Resolve a call without specializing on literal arguments, which LLVM propagates after inlining."""
        return super().get_call_template(
            tuple(map(types.unliteral, args)), {name: types.unliteral(value) for name, value in kws.items()}
        )

    def add_overload(self, compile_result: Any) -> None:
        if not self.targetoptions["forceinline"]:
            compile_result.library.get_function(compile_result.fndesc.llvm_func_name).add_function_attribute("noinline")
        key = object()  # Numba identifies an implementation by its entry point, and a callee has none
        self.overloads[tuple(compile_result.signature.args)] = compile_result._replace(entry_point=key)
        self.targetctx.insert_user_function(key, compile_result.fndesc, [compile_result.library])


class KernelDispatcher(CPUDispatcher):
    """The dispatcher of a kernel for calls from Python. Calls from other kernels resolve to a `_CalleeDispatcher`."""

    is_inlined = True
    """Whether LLVM inlines the kernel at every call, or at none."""

    @cached_property
    def _callee_dispatcher(self) -> _CalleeDispatcher:
        target_options = self.targetoptions | {"forceinline": self.is_inlined}
        return _CalleeDispatcher(self.py_func, targetoptions=target_options, pipeline_class=_CalleeCompiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee_dispatcher)
