"""A `Function` for an NVIDIA GPU: LLVM emits PTX, which the driver loads through NVIDIA's bindings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from llvmlite import binding, ir

from surrogate_core.flows.kernels.jit import INT64, Function, Index
from surrogate_core.flows.kernels.vector import INT32

BLOCK_THREADS = 128
TRIPLE, MIN_ARCHITECTURE = "nvptx64-nvidia-cuda", "sm_70"


class CudaFunction(Function):
    """It has one size, and runs one thread for each index below it."""

    def __init__(self, pointer_count: int, device: torch.device) -> None:
        super().__init__(pointer_count, 1, width=1)
        self.device = device
        self.builder.module.triple, self.builder.function.calling_convention = TRIPLE, "ptx_kernel"

    @contextmanager
    def loop_over_vectors(self, size: Index) -> Iterator[Index]:
        yield (self._read_register("ctaid") * BLOCK_THREADS + self._read_register("tid")).minimum(size + -1)

    def _read_register(self, name: str) -> Index:
        builder = self.builder
        read = builder.module.declare_intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}.x", fnty=ir.FunctionType(INT32, []))
        return Index(builder, builder.zext(builder.call(read, []), INT64))

    def emit_ptx(self) -> str:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        machine = binding.Target.from_triple(TRIPLE).create_target_machine(MIN_ARCHITECTURE, codemodel="default")
        return machine.emit_assembly(self.optimise(machine))

    def compile(self) -> Callable[..., None]:
        from cuda.bindings import driver  # installed with PyTorch's CUDA builds alone

        with torch.cuda.device(self.device):
            (module,) = _check_status(*driver.cuModuleLoadData(self.emit_ptx().encode() + b"\0"))
            (kernel,) = _check_status(*driver.cuModuleGetFunction(module, b"kernel"))

        def launch(*arguments: int) -> None:
            grid, block = (-(-arguments[-1] // BLOCK_THREADS), 1, 1), (BLOCK_THREADS, 1, 1)
            stream = torch.cuda.current_stream(self.device).cuda_stream
            with torch.cuda.device(self.device):
                _check_status(
                    *driver.cuLaunchKernel(kernel, *grid, *block, 0, stream, (arguments, self.argument_types), 0)
                )

        return launch


def _check_status(status: Any, *results: Any) -> tuple[Any, ...]:
    if status:
        raise RuntimeError(f"The CUDA driver returned {status.name}.")
    return results
