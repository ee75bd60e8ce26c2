"""Loops and memory access around `Vector` arithmetic, compiled in memory for this processor by llvmlite."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import binding, ir

from surrogate_core.flows.kernels.vector import FLOAT, INT32, Vector, make_constant

INT64, POINTER = ir.IntType(64), ir.PointerType()

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_FEATURES = binding.get_host_cpu_features()
REGISTER_WIDTH = 16 if _FEATURES.get("avx512f") else 8
"""The number of float32 values in a SIMD register. LLVM splits a wider `Vector` over several registers."""


@dataclass
class Index:
    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: "Index | int") -> "Index":
        return Index(self.builder, self.builder.add(self.value, _convert(other)))

    def __mul__(self, other: "Index | int") -> "Index":
        return Index(self.builder, self.builder.mul(self.value, _convert(other)))

    def minimum(self, other: "Index") -> "Index":
        is_less = self.builder.icmp_signed("<", self.value, other.value)
        return Index(self.builder, self.builder.select(is_less, self.value, other.value))


def _convert(index: Index | int) -> ir.Value:
    return index.value if isinstance(index, Index) else INT64(index)


@dataclass
class Pointer:
    """To float32 values. `pointer[offset]` loads or stores the `width` values from `offset` on."""

    builder: ir.IRBuilder
    value: ir.Value
    width: int

    def __add__(self, offset: Index | int) -> "Pointer":
        return Pointer(self.builder, self.builder.gep(self.value, [_convert(offset)], source_etype=FLOAT), self.width)

    def __getitem__(self, offset: Index | int) -> Vector:
        kind = ir.VectorType(FLOAT, self.width)
        return Vector(self.builder, self.builder.load((self + offset).value, typ=kind, align=4))

    def __setitem__(self, offset: Index | int, vector: Vector) -> None:
        self.builder.store(vector.value, (self + offset).value, align=4)

    def broadcast(self, offset: Index | int) -> Vector:
        """The one value at `offset`, in every lane."""
        return _broadcast(self.builder, self.builder.load((self + offset).value, typ=FLOAT), self.width)

    def store_sum(self, offset: Index, vector: Vector) -> None:
        """Store the sum of the lanes as one value."""
        signature = ir.FunctionType(FLOAT, [FLOAT, vector.value.type])
        reduction = self.builder.module.declare_intrinsic(f"llvm.vector.reduce.fadd.v{self.width}f32", fnty=signature)
        total = self.builder.call(reduction, [FLOAT(-0.0), vector.value], fastmath=["reassoc"])
        self.builder.store(total, (self + offset).value)


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> Vector:
    single = builder.insert_element(make_constant(FLOAT(0), width), scalar, INT32(0))
    return Vector(builder, builder.shuffle_vector(single, single, make_constant(INT32(0), width)))


class Function:
    """A function under construction, whose arguments are `pointers` and then `sizes`."""

    def __init__(self, pointer_count: int, size_count: int, width: int) -> None:
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * pointer_count + [INT64] * size_count)
        function = ir.Function(ir.Module(), signature, "kernel")
        self.builder, self.width = ir.IRBuilder(function.append_basic_block()), width
        self.pointers = [Pointer(self.builder, value, width) for value in function.args[:pointer_count]]
        self.sizes = [Index(self.builder, value) for value in function.args[pointer_count:]]
        self.argument_types = (ctypes.c_void_p,) * pointer_count + (ctypes.c_int64,) * size_count

    def allocate(self, vector_count: Index | int = 1) -> Pointer:
        """Stack memory. LLVM keeps a single vector in registers."""
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(ir.VectorType(FLOAT, self.width), _convert(vector_count))
        memory.type = POINTER
        return Pointer(self.builder, memory, self.width)

    def make_zeros(self) -> Vector:
        return Vector(self.builder, make_constant(FLOAT(0), self.width))

    def mask_remainder(self, size: Index) -> Vector:
        """1 in the first `size % width` lanes, and 0 in the others."""
        remainder = self.builder.sitofp(self.builder.urem(size.value, INT64(self.width)), FLOAT)
        lanes = ir.Constant(ir.VectorType(FLOAT, self.width), [FLOAT(lane) for lane in range(self.width)])
        return _broadcast(self.builder, remainder, self.width) > Vector(self.builder, lanes)

    def get_remainder(self, size: Index) -> Index:
        return Index(self.builder, self.builder.urem(size.value, INT64(self.width)))

    @contextmanager
    def loop(self, stop: Index, step: int = 1, start: Index | int = 0) -> Iterator[Index]:
        """`for index in range(start, stop, step)`, where that range is not empty."""
        builder = self.builder
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(INT64)
        yield Index(builder, index)
        following, after = builder.add(index, INT64(step)), builder.append_basic_block()
        index.add_incoming(_convert(start), before)
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop.value), body, after)
        builder.position_at_end(after)

    @contextmanager
    def loop_over_vectors(self, size: Index) -> Iterator[Index]:
        """The offset of each vector in `size >= width` values. The last vector overlaps the one before it."""
        with self.loop(size, self.width) as offset:
            yield offset.minimum(size + -self.width)

    def optimise(self, machine: binding.TargetMachine) -> binding.ModuleRef:
        self.builder.ret_void()
        module, passes = binding.parse_assembly(str(self.builder.module)), binding.create_new_module_pass_manager()
        module.verify()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        return module

    def compile(self) -> Callable[..., None]:
        """The machine code, as a function of addresses and sizes that releases the GIL."""
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), _FEATURES.flatten(), jit=True
        )
        engine = binding.create_mcjit_compiler(self.optimise(machine), machine)
        engine.finalize_object()
        function = ctypes.CFUNCTYPE(None, *self.argument_types)(engine.get_function_address("kernel"))
        function.engine = engine  # type: ignore[attr-defined]  # the engine owns the machine code
        return function
