/* The op table: every op of every level, declared once.
 *
 * X(enumerator, name, levels, traits, operands, attributes, summary)
 *
 * Operands are named in order. `name?` has a fixed slot that may hold null; `name*` takes all the
 * remaining slots. Attributes name what the op may carry: a flag (see FLAGS), `rounding`,
 * `ordering`, `scope`, `space`, `latency`, or `name:field` for a field of Op under the name that
 * the native forms use. The fields are immediate, integers, text, callee, global, and `mode`
 * holding one of the enumerations combine, shuffle or padding. */
#ifndef KILN_IR_OPS_H
#define KILN_IR_OPS_H

typedef enum {
    LEVEL_EXPR = 1,
    LEVEL_TILE = 2,
    LEVEL_THREAD = 4,
    /* These two are internal: no file holds them. */
    LEVEL_MACHINE = 8,    /* scalar code, a few PTX instructions an op */
    LEVEL_SCHEDULED = 16, /* tiles with buffers and waits: see compiler/tile/schedule/schedule.h */
} Level;

#define ALL_LEVELS (LEVEL_EXPR | LEVEL_TILE | LEVEL_THREAD | LEVEL_MACHINE)
#define BLOCK_LEVELS (LEVEL_TILE | LEVEL_THREAD | LEVEL_MACHINE)
#define THREAD_LEVELS (LEVEL_THREAD | LEVEL_MACHINE)

typedef enum {
    TRAIT_PURE = 1,        /* a function of its operands: may be merged, moved or dropped */
    TRAIT_ELEMENTWISE = 2, /* on tiles and arrays it works element by element */
    TRAIT_COMMUTATIVE = 4,
    TRAIT_DROPPABLE = 8, /* depends on where it stands, but may go if unused and weak */
    TRAIT_RESULTS = 16,  /* its values are in `results`, however many; the op itself is none */
    TRAIT_REGION = 32,   /* has regions: two for `if`, otherwise one */
    TRAIT_TERMINATOR = 64,
    TRAIT_COMPARISON = 128, /* of two values, giving a bool */
    TRAIT_TEST = 256,       /* of one value, giving a bool */
    TRAIT_MATH = 512,       /* a function of floats, too costly to repeat or to run in vain */
    TRAIT_PROMISE = 1024,   /* gives its operand again, with a fact about it */
    TRAIT_ATOMIC = 2048,
    TRAIT_WARP = 4096,  /* the threads of a warp meet at it */
    TRAIT_BLOCK = 8192, /* those of a block or of the grid do */
} Trait;

#define SCALAR_OP (TRAIT_PURE | TRAIT_ELEMENTWISE)
#define SYMMETRIC_OP (SCALAR_OP | TRAIT_COMMUTATIVE)
#define MATH_OP (SCALAR_OP | TRAIT_MATH)
#define COOPERATIVE_OP (TRAIT_WARP | TRAIT_BLOCK)
#define REGION_OP (TRAIT_RESULTS | TRAIT_REGION)

/* X(enumerator, name) */
#define FLAGS(X)                                                                               \
    X(UNSIGNED, "unsigned")             /* for `convert`: of the source, else of the result */ \
    X(UNSIGNED_RIGHT, "unsigned_right") /* of mma's second operand */                          \
    X(NO_SIGNED_WRAP, "no_signed_wrap")                                                        \
    X(NO_UNSIGNED_WRAP, "no_unsigned_wrap")                                                    \
    X(IN_RANGE, "in_range") /* a promise: no bad divisor, shift count, index or conversion */  \
    X(SATURATE, "saturate")                                                                    \
    X(FAST, "fast")   /* an fp8 mma may add with less than f32's precision */                  \
    X(FLUSH, "flush") /* subnormal f32 inputs and results become zero */                       \
    X(PROPAGATE_NAN, "propagate_nan")                                                          \
    X(UNORDERED, "unordered") /* true of NaN; a `reduce` in any order */                       \
    X(ORDERED, "ordered")     /* for `ne`, which is otherwise unordered */                     \
    X(REVERSE, "reverse")                                                                      \
    X(VISIBLE, "visible")     /* other blocks may use the allocation */                        \
    X(CLIPPED, "clipped")     /* a view's tile may lie anywhere, even before the tensor */     \
    X(MULTICAST, "multicast") /* the address names a copy on each GPU of a group */            \
    X(HINTED, "hinted")       /* carried an unknown hint, which is reported as ignored */      \
    X(NO_TMA, "no_tma")       /* a hint: the access must not use a tensor map */               \
    X(READ_ONLY, "read_only") /* nothing writes this memory while the kernel runs */           \
    X(VOLATILE, "volatile")   /* assembly with effects: no access passes it */                 \
    X(PURE, "pure")                                                                            \
    X(DROPPABLE, "droppable")                                                                  \
    X(ROLLED, "rolled") /* the loop must not be unrolled, by us or by the assembler */         \
    X(PINNED, "pinned") /* the assembler must not move this product_wait above earlier work */ \
    X(FENCED, "fenced") /* an earlier product_start's fence covers this one's registers too */ \
    X(CLAMP_COUNT, "clamp_count") /* a count of the width or more shifts every bit out */      \
    X(BRIEF, "brief") /* only the driver reports a failed assert; the kernel prints nothing */

/* clang-format off */
#define VALUE_OPS(X) \
    X(ARGUMENT, "argument", 0, TRAIT_PURE, "", "", "Argument number `immediate` of its region.") \
    X(RESULT, "result", 0, TRAIT_PURE, "owner", "", "Result number `immediate` of its owner.") \
    X(CONSTANT, "constant", ALL_LEVELS, TRAIT_PURE, "", "value:immediate", "A scalar, or a tile with one value throughout.") \
    X(BLOCK_ID, "block_id", ALL_LEVELS, TRAIT_PURE, "", "axis:immediate", "The block's place in the grid: the program id.") \
    X(GRID_SIZE, "grid_size", ALL_LEVELS, TRAIT_PURE, "", "axis:immediate", "The number of blocks along an axis.") \
    X(GLOBAL, "global", BLOCK_LEVELS, TRAIT_PURE, "", "name:global", "A pointer to a module's global array.") \
    X(ASSUME_DIVISIBLE, "assume_divisible", ALL_LEVELS, TRAIT_PURE | TRAIT_PROMISE, "value", "by:immediate groups:integers", "The integer, pointer or tensor again, promised to be a multiple of a power of two. With `groups` [n, axis], runs of n along the axis start at a multiple and count up.") \
    X(ASSUME_BOUNDED, "assume_bounded", ALL_LEVELS, TRAIT_PURE | TRAIT_PROMISE, "value", "bounds:integers", "The integer again, promised to lie in [low, high] as a signed number.") \
    X(ASSUME_SAME, "assume_same", LEVEL_TILE, TRAIT_PURE | TRAIT_PROMISE, "value", "runs:integers", "The tile again, promised to be constant over runs of these lengths.")

#define ARITHMETIC_OPS(X) \
    X(ADD, "add", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned saturate no_signed_wrap no_unsigned_wrap rounding flush", "Sum.") \
    X(SUB, "sub", ALL_LEVELS, SCALAR_OP, "left right", "unsigned saturate no_signed_wrap no_unsigned_wrap rounding flush", "Difference.") \
    X(MUL, "mul", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned saturate no_signed_wrap no_unsigned_wrap rounding flush", "Product.") \
    X(MUL_HIGH, "mul_high", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned", "The upper half of the double-width product.") \
    X(DIV, "div", ALL_LEVELS, SCALAR_OP, "left right", "unsigned in_range rounding flush", "Quotient. Integers round toward zero unless told `down` or `up`.") \
    X(REM, "rem", ALL_LEVELS, SCALAR_OP, "left right", "unsigned in_range", "Exact remainder, with the sign of `left`.") \
    X(FMA, "fma", ALL_LEVELS, SCALAR_OP, "left right addend", "rounding flush", "left * right + addend, rounded once. Integers wrap.") \
    X(NEG, "neg", ALL_LEVELS, SCALAR_OP, "value", "no_signed_wrap no_unsigned_wrap", "Negation.") \
    X(ABS, "abs", ALL_LEVELS, SCALAR_OP, "value", "unsigned", "Magnitude.") \
    X(ABS_DIFF, "abs_diff", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned", "The larger integer minus the smaller.") \
    X(MIN, "min", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned propagate_nan flush", "The smaller. -0 is below +0, and a NaN loses unless `propagate_nan`.") \
    X(MAX, "max", ALL_LEVELS, SYMMETRIC_OP, "left right", "unsigned propagate_nan flush", "The larger, likewise.") \
    X(SIGN, "sign", ALL_LEVELS, SCALAR_OP, "value", "unsigned", "-1, 0 or 1. Zeros and NaN come back as they are.") \
    X(AND, "and", ALL_LEVELS, SYMMETRIC_OP, "left right", "", "Bitwise and.") \
    X(OR, "or", ALL_LEVELS, SYMMETRIC_OP, "left right", "", "Bitwise or.") \
    X(XOR, "xor", ALL_LEVELS, SYMMETRIC_OP, "left right", "", "Bitwise exclusive or.") \
    X(NOT, "not", ALL_LEVELS, SCALAR_OP, "value", "", "Bitwise complement.") \
    X(SHL, "shl", ALL_LEVELS, SCALAR_OP, "value count", "clamp_count in_range no_signed_wrap no_unsigned_wrap", "Left shift. The count has the value's type, and is taken modulo the width unless `clamp_count`.") \
    X(SHR, "shr", ALL_LEVELS, SCALAR_OP, "value count", "unsigned clamp_count in_range", "Right shift, likewise.") \
    X(ROTATE_LEFT, "rotate_left", ALL_LEVELS, SCALAR_OP, "value count", "", "Left rotation.") \
    X(ROTATE_RIGHT, "rotate_right", ALL_LEVELS, SCALAR_OP, "value count", "", "Right rotation.") \
    X(POPCOUNT, "popcount", ALL_LEVELS, SCALAR_OP, "value", "", "The number of set bits, in the value's type.") \
    X(LEADING_ZEROS, "leading_zeros", ALL_LEVELS, SCALAR_OP, "value", "", "Zero bits above the highest set one; the width for 0.") \
    X(TRAILING_ZEROS, "trailing_zeros", ALL_LEVELS, SCALAR_OP, "value", "", "Zero bits below the lowest set one; the width for 0.") \
    X(BIT_REVERSE, "bit_reverse", ALL_LEVELS, SCALAR_OP, "value", "", "The bits in reverse order.") \
    X(EQ, "eq", ALL_LEVELS, SYMMETRIC_OP | TRAIT_COMPARISON, "left right", "unordered", "Equal.") \
    X(NE, "ne", ALL_LEVELS, SYMMETRIC_OP | TRAIT_COMPARISON, "left right", "ordered", "Not equal; true of NaN unless `ordered`.") \
    X(LT, "lt", ALL_LEVELS, SCALAR_OP | TRAIT_COMPARISON, "left right", "unsigned unordered", "Less than.") \
    X(LE, "le", ALL_LEVELS, SCALAR_OP | TRAIT_COMPARISON, "left right", "unsigned unordered", "At most.") \
    X(GT, "gt", ALL_LEVELS, SCALAR_OP | TRAIT_COMPARISON, "left right", "unsigned unordered", "Greater than.") \
    X(GE, "ge", ALL_LEVELS, SCALAR_OP | TRAIT_COMPARISON, "left right", "unsigned unordered", "At least.") \
    X(IS_NAN, "is_nan", ALL_LEVELS, SCALAR_OP | TRAIT_TEST, "value", "", "Whether the float is NaN.") \
    X(IS_INFINITE, "is_infinite", ALL_LEVELS, SCALAR_OP | TRAIT_TEST, "value", "", "Whether the float is an infinity.") \
    X(IS_FINITE, "is_finite", ALL_LEVELS, SCALAR_OP | TRAIT_TEST, "value", "", "Whether the float is neither.") \
    X(SELECT, "select", ALL_LEVELS, SCALAR_OP, "condition if_true if_false", "", "One of two values.") \
    X(CONVERT, "convert", ALL_LEVELS, SCALAR_OP, "value", "unsigned saturate in_range rounding flush propagate_nan", "The same number in another type. Integers extend or truncate. Floats become integers toward zero, clamped, with NaN as 0.") \
    X(LOW_BIT, "low_bit", ALL_LEVELS, SCALAR_OP | TRAIT_TEST, "value", "", "An integer's lowest bit, as a bool. `convert` to bool tests for non-zero instead.") \
    X(BITCAST, "bitcast", ALL_LEVELS, SCALAR_OP, "value", "", "The same bits in another type of equal width, pointers included.") \
    X(OFFSET, "offset", ALL_LEVELS, SCALAR_OP, "pointer elements", "unsigned", "The pointer moved by a number of elements.")

#define MATH_OPS(X) \
    X(SQRT, "sqrt", ALL_LEVELS, MATH_OP, "value", "rounding flush", "Square root.") \
    X(RSQRT, "rsqrt", ALL_LEVELS, MATH_OP, "value", "rounding flush", "1 / sqrt(value).") \
    X(RECIPROCAL, "reciprocal", ALL_LEVELS, MATH_OP, "value", "rounding flush", "1 / value.") \
    X(CBRT, "cbrt", ALL_LEVELS, MATH_OP, "value", "", "Cube root.") \
    X(HYPOT, "hypot", ALL_LEVELS, MATH_OP, "x y", "", "sqrt(x^2 + y^2), with no overflow on the way.") \
    X(FLOOR, "floor", ALL_LEVELS, MATH_OP, "value", "", "The nearest whole number below.") \
    X(CEIL, "ceil", ALL_LEVELS, MATH_OP, "value", "", "The nearest whole number above.") \
    X(TRUNC, "trunc", ALL_LEVELS, MATH_OP, "value", "", "The nearest whole number toward zero.") \
    X(ROUND, "round", ALL_LEVELS, MATH_OP, "value", "", "The nearest whole number, ties away from zero.") \
    X(ROUND_EVEN, "round_even", ALL_LEVELS, MATH_OP, "value", "", "The nearest whole number, ties to even.") \
    X(EXP, "exp", ALL_LEVELS, MATH_OP, "value", "rounding flush", "e to the power.") \
    X(EXP2, "exp2", ALL_LEVELS, MATH_OP, "value", "rounding flush", "2 to the power.") \
    X(EXP10, "exp10", ALL_LEVELS, MATH_OP, "value", "", "10 to the power.") \
    X(EXPM1, "expm1", ALL_LEVELS, MATH_OP, "value", "", "exp(value) - 1.") \
    X(LOG, "log", ALL_LEVELS, MATH_OP, "value", "rounding flush", "Natural logarithm.") \
    X(LOG2, "log2", ALL_LEVELS, MATH_OP, "value", "rounding flush", "Logarithm to base 2.") \
    X(LOG10, "log10", ALL_LEVELS, MATH_OP, "value", "", "Logarithm to base 10.") \
    X(LOG1P, "log1p", ALL_LEVELS, MATH_OP, "value", "", "log(1 + value).") \
    X(POW, "pow", ALL_LEVELS, MATH_OP, "base exponent", "rounding", "Power, with C's special cases.") \
    X(POW_INTEGER, "pow_integer", ALL_LEVELS, MATH_OP, "base exponent", "", "A float to the power of a signed integer.") \
    X(SIN, "sin", ALL_LEVELS, MATH_OP, "value", "rounding", "Sine.") \
    X(COS, "cos", ALL_LEVELS, MATH_OP, "value", "rounding", "Cosine.") \
    X(TAN, "tan", ALL_LEVELS, MATH_OP, "value", "rounding", "Tangent.") \
    X(SINPI, "sinpi", ALL_LEVELS, MATH_OP, "value", "", "sin(pi * value).") \
    X(COSPI, "cospi", ALL_LEVELS, MATH_OP, "value", "", "cos(pi * value).") \
    X(ASIN, "asin", ALL_LEVELS, MATH_OP, "value", "rounding", "Inverse sine.") \
    X(ACOS, "acos", ALL_LEVELS, MATH_OP, "value", "rounding", "Inverse cosine.") \
    X(ATAN, "atan", ALL_LEVELS, MATH_OP, "value", "rounding", "Inverse tangent.") \
    X(ATAN2, "atan2", ALL_LEVELS, MATH_OP, "y x", "rounding", "The angle of the point (x, y).") \
    X(SINH, "sinh", ALL_LEVELS, MATH_OP, "value", "rounding", "Hyperbolic sine.") \
    X(COSH, "cosh", ALL_LEVELS, MATH_OP, "value", "rounding", "Hyperbolic cosine.") \
    X(TANH, "tanh", ALL_LEVELS, MATH_OP, "value", "rounding", "Hyperbolic tangent.") \
    X(ASINH, "asinh", ALL_LEVELS, MATH_OP, "value", "", "Inverse hyperbolic sine.") \
    X(ACOSH, "acosh", ALL_LEVELS, MATH_OP, "value", "", "Inverse hyperbolic cosine.") \
    X(ATANH, "atanh", ALL_LEVELS, MATH_OP, "value", "", "Inverse hyperbolic tangent.") \
    X(ERF, "erf", ALL_LEVELS, MATH_OP, "value", "", "Error function.") \
    X(ERFC, "erfc", ALL_LEVELS, MATH_OP, "value", "", "1 - erf(value).") \
    X(ERFCX, "erfcx", ALL_LEVELS, MATH_OP, "value", "", "exp(value^2) * erfc(value).") \
    X(ERFINV, "erfinv", ALL_LEVELS, MATH_OP, "value", "", "The inverse of erf.") \
    X(ERFCINV, "erfcinv", ALL_LEVELS, MATH_OP, "value", "", "The inverse of erfc.") \
    X(LGAMMA, "lgamma", ALL_LEVELS, MATH_OP, "value", "", "The logarithm of the gamma function's magnitude.") \
    X(BESSEL_J0, "bessel_j0", ALL_LEVELS, MATH_OP, "value", "", "Bessel function of the first kind, of order 0.") \
    X(BESSEL_J1, "bessel_j1", ALL_LEVELS, MATH_OP, "value", "", "Bessel function of the first kind, of order 1.") \
    X(BESSEL_Y0, "bessel_y0", ALL_LEVELS, MATH_OP, "value", "", "Bessel function of the second kind, of order 0.") \
    X(BESSEL_Y1, "bessel_y1", ALL_LEVELS, MATH_OP, "value", "", "Bessel function of the second kind, of order 1.") \
    X(BESSEL_I0, "bessel_i0", ALL_LEVELS, MATH_OP, "value", "", "Modified Bessel function of the first kind, of order 0.") \
    X(BESSEL_I1, "bessel_i1", ALL_LEVELS, MATH_OP, "value", "", "Modified Bessel function of the first kind, of order 1.")

#define CONTROL_OPS(X) \
    X(IF, "if", BLOCK_LEVELS, REGION_OP, "condition", "", "Runs one of two regions, and gives what it yields.") \
    X(FOR, "for", BLOCK_LEVELS, REGION_OP, "start stop step initial*", "unsigned rolled", "Counts from `start` to below `stop` by a positive step, without wrapping. The region takes the index and the carried values.") \
    X(LOOP, "loop", BLOCK_LEVELS, REGION_OP, "initial*", "rolled", "Repeats its region on the carried values until a `break` gives the results.") \
    X(YIELD, "yield", BLOCK_LEVELS, TRAIT_TERMINATOR, "values*", "", "Ends a region of `if`, `reduce`, `scan` or `map`.") \
    X(CONTINUE, "continue", BLOCK_LEVELS, TRAIT_TERMINATOR, "values*", "", "Starts the innermost loop's next iteration.") \
    X(BREAK, "break", BLOCK_LEVELS, TRAIT_TERMINATOR, "values*", "", "Leaves the innermost loop with its results.") \
    X(RETURN, "return", ALL_LEVELS, TRAIT_TERMINATOR, "values*", "", "Leaves the kernel or function.") \
    X(CALL, "call", BLOCK_LEVELS, TRAIT_RESULTS, "arguments*", "function:callee", "Calls a function that does not recurse.") \
    X(ASSERT, "assert", BLOCK_LEVELS, 0, "condition", "message:text brief", "Fails the launch, with the message and the place, where the condition is false.") \
    X(PRINT, "print", BLOCK_LEVELS, 0, "token? values*", "format:text", "Prints as C's printf does. At the tile level it gives a token.")

#define TILE_OPS(X) \
    X(DENSE, "dense", LEVEL_TILE, TRAIT_PURE, "", "values:integers", "A constant tile, element by element in row-major order.") \
    X(IOTA, "iota", LEVEL_TILE, TRAIT_PURE, "", "", "0, 1, 2 and so on, as a tile of rank 1.") \
    X(RESHAPE, "reshape", LEVEL_TILE, TRAIT_PURE, "value", "", "The same elements in row-major order, in another shape.") \
    X(BROADCAST, "broadcast", LEVEL_TILE, TRAIT_PURE, "value", "", "Repeats a scalar, or a tile of the same rank along its axes of extent 1.") \
    X(PERMUTE, "permute", LEVEL_TILE | LEVEL_EXPR, TRAIT_PURE, "value", "order:integers", "Axis i of the result is axis order[i] of the value.") \
    X(CAT, "cat", LEVEL_TILE, TRAIT_PURE, "first second", "axis:immediate", "Two tiles of one shape, joined along an axis.") \
    X(EXTRACT, "extract", LEVEL_TILE, TRAIT_PURE, "source indices*", "", "One of the equal slices of a tile; the indices count slices.") \
    X(INSERT, "insert", LEVEL_TILE, TRAIT_PURE, "slice destination indices*", "", "The destination with one slice replaced.") \
    X(REPACK, "repack", LEVEL_TILE, TRAIT_PURE, "value", "", "The bits of a tile of rank 1 as elements of another width, lowest first.") \
    X(REDUCE, "reduce", LEVEL_TILE, REGION_OP | TRAIT_DROPPABLE, "values*", "axis:immediate unordered", "Folds away an axis of n tiles, which their n scalar identities may follow. The region takes (accumulator, element) for each tile.") \
    X(SCAN, "scan", LEVEL_TILE, REGION_OP | TRAIT_DROPPABLE, "values*", "axis:immediate reverse", "Inclusive prefixes along an axis, with operands as for `reduce`. The region takes (accumulator, element) for each tile.") \
    X(MAP, "map", LEVEL_TILE, REGION_OP | TRAIT_DROPPABLE, "values*", "pack:immediate", "Runs its region on the elements of tiles of one shape. The region takes `pack` consecutive elements of each operand, and yields as many of each result.") \
    X(ASSEMBLY, "assembly", LEVEL_TILE, TRAIT_RESULTS | TRAIT_DROPPABLE, "values*", "text:text pack:immediate volatile", "Runs PTX on the elements of tiles of one shape, `pack` consecutive ones at a time.") \
    X(GATHER, "gather", LEVEL_TILE, TRAIT_PURE, "source indices", "axis:immediate unsigned", "The source's elements at these indices along an axis. The other extents must agree. An index out of bounds gives an undefined element.") \
    X(HISTOGRAM, "histogram", LEVEL_TILE, TRAIT_PURE, "values mask?", "unsigned", "How many of the values are 0, 1, 2 and so on, as a tile of i32 of rank 1. Values that have no bin are left out.") \
    X(MMA, "mma", LEVEL_TILE, TRAIT_PURE, "left right accumulator left_scale? right_scale?", "unsigned unsigned_right saturate fast", "Matrix product plus accumulator, of rank 2 or batched. Each scale covers a run along the shared axis. With scales, the factors may differ in type, and a negative scale may give undefined sums.") \
    X(TOKEN, "token", LEVEL_TILE, TRAIT_PURE, "tokens*", "", "A token ordered after all of these; a fresh one for none.") \
    X(TOKEN_AFTER, "token_after", LEVEL_TILE, TRAIT_DROPPABLE, "access", "", "The token of the load or atomic that gave this value.") \
    X(ALLOCA, "alloca", LEVEL_TILE, TRAIT_DROPPABLE, "", "layout:integers visible", "A pointer to fresh memory of [elements, alignment in bytes], alive until its region ends.") \
    X(LOAD_POINTERS, "load_pointers", LEVEL_TILE, TRAIT_DROPPABLE, "pointers mask? padding? token?", "ordering scope latency chip_latencies:integers hinted", "Loads through a tile of pointers.") \
    X(STORE_POINTERS, "store_pointers", LEVEL_TILE, 0, "pointers value mask? token?", "ordering scope latency chip_latencies:integers hinted", "Stores through a tile of pointers, and gives a token.") \
    X(ATOMIC_POINTERS, "atomic_pointers", LEVEL_TILE, TRAIT_ATOMIC, "pointers value mask? token?", "combine:mode unsigned ordering scope", "Updates each element atomically, and gives the old values.") \
    X(SWAP_POINTERS, "compare_swap_pointers", LEVEL_TILE, TRAIT_ATOMIC, "pointers value mask? token? expected", "ordering scope", "Stores where memory has the expected bits, and gives the old values.") \
    X(TENSOR, "tensor", LEVEL_TILE | LEVEL_EXPR, TRAIT_PURE, "pointer layout*", "", "Strided memory: the extents, then the strides in elements.") \
    X(TENSOR_EXTENT, "tensor_extent", LEVEL_TILE, TRAIT_PURE, "tensor", "axis:immediate", "One extent of a tensor.") \
    X(TILED_VIEW, "tiled_view", LEVEL_TILE, TRAIT_PURE, "tensor steps*", "order:integers padding:mode clipped", "A tensor cut into tiles. Tile axis i runs along tensor axis order[i]. Tiles abut, unless constant steps are given for the tile's axes.") \
    X(GATHER_VIEW, "gather_view", LEVEL_TILE, TRAIT_PURE, "tensor", "axis:immediate padding:mode clipped", "A tensor indexed by elements: by a tile of rank 1 along `axis`, and by a first element along the others.") \
    X(VIEW_EXTENT, "view_extent", LEVEL_TILE, TRAIT_PURE, "view", "axis:immediate", "The number of tiles along an axis of a view.") \
    X(LOAD_VIEW, "load_view", LEVEL_TILE, TRAIT_DROPPABLE, "view token? indices*", "ordering scope latency chip_latencies:integers hinted no_tma inside:immediate multicast combine:mode unsigned", "Loads one tile. Bit i of `inside` promises that axis i stays within the tensor. With `multicast`, the copies are combined; by default, added.") \
    X(STORE_VIEW, "store_view", LEVEL_TILE, 0, "view token? value indices*", "ordering scope latency chip_latencies:integers hinted inside:immediate multicast no_tma", "Stores the part of a tile that is within the tensor, and gives a token.") \
    X(ATOMIC_VIEW, "atomic_view", LEVEL_TILE, TRAIT_ATOMIC, "view token? value indices*", "combine:mode unsigned ordering scope inside:immediate multicast", "Updates one tile atomically by element, and gives a token.") \
    X(WAIT_FOR_PRIOR_GRID, "wait_for_prior_grid", LEVEL_TILE, 0, "token?", "", "Waits for the launches that this one depends on, and gives a token.") \
    X(START_NEXT_GRID, "start_next_grid", LEVEL_TILE, 0, "token?", "", "Lets dependent launches begin, and gives a token.") \
    X(ALIAS_FENCE, "alias_fence", LEVEL_TILE, 0, "token?", "", "Orders accesses through different mappings of one memory, and gives a token.")

#define THREAD_OPS(X) \
    X(THREAD_ID, "thread_id", THREAD_LEVELS, TRAIT_PURE, "", "axis:immediate", "The thread's place in its block.") \
    X(GLOBAL_ID, "global_id", LEVEL_THREAD, TRAIT_PURE, "", "axis:immediate", "block_id * block_size + thread_id.") \
    X(LANE_ID, "lane_id", THREAD_LEVELS, TRAIT_PURE, "", "", "The thread's place in its warp.") \
    X(BLOCK_SIZE, "block_size", LEVEL_THREAD, TRAIT_PURE, "", "axis:immediate", "The number of threads along an axis of a block.") \
    X(ARRAY, "array", LEVEL_THREAD, TRAIT_DROPPABLE, "", "alignment:immediate", "A fixed shared or scratch buffer, uninitialised.") \
    X(LENGTH, "length", LEVEL_THREAD, TRAIT_PURE, "buffer", "", "A buffer's length in elements.") \
    X(ADDRESS, "address", LEVEL_THREAD, TRAIT_PURE, "buffer", "", "A pointer to the first element of a global buffer.") \
    X(LOAD, "load", LEVEL_THREAD, TRAIT_DROPPABLE, "buffer index", "unsigned ordering scope", "One element of a buffer, or through a pointer, which is never checked.") \
    X(STORE, "store", LEVEL_THREAD, 0, "buffer index value", "unsigned ordering scope", "Writes one element.") \
    X(ATOMIC, "atomic", LEVEL_THREAD, TRAIT_ATOMIC, "buffer index value", "combine:mode unsigned ordering scope", "Updates one element atomically, and gives the old value.") \
    X(COMPARE_SWAP, "compare_swap", LEVEL_THREAD, TRAIT_ATOMIC, "buffer index expected value", "ordering scope", "Stores if the element has the expected bits, and gives the old value.") \
    X(FENCE, "fence", THREAD_LEVELS, 0, "", "ordering scope", "Orders this thread's accesses.") \
    X(VARIABLE, "variable", THREAD_LEVELS, TRAIT_DROPPABLE, "initial", "", "A mutable scalar.") \
    X(GET, "get", THREAD_LEVELS, TRAIT_DROPPABLE, "variable", "", "A variable's present value.") \
    X(SET, "set", THREAD_LEVELS, 0, "variable value", "", "Assigns a variable.") \
    X(BARRIER, "barrier", BLOCK_LEVELS, TRAIT_BLOCK, "", "", "Waits for every thread of the block that has not returned. In a tile kernel with `program_order`, orders all accesses before it against all after.") \
    X(GRID_BARRIER, "grid_barrier", LEVEL_THREAD, TRAIT_BLOCK, "", "", "Waits for the whole grid, which needs a cooperative launch.") \
    X(BALLOT, "ballot", THREAD_LEVELS, TRAIT_WARP, "condition", "", "A bit for each lane of the warp where the condition holds.") \
    X(SHUFFLE, "shuffle", THREAD_LEVELS, TRAIT_WARP, "value lane", "shuffle:mode", "Another lane's value; the thread's own where `up` or `down` leaves the warp.") \
    X(WARP_BROADCAST, "warp_broadcast", LEVEL_THREAD, TRAIT_WARP, "value lane", "", "One lane's value, for the whole warp.") \
    X(WARP_REDUCE, "warp_reduce", LEVEL_THREAD, TRAIT_WARP, "value", "combine:mode unsigned", "The combination over the warp, for every lane.") \
    X(BLOCK_BROADCAST, "block_broadcast", LEVEL_THREAD, TRAIT_BLOCK, "value thread", "", "One thread's value, for the whole block.") \
    X(BLOCK_REDUCE, "block_reduce", LEVEL_THREAD, TRAIT_BLOCK, "value", "combine:mode unsigned", "The combination over the block, for every thread.") \
    X(WARP_MMA, "warp_mma", LEVEL_THREAD, TRAIT_RESULTS | TRAIT_WARP, "fragments*", "", "A 16x16 by 16x8 product: this lane's 8 left and 4 right f16 or bf16 elements and 4 f32 accumulators, placed as in PTX's m16n8k16.") \
    X(COPY_ASYNC, "copy_async", LEVEL_THREAD, 0, "to to_index from from_index", "elements:immediate tag:text", "Starts this thread's copy between a global and a shared buffer, either way.") \
    X(WAIT_ASYNC, "wait_async", LEVEL_THREAD, 0, "", "tag:text", "Waits for this thread's copy with that tag.") \
    X(TRAP, "trap", THREAD_LEVELS, 0, "value?", "tag:text unsigned", "Fails the launch, reporting the tag and the value.") \
    X(ASSUME, "assume", LEVEL_THREAD, 0, "condition", "", "Promises that the condition holds.")

#define EXPR_OPS(X) \
    X(READ, "read", LEVEL_EXPR, TRAIT_DROPPABLE, "tensor", "", "A tensor's elements, as the stores before it left them.") \
    X(WRITE, "write", LEVEL_EXPR, 0, "tensor value", "", "Stores an array, or a scalar throughout.") \
    X(RANGE, "range", LEVEL_EXPR, TRAIT_PURE, "start stop", "unsigned", "The integers from `start` to below `stop`.") \
    X(EXPAND, "expand", LEVEL_EXPR, TRAIT_PURE, "value extent", "axis:immediate", "Broadcasts along a new axis.") \
    X(NARROW, "narrow", LEVEL_EXPR, TRAIT_PURE, "value start extent", "axis:immediate", "Part of an axis.") \
    X(SPLIT, "split", LEVEL_EXPR, TRAIT_PURE, "value inner", "axis:immediate", "One axis as two, the second of extent `inner`.") \
    X(MERGE, "merge", LEVEL_EXPR, TRAIT_PURE, "value", "axis:immediate", "An axis and the next as one.") \
    X(FOLD, "fold", LEVEL_EXPR, TRAIT_PURE, "value", "axis:immediate combine:mode unsigned", "The sum, product, minimum or maximum along an axis, which goes away.")

/* The level also has the tile level's ops, but for `mma`, and variables that hold whole tiles. */
#define SCHEDULED_OPS(X) \
    X(BUFFER, "buffer", LEVEL_SCHEDULED, TRAIT_DROPPABLE, "", "", "Shared memory for one tile, or a ring of slots for several.") \
    X(NEXT_SLOT, "next_slot", LEVEL_SCHEDULED, TRAIT_PURE, "buffer slot", "", "The slot after this one in a ring. The first slot is 0.") \
    X(COPY_START, "copy_start", LEVEL_SCHEDULED, 0, "buffer load slot?", "", "Starts to copy the tile that the load names into the buffer.") \
    X(COPY_COMMIT, "copy_commit", LEVEL_SCHEDULED, 0, "", "", "Makes a group of the copies started since the last commit.") \
    X(COPY_WAIT, "copy_wait", LEVEL_SCHEDULED, 0, "buffers*", "pending:immediate", "Waits for all but the latest `pending` groups of this thread's copies, which fill these buffers. Gives a token.") \
    X(SLOT_WRITE, "slot_write", LEVEL_SCHEDULED, 0, "buffer tile", "", "Writes a tile from registers to the buffer.") \
    X(SLOT_READ, "slot_read", LEVEL_SCHEDULED, TRAIT_DROPPABLE, "buffer slot?", "", "The tile in the buffer. Each user reads it in the layout that it needs.") \
    X(CLUSTER_RANK, "cluster_rank", LEVEL_SCHEDULED, TRAIT_PURE, "", "bit:immediate", "One bit of the block's place in its cluster.") \
    X(SIGNAL, "signal", LEVEL_SCHEDULED, TRAIT_DROPPABLE, "", "empty:immediate", "A barrier for each slot of the roles' ring, which tells that it is full or else empty.") \
    X(ROLES, "roles", LEVEL_SCHEDULED, REGION_OP, "full empty by_maps", "issuer:immediate", "Sets up the signals. Then a producer runs the first region while consumers run the last, and any issuer the one between.") \
    X(WAIT, "wait", LEVEL_SCHEDULED, 0, "signal slot phase needs_fence?", "peek:immediate", "Waits until the slot's barrier has left this phase, and takes the slot unless it only peeks. The fence shows threads' writes to wgmma.") \
    X(ARRIVE, "arrive", LEVEL_SCHEDULED, 0, "signal slot when? bytes? by_maps", "after_reads:immediate", "Arrives at the slot's barrier, which is also to expect these bytes of tensor copies.") \
    X(MAP_FITS, "map_fits", LEVEL_SCHEDULED, TRAIT_DROPPABLE, "view", "", "Whether a tensor map can describe the view's extents and strides.") \
    X(MAPS_CLAIM, "maps_claim", LEVEL_SCHEDULED, 0, "", "", "The number of a free place for the kernel's tensor maps, which is now this block's.") \
    X(TENSOR_MAP, "tensor_map", LEVEL_SCHEDULED, 0, "place view", "", "Builds one of the maps there.") \
    X(MAPS_ACQUIRE, "maps_acquire", LEVEL_SCHEDULED, 0, "place", "maps:immediate", "Lets tensor copies use the maps whose numbers are set in this mask.") \
    X(MAPS_RELEASE, "maps_release", LEVEL_SCHEDULED, 0, "place", "", "Gives the place back.") \
    X(TENSOR_COPY, "tensor_copy", LEVEL_SCHEDULED, 0, "buffer load slot signal place", "", "As `copy_start`, through the load's tensor map. Its bytes count on the slot's barrier.") \
    X(TENSOR_STORE, "tensor_store", LEVEL_SCHEDULED, 0, "view tile place indices*", "", "Starts to store the tile that a `slot_read` names, through the view's tensor map.") \
    X(STORE_WAIT, "store_wait", LEVEL_SCHEDULED, 0, "buffer", "only_reads:immediate", "Waits until the last `tensor_store` has ended, or only until it has read this buffer and its map.") \
    X(TENSOR_VARIABLE, "tensor_variable", LEVEL_SCHEDULED, TRAIT_DROPPABLE, "number?", "", "A variable in tensor memory, not yet set. With an issuer, it is among the set of sums with this number.") \
    X(SUMS_ARRIVE, "sums_arrive", LEVEL_SCHEDULED, 0, "number", "done:immediate", "Tells the issuer that this set of sums is ready, or the consumers that it is done once the products so far have ended.") \
    X(SUMS_WAIT, "sums_wait", LEVEL_SCHEDULED, 0, "number", "done:immediate", "Waits for that.") \
    X(RELAYOUT, "relayout", LEVEL_SCHEDULED, TRAIT_PURE, "tile", "", "The same tile, in registers in another layout.") \
    X(PRODUCT, "product", LEVEL_SCHEDULED, TRAIT_PURE, "left right accumulator left_scale? right_scale?", "unsigned unsigned_right saturate fast", "As `mma`, on operands that are not yet transposed, reshaped or broadcast.") \
    X(PRODUCT_START, "product_start", LEVEL_SCHEDULED, 0, "left right sums left_scale? right_scale? turn?", "unsigned unsigned_right saturate fast fenced overwrite:immediate", "Starts to add such a product to a variable. `left` may be a variable too. With `turn`, a phase that flips each time, a warpgroup first waits for its turn.") \
    X(PASS_TURN, "pass_turn", LEVEL_SCHEDULED, 0, "", "", "Lets the other warpgroup start its products.") \
    X(PRODUCT_WAIT, "product_wait", LEVEL_SCHEDULED, 0, "buffers*", "pending:immediate pinned", "Waits for all but the latest `pending` products, which may still be reading these buffers.")

/* Addresses are integers: i32 in shared memory and i64 elsewhere. `global` gives one too. */
#define MACHINE_OPS(X) \
    X(JOIN_BITS, "join_bits", LEVEL_MACHINE, TRAIT_PURE, "parts*", "", "Parts of 4 to 32 bits as one wider value, lowest first.") \
    X(SPLIT_BITS, "split_bits", LEVEL_MACHINE, TRAIT_PURE, "whole", "part:immediate", "One part of a wider value, lowest first.") \
    X(MUL_WIDE, "mul_wide", LEVEL_MACHINE, TRAIT_PURE, "left right addend?", "unsigned", "The i64 product of two i32, plus an i64.") \
    X(LOAD_MEMORY, "load_memory", LEVEL_MACHINE, TRAIT_RESULTS | TRAIT_DROPPABLE, "address predicate? fallbacks*", "offset:immediate space ordering scope read_only", "Loads 1, 2 or 4 values of 8 to 64 bits. With a predicate, each has a fallback.") \
    X(STORE_MEMORY, "store_memory", LEVEL_MACHINE, 0, "address predicate? values*", "offset:immediate space ordering scope", "Stores 1, 2 or 4 values of 8 to 64 bits.") \
    X(ATOMIC_MEMORY, "atomic_memory", LEVEL_MACHINE, 0, "address predicate? value expected?", "offset:immediate space combine:mode unsigned ordering scope", "An atomic; compare-and-swap with `expected`. Gives 0 where the predicate is false.") \
    X(HAZARD, "hazard", LEVEL_MACHINE, 0, "", "", "Announces an access that may need a barrier: see compiler/tile/synchronise/synchronise.h.") \
    X(PTX, "ptx", LEVEL_MACHINE, TRAIT_RESULTS, "predicate? inputs*", "template:text version:immediate pure droppable", "One instruction, spelled out: see build_ptx.")
/* clang-format on */

#define OPS(X)        \
    VALUE_OPS(X)      \
    ARITHMETIC_OPS(X) \
    MATH_OPS(X)       \
    CONTROL_OPS(X)    \
    TILE_OPS(X)       \
    THREAD_OPS(X)     \
    EXPR_OPS(X)       \
    SCHEDULED_OPS(X)  \
    MACHINE_OPS(X)

typedef enum {
#define X(id, name, levels, traits, operands, attributes, summary) OP_##id,
    OPS(X)
#undef X
        OP_COUNT
} Opcode;

enum {
#define X(id, name) FLAG_INDEX_##id,
    FLAGS(X)
#undef X
        FLAG_COUNT
};

typedef enum {
#define X(id, name) FLAG_##id = 1 << FLAG_INDEX_##id,
    FLAGS(X)
#undef X
} Flag;

typedef enum {
    ROUNDING_DEFAULT, /* nearest even, and full precision; toward zero for integer results */
    ROUNDING_NEAREST_EVEN,
    ROUNDING_ZERO,
    ROUNDING_DOWN,
    ROUNDING_UP,
    ROUNDING_NEAREST_AWAY,
    ROUNDING_APPROXIMATE,
    ROUNDING_FULL_RANGE, /* division within 2 ulp */
} Rounding;

typedef enum {
    ORDERING_WEAK,
    ORDERING_RELAXED,
    ORDERING_ACQUIRE,
    ORDERING_RELEASE,
    ORDERING_ACQUIRE_RELEASE,
    ORDERING_SEQUENTIAL, /* fences only */
} Ordering;

typedef enum { SCOPE_DEVICE, SCOPE_BLOCK, SCOPE_SYSTEM } Scope;

typedef enum {
    COMBINE_ADD,
    COMBINE_MUL,
    COMBINE_MIN,
    COMBINE_MAX,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_XOR,
    COMBINE_EXCHANGE,
} Combine;

/* The op that combines two values. An exchange has none. */
Opcode combine_opcode(Combine combine);

typedef enum { SHUFFLE_INDEX, SHUFFLE_XOR, SHUFFLE_UP, SHUFFLE_DOWN } Shuffle;

typedef enum {
    PADDING_NONE,
    PADDING_ZERO,
    PADDING_NEGATIVE_ZERO,
    PADDING_NAN,
    PADDING_INFINITY,
    PADDING_NEGATIVE_INFINITY,
} Padding;

typedef struct {
    const char *name;
    unsigned char levels;
    unsigned short traits;
    const char *operands;
    const char *attributes;
    const char *summary;
} OpInfo;

extern const OpInfo op_infos[OP_COUNT];

#endif
