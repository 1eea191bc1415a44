/* The forms of Blackwell's instructions that other compilers are known to use.
 *
 * Each stands under the test in tests/tools/calibration that runs it, and that test fails if it no
 * longer does. To add a form, first add a test in which another compiler's code uses it. */
#include "tests/tools/ptxsim/machine/forms.h"

// clang-format off
const char *const CALIBRATED_FORMS[] = {
    /* test_twin[attention] */
    "A: at an odd multiple of 8 columns",
    "B: MN-major, 1 x 64 rows",
    "A: 8 elements in 16 bytes, K-major, swizzle 128",
    "A: kind f16 in tensor memory, 1 x 64 rows",
    "B: 8 elements in 16 bytes, K-major, swizzle 128",
    "B: 8 elements in 16 bytes, MN-major, swizzle 128",
    "kind f16: f16 x f16 in f32",
    "shape: 1 x 64 rows, N a multiple of 16",
    "sums from lane 16",
    "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32",
    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64",
    "tcgen05.dealloc.cta_group::1.sync.aligned.b32",
    "tcgen05.ld.sync.aligned.16x32bx2.b32",
    "tcgen05.mma.cta_group::1.kind::f16",
    "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned",
    "tcgen05.st.sync.aligned.16x32bx2.b32",
    "tcgen05.wait::ld.sync.aligned",
    "tcgen05.wait::st.sync.aligned",
    /* test_scales_from_shared_memory[e2m1-16-128] */
    "A: 32 elements in 16 bytes, K-major, swizzle 128",
    "B: 32 elements in 16 bytes, K-major, swizzle 128",
    "a copy's source: swizzle 0",
    "kind mxf4: e2m1 x e2m1 by ue4m3 in f32",
    "scaled shape: 1 x 128 rows, N a multiple of 16",
    "tcgen05.cp.cta_group::1.warpx4.32x128b",
    "tcgen05.ld.sync.aligned.32x32b.b32",
    "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16",
    "tcgen05.st.sync.aligned.32x32b.b32",
    /* test_product_with_tensor_copies[True] */
    "shape: 1 x 128 rows, N a multiple of 16",
    /* test_ring[2] */
    "A: 8 elements in 16 bytes, K-major, swizzle 64",
    "B: 8 elements in 16 bytes, K-major, swizzle 64",
    "cp.async.bulk.tensor.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes",
    "shape: 2 x 128 rows, N a multiple of 32",
    "tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32",
    "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64",
    "tcgen05.dealloc.cta_group::2.sync.aligned.b32",
    "tcgen05.mma.cta_group::2.kind::f16",
    "tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned",
    /* test_pipelined_product[(128, 128, 32)-f16-tt] */
    "A: MN-major, 1 x 128 rows",
    "A: 8 elements in 16 bytes, MN-major, swizzle 128",
    /* test_pipelined_product[(128, 128, 32)-tf32-nn] */
    "A: 4 elements in 16 bytes, K-major, swizzle 128",
    "B: 4 elements in 16 bytes, K-major, swizzle 128",
    "kind tf32: tf32 x tf32 in f32",
    "tcgen05.mma.cta_group::1.kind::tf32",
    /* test_pipelined_product[(128, 128, 32)-i8-nn] */
    "A: 16 elements in 16 bytes, K-major, swizzle 32",
    "B: 16 elements in 16 bytes, MN-major, swizzle 128",
    "kind i8: s8 x s8 in s32",
    "tcgen05.mma.cta_group::1.kind::i8",
    /* test_pipelined_product[(128, 128, 32)-i8-tt] */
    "A: 16 elements in 16 bytes, MN-major, swizzle 128",
    "B: 16 elements in 16 bytes, K-major, swizzle 32",
    /* test_pipelined_product[(128, 128, 32)-e4m3-nn] */
    "kind f8f6f4: e4m3 x e4m3 in f32",
    "tcgen05.mma.cta_group::1.kind::f8f6f4",
    /* test_pipelined_product[(64, 32, 64)-f16-nn] */
    "B: 8 elements in 16 bytes, MN-major, swizzle 64",
    /* test_pipelined_product[(64, 32, 64)-i8-nn] */
    "A: 16 elements in 16 bytes, K-major, swizzle 64",
    "B: 16 elements in 16 bytes, MN-major, swizzle 32",
    /* test_pipelined_product[(64, 32, 64)-i8-tt] */
    "A: 16 elements in 16 bytes, MN-major, swizzle 64",
    "B: 16 elements in 16 bytes, K-major, swizzle 64",
    /* test_types[f16 f16 f16-1] */
    "A: 8 elements in 16 bytes, K-major, swizzle 32",
    "B: 8 elements in 16 bytes, K-major, swizzle 32",
    "kind f16: f16 x f16 in f16",
    "tcgen05.ld.sync.aligned.32x32b.pack::16b.b32",
    "tcgen05.st.sync.aligned.32x32b.unpack::16b.b32",
    /* test_types[bf16 bf16 f32-1] */
    "kind f16: bf16 x bf16 in f32",
    /* test_types[tf32 tf32 f32-1] */
    "A: 4 elements in 16 bytes, K-major, swizzle 32",
    "B: 4 elements in 16 bytes, K-major, swizzle 32",
    /* test_types[tf32 tf32 f32-2] */
    "tcgen05.mma.cta_group::2.kind::tf32",
    /* test_types[s8 s8 s32-2] */
    "tcgen05.mma.cta_group::2.kind::i8",
    /* test_types[e4m3 e4m3 f16-1] */
    "kind f8f6f4: e4m3 x e4m3 in f16",
    /* test_types[e4m3 e4m3 f16-2] */
    "tcgen05.mma.cta_group::2.kind::f8f6f4",
    /* test_types[e4m3 e5m2 f16-1] */
    "kind f8f6f4: e4m3 x e5m2 in f16",
    /* test_types[e4m3 e5m2 f32-1] */
    "kind f8f6f4: e4m3 x e5m2 in f32",
    /* test_types[e5m2 e4m3 f16-1] */
    "kind f8f6f4: e5m2 x e4m3 in f16",
    /* test_types[e5m2 e4m3 f32-1] */
    "kind f8f6f4: e5m2 x e4m3 in f32",
    /* test_types[e5m2 e5m2 f16-1] */
    "kind f8f6f4: e5m2 x e5m2 in f16",
    /* test_types[e5m2 e5m2 f32-1] */
    "kind f8f6f4: e5m2 x e5m2 in f32",
    /* test_layouts_in_shared_memory[f16 f16 f32-True-32] */
    "A: 8 elements in 16 bytes, MN-major, swizzle 32",
    "B: 8 elements in 16 bytes, MN-major, swizzle 32",
    /* test_layouts_in_shared_memory[f16 f16 f32-True-64] */
    "A: 8 elements in 16 bytes, MN-major, swizzle 64",
    /* test_layouts_in_shared_memory[s8 s8 s32-False-128] */
    "A: 16 elements in 16 bytes, K-major, swizzle 128",
    "B: 16 elements in 16 bytes, K-major, swizzle 128",
    /* test_layouts_in_shared_memory[s8 s8 s32-True-32] */
    "A: 16 elements in 16 bytes, MN-major, swizzle 32",
    /* test_layouts_in_shared_memory[s8 s8 s32-True-64] */
    "B: 16 elements in 16 bytes, MN-major, swizzle 64",
    /* test_layouts_in_shared_memory[tf32 tf32 f32-False-64] */
    "A: 4 elements in 16 bytes, K-major, swizzle 64",
    "B: 4 elements in 16 bytes, K-major, swizzle 64",
    /* test_shapes[1-64-8] */
    "shape: 1 x 64 rows, N a multiple of 8",
    /* test_shapes[1-128-8] */
    "shape: 1 x 128 rows, N a multiple of 8",
    /* test_shapes[2-64-8] */
    "shape: 2 x 64 rows, N a multiple of 16",
    /* test_shapes[2-64-256] */
    "shape: 2 x 64 rows, N a multiple of 32",
    /* test_shapes[2-128-8] */
    "shape: 2 x 128 rows, N a multiple of 16",
    /* test_shapes_of_loads_and_stores[16x64b-64] */
    "tcgen05.ld.sync.aligned.16x64b.b32",
    "tcgen05.st.sync.aligned.16x64b.b32",
    /* test_shapes_of_loads_and_stores[16x64b-128] */
    "A: kind f16 in tensor memory, 1 x 128 rows",
    /* test_shapes_of_loads_and_stores[16x128b-64] */
    "tcgen05.ld.sync.aligned.16x128b.b32",
    "tcgen05.st.sync.aligned.16x128b.b32",
    /* test_shapes_of_loads_and_stores[16x256b-64] */
    "tcgen05.ld.sync.aligned.16x256b.b32",
    "tcgen05.st.sync.aligned.16x256b.b32",
    /* test_a_in_tensor_memory[f16 f16 f32-2-128] */
    "A: kind f16 in tensor memory, 2 x 128 rows",
    /* test_a_in_tensor_memory[tf32 tf32 f32-1-64] */
    "A: kind tf32 in tensor memory, 1 x 64 rows",
    /* test_a_in_tensor_memory[tf32 tf32 f32-1-128] */
    "A: kind tf32 in tensor memory, 1 x 128 rows",
    /* test_a_in_tensor_memory[tf32 tf32 f32-2-128] */
    "A: kind tf32 in tensor memory, 2 x 128 rows",
    /* test_a_in_tensor_memory[s8 s8 s32-1-64] */
    "A: kind i8 in tensor memory, 1 x 64 rows",
    /* test_a_in_tensor_memory[s8 s8 s32-1-128] */
    "A: kind i8 in tensor memory, 1 x 128 rows",
    /* test_a_in_tensor_memory[s8 s8 s32-2-128] */
    "A: kind i8 in tensor memory, 2 x 128 rows",
    /* test_a_in_tensor_memory[e4m3 e4m3 f32-1-64] */
    "A: kind f8f6f4 in tensor memory, 1 x 64 rows",
    /* test_a_in_tensor_memory[e4m3 e4m3 f32-1-128] */
    "A: kind f8f6f4 in tensor memory, 1 x 128 rows",
    /* test_a_in_tensor_memory[e4m3 e4m3 f32-2-128] */
    "A: kind f8f6f4 in tensor memory, 2 x 128 rows",
    /* test_copy_to_tensor_memory[32] */
    "a copy's source: swizzle 32",
    "tcgen05.cp.cta_group::1.128x256b",
    /* test_copy_to_tensor_memory[64] */
    "a copy's source: swizzle 64",
    /* test_copy_to_tensor_memory[128] */
    "a copy's source: swizzle 128",
    /* test_scales_from_registers[e4m3-e4m3-32-1-128-128-128] */
    "kind mxf8f6f4: e4m3 x e4m3 by ue8m0 in f32",
    "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.block32",
    /* test_scales_from_registers[e4m3-e5m2-32-1-128-128-128] */
    "kind mxf8f6f4: e4m3 x e5m2 by ue8m0 in f32",
    /* test_scales_from_registers[e4m3-e2m1-32-1-128-128-128] */
    "kind mxf8f6f4: e4m3 x e2m1 by ue8m0 in f32",
    /* test_scales_from_registers[e5m2-e4m3-32-1-128-128-128] */
    "kind mxf8f6f4: e5m2 x e4m3 by ue8m0 in f32",
    /* test_scales_from_registers[e5m2-e5m2-32-1-128-128-128] */
    "kind mxf8f6f4: e5m2 x e5m2 by ue8m0 in f32",
    /* test_scales_from_registers[e5m2-e2m1-32-1-128-128-128] */
    "kind mxf8f6f4: e5m2 x e2m1 by ue8m0 in f32",
    /* test_scales_from_registers[e2m1-e4m3-32-1-128-128-128] */
    "kind mxf8f6f4: e2m1 x e4m3 by ue8m0 in f32",
    /* test_scales_from_registers[e2m1-e5m2-32-1-128-128-128] */
    "kind mxf8f6f4: e2m1 x e5m2 by ue8m0 in f32",
    /* test_scales_from_registers[e2m1-e2m1-32-1-128-128-128] */
    "kind mxf4: e2m1 x e2m1 by ue8m0 in f32",
    "tcgen05.mma.cta_group::1.kind::mxf4.block_scale.block32",
    /* test_scales_from_registers[e2m1-e2m1-32-1-128-64-32] */
    "A: 32 elements in 16 bytes, K-major, swizzle 32",
    "B: 32 elements in 16 bytes, K-major, swizzle 32",
    /* test_scales_from_registers[e2m1-e2m1-16-1-128-256-64] */
    "A: 32 elements in 16 bytes, K-major, swizzle 64",
    "B: 32 elements in 16 bytes, K-major, swizzle 64",
    /* test_scales_from_registers[e4m3-e4m3-32-2-256-128-128] */
    "scaled shape: 2 x 128 rows, N a multiple of 32",
    "tcgen05.mma.cta_group::2.kind::mxf8f6f4.block_scale.block32",
    /* test_scales_from_registers[e2m1-e2m1-32-2-256-256-128] */
    "tcgen05.mma.cta_group::2.kind::mxf4.block_scale.block32",
    /* test_scales_from_registers[e2m1-e2m1-16-2-256-128-128] */
    "tcgen05.mma.cta_group::2.kind::mxf4nvf4.block_scale.block16",
    /* test_cutlass[u8] */
    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64",
    "kind i8: u8 x u8 in s32",
    "saturation",
    /* test_cutlass[pairs] */
    "cp.async.bulk.tensor.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
    /* test_cutlass[mxfp8] */
    "tcgen05.cp.cta_group::2.32x128b.warpx4",
    "tcgen05.mma.cta_group::2.kind::mxf8f6f4.block_scale",
    /* test_product[mxfp8] */
    "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e5m2.f32.ue8m0",
    /* test_product[mxfp4] */
    "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0",
    /* test_product[nvfp4] */
    "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3",
    /* test_product[e4m3] */
    "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0",
    /* test_product[e5m2] */
    "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e5m2.e5m2.f32.ue8m0",
    /* test_product[e5m2-e4m3] */
    "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e5m2.e4m3.f32.ue8m0",
    /* test_twin[matmul] */
    "B: MN-major, 1 x 128 rows",
    /* test_pipelined_product[(64, 32, 64)-f16-tt] */
    "A: MN-major, 1 x 64 rows",
    /* test_scales_from_registers[e4m3-e4m3-32-1-128-16-64] */
    "B: scales at an odd multiple of 2 columns",
    "D: at an odd multiple of 4 columns",
    /* test_scales_from_registers[e2m1-e2m1-16-1-128-32-32] */
    "D: at an odd multiple of 8 columns",
    /* test_transposed_operands_of_a_pair[f16 f16 f32] */
    "A: MN-major, 2 x 128 rows",
    "B: MN-major, 2 x 128 rows",
    /* test_a_in_tensor_memory_with_8_columns */
    "A: in tensor memory, 1 x 64 rows, N a multiple of 8",
    NULL,
};
// clang-format on
