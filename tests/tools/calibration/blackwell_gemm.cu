// CUTLASS's own Blackwell product, d = a @ b.T, with the host code that fills its parameters.
// ELEMENT is the type of a and b, and SUM that of d. SCHEDULE names the kernel, TILE_M, TILE_N and
// TILE_K the tile of a block or pair, and CLUSTER_M and CLUSTER_N the cluster's shape. With SCALED,
// ELEMENT also names the type of the scales. Integer sums saturate, as cuTile's do.
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using TileShape = Shape<Int<TILE_M>, Int<TILE_N>, Int<TILE_K>>;
using ClusterShape = Shape<Int<CLUSTER_M>, Int<CLUSTER_N>, _1>;
using Unit = conditional_t<SCALED, cutlass::arch::OpClassBlockScaledTensorOp,
                           cutlass::arch::OpClassTensorOp>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm100, Unit, TileShape, ClusterShape,
    cutlass::epilogue::collective::EpilogueTileAuto, SUM, SUM, void, Rows, 4, SUM, Rows, 4,
    cutlass::epilogue::EPILOGUE>::CollectiveOp;
using BuiltLoop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm100, Unit, ELEMENT, Rows, 32, ELEMENT, Columns, 32, SUM, TileShape,
    ClusterShape, cutlass::gemm::collective::StageCount<3>, cutlass::gemm::SCHEDULE>::CollectiveOp;

// The builder has no option for the saturating instruction, so it is put in afterwards.
template <class Part> struct Saturating {
    using Type = Part;
};
template <class A, class B, class D, int M, int N, UMMA::Major A_MAJOR, UMMA::Major B_MAJOR,
          class... Layouts>
struct Saturating<
    TiledMMA<MMA_Atom<SM100_MMA_S8_SS<A, B, D, M, N, A_MAJOR, B_MAJOR>>, Layouts...>> {
    using Instruction = SM100_MMA_S8_SS<A, B, D, M, N, A_MAJOR, B_MAJOR, UMMA::Saturate::True>;
    using Type = TiledMMA<MMA_Atom<Instruction>, Layouts...>;
};
template <class... Parts> struct Saturating<cutlass::gemm::collective::CollectiveMma<Parts...>> {
    using Type = cutlass::gemm::collective::CollectiveMma<typename Saturating<Parts>::Type...>;
};

using MainLoop = Saturating<BuiltLoop>::Type;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, MainLoop, Epilogue,
                                                    cutlass::gemm::StaticPersistentScheduler>;

extern "C" __global__ void __launch_bounds__(Kernel::MaxThreadsPerBlock, 1)
    gemm(const __grid_constant__ Kernel::Params parameters) {
    extern __shared__ char memory[];
    Kernel()(parameters, memory);
}

// As in gemm.cu. One cluster takes every tile in turn.
extern "C" void prepare(void *parameters, unsigned *launch, void *a, void *b, SUM *d,
                        void *a_scales, void *b_scales, int m, int n, int k) {
    auto rows_of = [](int64_t length) { return make_stride(length, _1{}, int64_t{0}); };
    Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
    auto &loop = arguments.mainloop;
    loop.ptr_A = static_cast<decltype(loop.ptr_A)>(a);
    loop.ptr_B = static_cast<decltype(loop.ptr_B)>(b);
    loop.dA = rows_of(k);
    loop.dB = rows_of(k);
#if SCALED
    loop.ptr_SFA = static_cast<decltype(loop.ptr_SFA)>(a_scales);
    loop.ptr_SFB = static_cast<decltype(loop.ptr_SFB)>(b_scales);
    loop.layout_SFA =
        MainLoop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFA(arguments.problem_shape);
    loop.layout_SFB =
        MainLoop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFB(arguments.problem_shape);
#endif
    arguments.epilogue = {{SUM(1), SUM(0)}, nullptr, rows_of(n), d, rows_of(n)};
    arguments.hw_info.sm_count = CLUSTER_M * CLUSTER_N;
    Kernel::Params filled = Kernel::to_underlying_arguments(arguments, nullptr);
    memcpy(parameters, &filled, sizeof filled);
    dim3 grid = Kernel::get_grid_shape(filled);
    unsigned sizes[] = {grid.x, grid.y, grid.z, Kernel::MaxThreadsPerBlock,
                        Kernel::SharedStorageSize};
    memcpy(launch, sizes, sizeof sizes);
}
