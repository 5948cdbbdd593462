"""Print a path's byte tile, compiled for a CPU that has it: `NAME TRIPLE CPU`."""

import sys

from llvmlite import binding, ir

from knc_dask.search.kernels.lanes import F32, I64, read, write
from knc_dask.search.kernels.paths import BYTE_PATHS
from knc_dask.search.kernels.tiles import Tile, emit_rough_root


def compile_tile(name: str, triple: str, cpu: str) -> str:
    path = next(path for path in BYTE_PATHS if path.name == name)
    pointer = F32.as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, pointer, I64, I64, I64, pointer, pointer])
    function = ir.Function(ir.Module(), kind, "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    *operands, terms, out = function.args
    factors = read(builder, out, I64(0), ir.VectorType(F32, path.rows))
    smallest = Tile(path, builder, *operands).partials(True, terms, factors, out)
    write(builder, terms, I64(0), emit_rough_root(path, builder, smallest))
    builder.ret_void()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in path.features.split())
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    module = binding.parse_assembly(str(function.module))
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module)


if __name__ == "__main__":
    print(compile_tile(*sys.argv[1:]))
