"""Without a GPU: what each penalty would ask of one, and whether its Triton programs compile.

    python -m benchmarks.launches [--model resnet18] [--compile]

It runs on the meta device, which takes a GPU's routes and computes nothing. It exits 1 if a method needs more
launches than `--most`, or if a program does not compile for a card or fit its shared memory.
"""

import argparse
import collections
import sys
from unittest import mock

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import kernbench
from kernbench.models import resnets
from kernbench.regularizers.backends.programs import launch
from kernbench.regularizers.methods.registry import penalties

SHARED_BYTES = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}  # for one block, from NVIDIA's tuning guides


class Launches(TorchDispatchMode):
    """Counts the operators that are neither views nor bare allocations. A Triton program shows as one."""

    def __init__(self):
        super().__init__()
        self.operators = collections.Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if not function.is_view and "empty" not in name and name != "_unsafe_view":
            self.operators[name] += 2 if name in ("constant_pad_nd", "dot") else 1  # these start two kernels
        return function(*args, **(kwargs or {}))


def value_and_gradient(model, method):
    regularizer = kernbench.Regularizer(model, method)
    return lambda: torch.autograd.grad(regularizer(), [layer.module.weight for layer in regularizer.layers])


def count(model, method):
    work = value_and_gradient(model, method)
    work()  # makes the constants, which are kept
    with Launches() as seen:
        work()
    return seen.operators


def started_programs(model, methods):
    """Each program that the methods start, with its arguments."""
    with mock.patch.object(launch, "launch") as started:
        for method in methods:
            value_and_gradient(model, method)()
    return [(call.args[0], call.args[2:], call.kwargs) for call in started.call_args_list]


def compile_for(capability, programs):
    """By program, how many variants there are and the most shared memory that one needs.

    A variant is specialised to its arguments just as at a launch.
    """
    target = GPUTarget("cuda", capability, 32)
    backend, found = make_backend(target), collections.defaultdict(dict)
    for program, arguments, constants in programs:
        bind = create_function_from_signature(program.signature, program.params, backend)
        bound, specialisation, options = bind(*arguments, **constants)
        variant = repr((specialisation, options))
        if variant not in found[program.__name__]:
            options, *source = program._pack_args(backend, constants, bound, specialisation, options)
            kernel = triton.compile(ASTSource(program, *source), target, vars(options))
            found[program.__name__][variant] = kernel.metadata.shared
    return {name: (len(variants), max(variants.values())) for name, variants in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--most", type=int, default=150)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    with torch.device("meta"):
        model = resnets.build(given.model, 3, 100).to(memory_format=torch.channels_last)
    methods, failed = [name for name, method in penalties().items() if not method.penalty.on_host], False
    for method in methods:
        launches = count(model, method).total()
        print(f"{method:6}{launches:5} launches")
        failed |= launches > given.most
    for capability, room in SHARED_BYTES.items() if given.compile else ():
        for name, (variants, shared) in compile_for(capability, started_programs(model, methods)).items():
            print(f"sm_{capability} {name:14}{variants:3} variants, {shared / 1024:4.0f} of {room >> 10} KiB shared")
            failed |= shared > room
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
