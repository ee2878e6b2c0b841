"""The LLVM passes that emitted code goes through.

Numba simplifies each function, and then runs two pipelines on the whole module. One run gives the same loops.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, config


class OptimisingLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        first = binding.create_new_module_pass_manager()
        first.add_dead_code_elimination_pass()
        first.add_sroa_pass()
        first.add_dead_arg_elimination_pass()
        first.add_refprune_pass(binding.RefPruneSubpasses.PER_BB)
        first.run(self._final_module, builder)
        builder = self._codegen._pass_builder(opt=min(config.OPT, 2))
        main = builder.getModulePassManager()
        main.add_refprune_pass(binding.RefPruneSubpasses.PER_BB)  # which drops the counting of null references
        main.run(self._final_module, builder)
