"""Triton kernels for the plug-in's tests, and a way to compile them with no GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice


@triton.jit
def scaled_add(x, y, result, size, scale, negate, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    total = tl.load(x + offsets, mask=inside) * scale + tl.load(y + offsets, mask=inside)
    tl.store(result + offsets, tl.where(negate, -total, total), mask=inside)


@triton.jit
def softmax(x, result, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * size + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < size
    row = tl.load(x + offsets, mask=inside, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(result + offsets, powers / tl.sum(powers, 0), mask=inside)


@triton.jit
def matmul(a, b, result, size, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, size, BLOCK):
        left = tl.load(a + rows * size + k + columns)
        right = tl.load(b + (k + rows) * BLOCK + columns)
        total = tl.dot(left, right, total)
    tl.store(result + rows * BLOCK + columns, total)


@triton.jit
def scaled_block(source, result, size, scale, BLOCK: tl.constexpr):
    """One descriptor comes from the host, and other arguments follow it."""
    target = tl.make_tensor_descriptor(result, [size, BLOCK], [BLOCK, 1], [BLOCK, BLOCK])
    row = tl.program_id(0) * BLOCK
    target.store([row, 0], source.load([row, 0]) * scale)


@triton.jit
def dependent(x, BLOCK: tl.constexpr):
    tl.extra.cuda.gdc_wait()
    tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) + 1)


@triton.jit
def thread_numbers(x, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    numbers = tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r,r", [offsets], tl.int32, True, 1)
    tl.store(x + offsets, numbers)


@triton.jit
def described_matmul(a, BLOCK: tl.constexpr, span, b, result):
    """A constant and a tuple shift the numbers of the later parameters."""
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(span[0], span[1], BLOCK):
        total = tl.dot(a.load([0, k]), b.load([k, 0]), total)
    result.store([0, 0], total)


@triton.jit
def persistent_matmul(a, b, result, tiles, depth):
    """Adds the number of programs, since the product alone is right with any grid."""
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        total = tl.zeros((256, 64), tl.float32)
        for k in range(0, depth, 32):
            total = tl.dot(a.load([tile * 256, k]), b.load([k, 0]), total)
        result.store([tile * 256, 0], total + tl.num_programs(0))


@triton.jit
def refused(x, result, BLOCK: tl.constexpr):
    """Kiln does not have this function of libdevice."""
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(result + tl.arange(0, BLOCK), libdevice.norm4d(values, values, values, values))


TYPES = dict(a="*fp16", b="*fp16", size="i32", scale="fp32", negate="u1", BLOCK="constexpr")


def build(kernel=scaled_add, block=64, arch=80, **options):
    signature = {name: TYPES.get(name, "*fp32") for name in kernel.arg_names}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, kind in enumerate(signature.values())
        if kind.startswith("*") or kind == "i32"
    }
    source = triton.compiler.ASTSource(kernel, signature, {"BLOCK": block}, aligned)
    return triton.compile(source, GPUTarget("cuda", arch, 32), options)


def is_kilns(kernel):
    """The mark must agree with the code."""
    is_marked = getattr(kernel.metadata, "kiln", False)
    assert is_marked == ("LLVM" not in kernel.asm["ptx"][:200])
    return is_marked
