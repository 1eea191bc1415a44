/* The self-test's kernels, in the forms that are most likely to go wrong on hardware.
 *
 * The sizes leave ragged edges. Each loop runs more often than a pipeline has stages, so that it
 * uses its buffers again. */
#include "client/local/self_test/kernels.h"

// clang-format off

/* The start of a kernel whose arrays a and b have one element type, and c another. */
#define KERNEL(name, input, output) HINTED_KERNEL(name, input, output, "")
#define HINTED_KERNEL(name, input, output, hints)                                              \
    "kiln 1\n"                                                                                 \
    "tile kernel " name "(%a: ptr<" input "> align=16,\n"                                      \
    "        %b: ptr<" input "> align=16, %c: ptr<" output "> align=16,\n"                     \
    "        %any_m: i32, %any_n: i32, %any_k: i32) " hints " {\n"                             \
    "    %m = assume_divisible %any_m by=8\n"                                                  \
    "    %n = assume_divisible %any_n by=8\n"                                                  \
    "    %k = assume_divisible %any_k by=16\n"                                                 \
    "    %row = block_id axis=x\n"                                                             \
    "    %column = block_id axis=y\n"

/* c = a * b + a. */
static const char elementwise[] = KERNEL("elementwise", "f32", "f32")
    "    %left = tensor %a, %m, 1\n"
    "    %right = tensor %b, %m, 1\n"
    "    %result = tensor %c, %m, 1\n"
    "    %lefts = tiled_view %left padding=zero : view<128xf32>\n"
    "    %rights = tiled_view %right padding=zero : view<128xf32>\n"
    "    %results = tiled_view %result : view<128xf32>\n"
    "    %x = load_view %lefts, %row\n"
    "    %y = load_view %rights, %row\n"
    "    %z = fma %x, %y, %x\n"
    "    store_view %results, %z, %row\n"
    "}\n";

/* The running sums along each row of a, less the largest of each column. */
static const char reductions[] = KERNEL("reductions", "f32", "f32")
    "    %source = tensor %a, %m, %n, %n, 1\n"
    "    %result = tensor %c, %m, %n, %n, 1\n"
    "    %sources = tiled_view %source padding=zero : view<8x256xf32>\n"
    "    %results = tiled_view %result : view<8x256xf32>\n"
    "    %x = load_view %sources, %row, %column\n"
    "    %sums = scan %x, 0.0 axis=1 (%p, %q) { %r = add %p, %q; yield %r }\n"
    "    %peaks = reduce %sums, -inf axis=0 (%s, %t) { %u = max %s, %t; yield %u }\n"
    "    %peak_row = reshape %peaks : tile<1x256xf32>\n"
    "    %all_peaks = broadcast %peak_row : tile<8x256xf32>\n"
    "    %y = sub %sums, %all_peaks\n"
    "    store_view %results, %y, %row, %column\n"
    "}\n";

/* Each row of a, less its largest element. The blocks take rows in turn, and load ahead. */
static const char persistent_rows[] = KERNEL("persistent_rows", "f32", "f32")
    "    %source = tensor %a, %m, %n, %n, 1\n"
    "    %result = tensor %c, %m, %n, %n, 1\n"
    "    %sources = tiled_view %source padding=negative_infinity : view<1x512xf32>\n"
    "    %results = tiled_view %result : view<1x512xf32>\n"
    "    %blocks = grid_size axis=x\n"
    "    for %row, %m, %blocks (%each) {\n"
    "        %x = load_view %sources, %each, 0\n"
    "        %peak = reduce %x, -inf axis=1 (%p, %q) { %r = max %p, %q; yield %r }\n"
    "        %peak_column = reshape %peak : tile<1x1xf32>\n"
    "        %peaks = broadcast %peak_column : tile<1x512xf32>\n"
    "        %y = sub %x, %peaks\n"
    "        store_view %results, %y, %each, 0\n"
    "    }\n"
    "}\n";

/* c is a, transposed: an exchange between threads with no product near it. */
static const char transpose[] = KERNEL("transpose", "f16", "f16")
    "    %source = tensor %a, %m, %n, %n, 1\n"
    "    %result = tensor %c, %n, %m, %m, 1\n"
    "    %sources = tiled_view %source padding=zero : view<64x64xf16>\n"
    "    %results = tiled_view %result : view<64x64xf16>\n"
    "    %x = load_view %sources, %row, %column\n"
    "    %y = permute %x order=[1, 0]\n"
    "    store_view %results, %y, %column, %row\n"
    "}\n";

/* Rounds numbers that fp8 cannot hold, and widens them again. */
static const char fp8_rounding[] = KERNEL("fp8_rounding", "f32", "f32")
    "    %source = tensor %a, %m, 1\n"
    "    %result = tensor %c, %m, 1\n"
    "    %sources = tiled_view %source padding=zero : view<128xf32>\n"
    "    %results = tiled_view %result : view<128xf32>\n"
    "    %x = load_view %sources, %row\n"
    "    %places = iota : tile<128xi32>\n"
    "    %factors = convert %places : f32\n"
    "    %scaled = mul %x, %factors\n"
    "    %narrow = convert %scaled : f8e4m3\n"
    "    %wide = convert %narrow : f32\n"
    "    store_view %results, %wide, %row\n"
    "}\n";

/* Only the thread level has reductions across exactly one warp. */
static const char warp_sums[] =
    "kiln 1\n"
    "thread kernel warp_sums(%a: ptr<i32>, %b: ptr<i32>, %c: ptr<i32>,\n"
    "        %m: i32, %n: i32, %k: i32) block=[64] {\n"
    "    %i = global_id axis=x\n"
    "    %x = load %a, %i\n"
    "    %sum = warp_reduce %x combine=add\n"
    "    store %c, %i, %sum\n"
    "}\n";

/* The strides of an operand, by the axis along which its elements are adjacent. */
#define A_ALONG_K "%k, 1"
#define A_ALONG_M "1, %m"
#define B_ALONG_N "%n, 1"
#define B_ALONG_K "1, %k"

/* c = a times b, in tiles of `rows` by `columns` by `k`. */
#define PRODUCT(name, input, sum, output, rows, columns, k, a_strides, b_strides, hints)   \
    HINTED_KERNEL(name, input, output, hints)                                                  \
    PRODUCT_BODY(input, sum, output, rows, columns, k, a_strides, b_strides, "")
#define PRODUCT_BODY(input, sum, output, rows, columns, k, a_strides, b_strides, flags)        \
    "    %left = tensor %a, %m, %k, " a_strides "\n"                                           \
    "    %right = tensor %b, %k, %n, " b_strides "\n"                                          \
    "    %result = tensor %c, %m, %n, %n, 1\n"                                                 \
    "    %lefts = tiled_view %left padding=zero : view<" #rows "x" #k "x" input ">\n"      \
    "    %rights = tiled_view %right padding=zero : view<" #k "x" #columns "x" input ">\n" \
    "    %results = tiled_view %result : view<" #rows "x" #columns "x" output ">\n"            \
    "    %steps = view_extent %lefts axis=1\n"                                                 \
    "    %zeros = constant 0 : tile<" #rows "x" #columns "x" sum ">\n"                         \
    "    %total = for 0, %steps, 1, %zeros (%step, %so_far) {\n"                               \
    "        %x = load_view %lefts, %row, %step\n"                                             \
    "        %y = load_view %rights, %step, %column\n"                                         \
    "        %next = mma %x, %y, %so_far " flags "\n"                                          \
    "        continue %next\n"                                                                 \
    "    }\n"                                                                                  \
    "    %stored = convert %total : " output "\n"                                              \
    "    store_view %results, %stored, %row, %column\n"                                        \
    "}\n"

/* Too few rows for wgmma, so Hopper runs mma.sync too. */
static const char small_product[] =
    PRODUCT("small_product", "f16", "f32", "f32", 32, 32, 32, A_ALONG_K, B_ALONG_N, "");

/* Its stages take more than 48 KiB where the target allows. */
static const char large_product[] =
    PRODUCT("large_product", "f16", "f32", "f16", 128, 128, 64, A_ALONG_K, B_ALONG_N, "");

/* Its loop is too short to repay tensor maps, so a producer's threads copy instead. */
static const char short_product[] =
    PRODUCT("short_product", "f16", "f32", "f32", 64, 64, 32, A_ALONG_K, B_ALONG_N, "");

/* Each of two blocks takes half of the rows, and copies half of the right operand to both. */
static const char cluster_product[] =
    PRODUCT("cluster_product", "f16", "f32", "f32", 128, 64, 32, A_ALONG_K, B_ALONG_N,
            "hints=[{cluster_blocks=2}]");

/* Each of two blocks loads half of the right operand, and the first multiplies for both. */
static const char pair_product[] =
    PRODUCT("pair_product", "f16", "f32", "f32", 256, 64, 32, A_ALONG_K, B_ALONG_N,
            "hints=[{cluster_blocks=2}]");

/* No map can describe a stride of zero, so threads copy, and signal across the pair. */
static const char threads_pair_product[] =
    HINTED_KERNEL("threads_pair_product", "f16", "f32", "hints=[{cluster_blocks=2}]")
    "    %thousands = div %k, 1000\n"
    "    %zero = mul %thousands, 8\n"
    PRODUCT_BODY("f16", "f32", "f32", 256, 32, 32, A_ALONG_K, "%zero, 1", "");

/* Two pairs also share each half by multicast. */
static const char host_pairs_product[] =
    PRODUCT("host_pairs_product", "f16", "f32", "f32", 512, 64, 32, A_ALONG_K, B_ALONG_N,
            "hints=[{cluster_blocks=4}]");

/* One block makes every tile, and stores each by TMA. The left operand's map is built anew for each
 * tile, and the right one's rows overlap. */
#define PERSISTENT_PRODUCT(name) KERNEL(name, "f16", "f16")                                  \
    "    %right = tensor %b, %k, %n, 8, 1\n"                                                 \
    "    %result = tensor %c, %m, %n, %n, 1\n"                                               \
    "    %rights = tiled_view %right padding=zero : view<32x64xf16>\n"                       \
    "    %results = tiled_view %result : view<64x64xf16>\n"                                  \
    "    %tiles = view_extent %results axis=0\n"                                             \
    "    %steps = view_extent %rights axis=0\n"                                              \
    "    %zeros = constant 0 : tile<64x64xf32>\n"                                            \
    "    for 0, %tiles, 1 (%tile) {\n"                                                       \
    "        %first = mul %tile, 64\n"                                                       \
    "        %rest = sub %m, %first\n"                                                       \
    "        %skipped = mul %first, %k\n"                                                    \
    "        %start = offset %a, %skipped\n"                                                 \
    "        %left = tensor %start, %rest, %k, %k, 1\n"                                      \
    "        %lefts = tiled_view %left padding=zero : view<64x32xf16>\n"                     \
    "        %total = for 0, %steps, 1, %zeros (%step, %so_far) {\n"                         \
    "            %x = load_view %lefts, 0, %step\n"                                          \
    "            %y = load_view %rights, %step, 0\n"                                         \
    "            %next = mma %x, %y, %so_far\n"                                              \
    "            continue %next\n"                                                           \
    "        }\n"                                                                            \
    "        %stored = convert %total : f16\n"                                               \
    "        store_view %results, %stored, %tile, 0\n"                                       \
    "    }\n"                                                                                \
    "}\n"

static const char persistent_product[] = PERSISTENT_PRODUCT("persistent_product");

/* With maps from the host, even a short loop uses TMA. */
static const char host_product[] =
    PRODUCT("host_product", "f16", "f32", "f32", 64, 64, 32, A_ALONG_K, B_ALONG_N, "");

static const char host_cluster_product[] =
    PRODUCT("host_cluster_product", "f16", "f32", "f32", 128, 64, 32, A_ALONG_K, B_ALONG_N,
            "hints=[{cluster_blocks=2}]");

/* The host gives the maps of the right operand and the result, and the block builds the other. */
static const char host_persistent_product[] = PERSISTENT_PRODUCT("host_persistent_product");

/* Its operands are empty, so it is given zeros in place of their maps. */
static const char host_empty_product[] =
    PRODUCT("host_empty_product", "f16", "f32", "f32", 64, 16, 16, A_ALONG_K, B_ALONG_N, "");

/* Two warpgroups share the stages of its pipeline. */
static const char transposed_product[] =
    PRODUCT("transposed_product", "bf16", "f32", "f32", 128, 32, 32, A_ALONG_M, B_ALONG_K,
            "hints=[{warps=8}]");

/* wgmma cannot transpose tf32, so the right operand passes through registers. */
static const char tf32_product[] =
    PRODUCT("tf32_product", "tf32", "f32", "f32", 64, 16, 16, A_ALONG_K, B_ALONG_N, "");

/* cuTile's integer sums saturate. */
static const char integer_product[] = KERNEL("integer_product", "i8", "i32")
    PRODUCT_BODY("i8", "i32", "i32", 64, 16, 32, A_ALONG_K, B_ALONG_K, "saturate");

static const char fp8_product[] =
    PRODUCT("fp8_product", "f8e4m3", "f32", "f32", 64, 16, 64, A_ALONG_K, B_ALONG_K, "");

static const char small_fp8_product[] =
    PRODUCT("small_fp8_product", "f8e4m3", "f32", "f32", 16, 16, 64, A_ALONG_K, B_ALONG_K, "");

/* c is a product, transposed, which moves it out of the tensor cores' layout. */
static const char turned_product[] = KERNEL("turned_product", "f16", "f16")
    "    %left = tensor %a, %m, %k, %k, 1\n"
    "    %right = tensor %b, %k, %n, %n, 1\n"
    "    %result = tensor %c, %n, %m, %m, 1\n"
    "    %lefts = tiled_view %left padding=zero : view<64x16xf16>\n"
    "    %rights = tiled_view %right padding=zero : view<16x64xf16>\n"
    "    %results = tiled_view %result : view<64x64xf16>\n"
    "    %x = load_view %lefts, %row, 0\n"
    "    %y = load_view %rights, 0, %column\n"
    "    %zeros = constant 0 : tile<64x64xf32>\n"
    "    %sums = mma %x, %y, %zeros\n"
    "    %narrow = convert %sums : f16\n"
    "    %turned = permute %narrow order=[1, 0]\n"
    "    store_view %results, %turned, %column, %row\n"
    "}\n";

/* c = f(a times b transposed) times b, where `weigh` makes %wide from %scores. The first
 * product's result is the second's left operand, which wgmma takes from registers. */
#define CHAINED_PRODUCTS(name, rows, weigh, hints)                                             \
    HINTED_KERNEL(name, "f16", "f32", hints)                                                   \
    "    %query = tensor %a, %m, %k, %k, 1\n"                                                  \
    "    %key = tensor %b, %n, %k, %k, 1\n"                                                    \
    "    %result = tensor %c, %m, %k, %k, 1\n"                                                 \
    "    %queries = tiled_view %query padding=zero : view<" #rows "x32xf16>\n"                 \
    "    %keys = tiled_view %key padding=zero : view<32x32xf16>\n"                             \
    "    %results = tiled_view %result : view<" #rows "x32xf32>\n"                             \
    "    %x = load_view %queries, %row, 0\n"                                                   \
    "    %steps = view_extent %keys axis=0\n"                                                  \
    "    %zeros = constant 0 : tile<" #rows "x32xf32>\n"                                       \
    "    %total = for 0, %steps, 1, %zeros (%step, %so_far) {\n"                               \
    "        %y = load_view %keys, %step, 0\n"                                                 \
    "        %turned = permute %y order=[1, 0]\n"                                              \
    "        %scores = mma %x, %turned, %zeros\n"                                              \
    "        " weigh "\n"                                                                      \
    "        %weights = convert %wide : f16\n"                                                 \
    "        %next = mma %weights, %y, %so_far\n"                                              \
    "        continue %next\n"                                                                 \
    "    }\n"                                                                                  \
    "    store_view %results, %total, %row, 0\n"                                               \
    "}\n"

static const char chained_products[] =
    CHAINED_PRODUCTS("chained_products", 64, "%wide = max %scores, %zeros", "");

/* With math between the products, two warpgroups take turns, and the second product is deferred.
 * Rounding to f16 makes the powers exact. */
#define POWERS "%low = max %scores, %zeros; %power = min %low, 3.0; %wide = exp2 %power"
static const char attention[] = CHAINED_PRODUCTS("attention", 128, POWERS, "hints=[{warps=8}]");

/* With tcgen05, each warpgroup starts the products of its own 128 rows. */
static const char tall_attention[] =
    CHAINED_PRODUCTS("tall_attention", 256, POWERS, "hints=[{warps=8}]");

/* c = a times its own transpose. `factor` makes %x from 128 bytes of each row, and `scale` makes %s
 * from the `runs` powers of two that b has for them. */
#define SCALED_PRODUCT(name, input, runs, factor, scale)                                       \
    "kiln 1\n"                                                                                 \
    "tile kernel " name "(%a: ptr<" input "> align=16, %b: ptr<f8e8m0> align=16,\n"            \
    "        %c: ptr<f32> align=16, %m: i32, %n: i32, %any_k: i32) {\n"                        \
    "    %k = assume_divisible %any_k by=16\n"                                                 \
    "    %factor = tensor %a, %m, %k, %k, 1\n"                                                 \
    "    %powers = tensor %b, %m, %k, %k, 1\n"                                                 \
    "    %result = tensor %c, %m, %n, %n, 1\n"                                                 \
    "    %factors = tiled_view %factor padding=zero : view<128x128x" input ">\n"               \
    "    %scales = tiled_view %powers padding=zero : view<128x" #runs "xf8e8m0>\n"             \
    "    %results = tiled_view %result : view<128x128xf32>\n"                                  \
    "    %steps = view_extent %factors axis=1\n"                                               \
    "    %zeros = constant 0 : tile<128x128xf32>\n"                                            \
    "    %total = for 0, %steps, 1, %zeros (%step, %so_far) {\n"                               \
    "        %bytes = load_view %factors, 0, %step\n"                                          \
    "        %power = load_view %scales, 0, %step\n"                                           \
    "        " factor "\n"                                                                     \
    "        " scale "\n"                                                                      \
    "        %y = permute %x order=[1, 0]\n"                                                   \
    "        %t = permute %s order=[1, 0]\n"                                                   \
    "        %next = mma %x, %y, %so_far left_scale=%s right_scale=%t\n"                       \
    "        continue %next\n"                                                                 \
    "    }\n"                                                                                  \
    "    store_view %results, %total, 0, 0\n"                                                  \
    "}\n"
#define UNPACKED                                                                               \
    "%line = reshape %bytes : tile<16384xi8>; %pairs = repack %line : tile<32768xf4e2m1>; "    \
    "%x = reshape %pairs : tile<128x256xf4e2m1>"

static const char mxfp8_product[] =
    SCALED_PRODUCT("mxfp8_product", "f8e4m3", 4, "%x = reshape %bytes : tile<128x128xf8e4m3>",
                   "%s = reshape %power : tile<128x4xf8e8m0>");

static const char mxfp4_product[] =
    SCALED_PRODUCT("mxfp4_product", "i8", 8, UNPACKED, "%s = reshape %power : tile<128x8xf8e8m0>");

/* Its scales pass through registers. */
static const char nvfp4_product[] =
    SCALED_PRODUCT("nvfp4_product", "i8", 16, UNPACKED,
                   "%wide = convert %power : f32; %s = convert %wide : f8e4m3");

/* The scales lie in chunks as tcgen05 wants them, so TMA brings them and no thread touches them.
 * The right factor is a's first rows. */
static const char scaled_pair_product[] =
    "kiln 1\n"
    "tile kernel scaled_pair_product(%a: ptr<f8e4m3> align=16, %b: ptr<f8e8m0> align=16,\n"
    "        %c: ptr<f32> align=16, %m: i32, %n: i32, %any_k: i32) hints=[{cluster_blocks=2}] {\n"
    "    %k = assume_divisible %any_k by=16\n"
    "    %left = tensor %a, %m, %k, %k, 1\n"
    "    %result = tensor %c, %m, %n, %n, 1\n"
    "    %lefts = tiled_view %left padding=zero : view<256x128xf8e4m3>\n"
    "    %rights = tiled_view %left padding=zero : view<128x128xf8e4m3>\n"
    "    %results = tiled_view %result : view<256x128xf32>\n"
    "    %steps = view_extent %lefts axis=1\n"
    "    %chunks = tensor %b, 3, %steps, 2, 256, 8192, 512, 256, 1\n"
    "    %left_chunks = tiled_view %chunks : view<2x1x2x256xf8e8m0>\n"
    "    %right_chunks = tiled_view %chunks : view<1x1x2x256xf8e8m0>\n"
    "    %zeros = constant 0 : tile<256x128xf32>\n"
    "    %total = for 0, %steps, 1, %zeros (%step, %so_far) {\n"
    "        %x = load_view %lefts, 0, %step\n"
    "        %rows = load_view %rights, 0, %step\n"
    "        %y = permute %rows order=[1, 0]\n"
    "        %s_chunks = load_view %left_chunks, 0, %step, 0, 0\n"
    "        %s_split = reshape %s_chunks : tile<2x32x4x4xf8e8m0>\n"
    "        %s_ordered = permute %s_split order=[0, 2, 1, 3]\n"
    "        %s = reshape %s_ordered : tile<256x4xf8e8m0>\n"
    "        %t_chunk = load_view %right_chunks, 2, %step, 0, 0\n"
    "        %t_split = reshape %t_chunk : tile<32x4x4xf8e8m0>\n"
    "        %t_ordered = permute %t_split order=[2, 1, 0]\n"
    "        %t = reshape %t_ordered : tile<4x128xf8e8m0>\n"
    "        %next = mma %x, %y, %so_far left_scale=%s right_scale=%t\n"
    "        continue %next\n"
    "    }\n"
    "    store_view %results, %total, 0, 0\n"
    "}\n";

// clang-format on

const TestKernel test_kernels[] = {
    {"elementwise", elementwise, {2, 1}, {136, 8, 16}},
    {"reductions", reductions, {3, 1}, {24, 200, 16}},
    {"persistent_rows", persistent_rows, {2, 1}, {24, 392, 16}},
    {"transpose", transpose, {2, 2}, {72, 104, 16}},
    {"fp8_rounding", fp8_rounding, {2, 1}, {248, 8, 16}},
    {"warp_sums", warp_sums, {2, 1}, {128, 8, 16}},
    {"small_product", small_product, {2, 1}, {40, 24, 240}},
    {"large_product", large_product, {1, 1}, {120, 120, 336}},
    {"short_product", short_product, {1, 1}, {56, 40, 80}},
    {"cluster_product", cluster_product, {2, 1}, {200, 24, 368}},
    {"pair_product", pair_product, {2, 1}, {392, 56, 368}, .needs = FEATURE_PAIRS},
    {"threads_pair_product", threads_pair_product, {1, 1}, {232, 24, 368}, .needs = FEATURE_PAIRS},
    {"persistent_product", persistent_product, {1, 1}, {152, 40, 112}},
    {"transposed_product", transposed_product, {1, 1}, {104, 24, 368}},
    {"tf32_product", tf32_product, {1, 1}, {56, 16, 192}},
    {"integer_product", integer_product, {1, 1}, {56, 16, 368}},
    {"fp8_product", fp8_product, {1, 1}, {56, 16, 720}},
    {"small_fp8_product", small_fp8_product, {1, 1}, {8, 16, 336}},
    {"turned_product", turned_product, {1, 1}, {56, 40, 16}},
    {"chained_products", chained_products, {2, 1}, {72, 360, 32}},
    {"attention", attention, {1, 1}, {120, 360, 32}},
    {"tall_attention", tall_attention, {1, 1}, {232, 360, 32}, .needs = FEATURE_TCGEN05},
    {"mxfp8_product", mxfp8_product, {1, 1}, {120, 104, 848}, .needs = FEATURE_SCALED_MMA},
    {"mxfp4_product", mxfp4_product, {1, 1}, {120, 104, 848}, .needs = FEATURE_SCALED_MMA},
    {"nvfp4_product", nvfp4_product, {1, 1}, {120, 104, 848}, .needs = FEATURE_SCALED_MMA},
    {"scaled_pair_product", scaled_pair_product, {1, 1}, {232, 104, 1232}, .needs = FEATURE_PAIRS},
    {"host_product", host_product, {1, 1}, {56, 40, 80}, .has_host_maps = true},
    {"host_cluster_product", host_cluster_product, {2, 1}, {200, 24, 368}, .has_host_maps = true},
    {"host_persistent_product",
     host_persistent_product,
     {1, 1},
     {152, 40, 112},
     .has_host_maps = true},
    {"host_pairs_product",
     host_pairs_product,
     {1, 1},
     {488, 56, 368},
     .has_host_maps = true,
     .needs = FEATURE_PAIRS},
    {"host_empty_product", host_empty_product, {1, 1}, {56, 16, 0}, .has_host_maps = true},
};
