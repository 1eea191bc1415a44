"""Products with a cluster hint. They use no tokens, which would keep them from being split."""

import contextlib
import math

from generator.cluster_arrays import ArrayWriter
from generator.control import listed
from generator.program import Line, shaped
from generator.writer import bytes_of

OPERAND_TYPES = ["f16", "f16", "f16", "bf16", "tf32", "f8e4m3", "i8"]
# The rows and columns of a sum, by the blocks in a cluster.
SHAPES = {
    2: [(128, 32), (128, 64), (64, 128), (128, 128), (256, 64), (64, 64), (128, 16)],
    4: [(128, 128), (256, 32), (256, 64), (64, 256), (128, 64)],
    8: [(256, 128), (128, 128), (512, 32), (128, 256)],
}


class ClusterWriter(ArrayWriter):
    """A sum has a batch axis or none, then rows and columns. `sizes` has the length and the
    number of its tiles along each, and `indices` says which tile is in hand."""

    shapes = SHAPES
    group = None  # which of two arrays the tile in hand uses, where there are two

    def write(self):
        rng = self.rng
        self.oddity = rng.choice([0, 0.5, 1, 2])
        self.index_type = rng.choice(["i32", "i32", "i64"])
        self.choose_types()
        blocks = rng.choice([2, 2, 2, 4, 4, 8])
        self.choose_launch(blocks)
        self.shape = self.choose_shape(blocks)
        self.sizes = [(length, rng.choice([1, 1, 2])) for length in self.shape]
        self.preamble, self.lines = self.lines, []
        with self.each_tile():
            total = self.constant(self.shape)
            for _ in range(rng.choice([1, 1, 1, 2])):
                total = self.product_loop(total)
            self.epilogue(total)
        self.program.body += self.lines
        if self.chance(0.2):
            self.program.options["grid"] = list(self.program.grid)
        return self.program

    def choose_types(self):
        self.element = self.rng.choice(OPERAND_TYPES)
        self.sum_type = "i32" if self.element == "i8" else "f32"

    def choose_shape(self, blocks):
        shape = self.rng.choice(self.shapes[blocks])
        if self.odd(0.15):
            return (self.rng.choice([1, 2, 4]), 64, self.rng.choice([32, 64]))
        return shape

    def choose_depth(self):
        return self.rng.choice([32, 32, 64, 128]) // bytes_of(self.element)

    def choose_launch(self, blocks):
        hints = f"cluster_blocks={blocks}"
        if self.odd(0.2):
            hints += f", warps={self.rng.choice([4, 8])}"
        if self.odd(0.1):
            hints += f", occupancy={self.rng.choice([1, 2])}"
        self.program.attributes = f"hints=[{{{hints}}}]"
        self.program.target, self.program.opt_level = "sm_90a", self.rng.choice([2, 3, 3])
        if self.chance(0.2):
            self.program.options["dynamic_shared"] = True

    def declared(self, *arguments, **options):
        """An array whose view is made at the kernel's start, or anew for each tile."""
        is_grouped = self.group and self.chance(0.6)
        lines, self.lines = self.lines, self.tile_preamble if is_grouped else self.preamble
        array = self.array(*arguments, **options, group=self.group if is_grouped else None)
        self.lines = lines
        return array

    def constant(self, shape):
        return self.let(f"constant 0 : {shaped(self.sum_type, shape)}", self.sum_type, shape)

    def end(self, text):
        self.lines.append(Line([], text, True, is_essential=True))

    def leave_if(self, condition, terminator):
        branch = Line([], f"if {condition}", True, is_essential=True)
        with self.region(branch):
            self.end(terminator)
        self.lines.append(branch)

    def each_tile(self):
        return self.tiles_in_turn() if self.chance(0.5) else self.tiles_by_grid()

    @contextlib.contextmanager
    def tiles_by_grid(self):
        axes = self.rng.sample(range(3), len(self.sizes))
        self.indices = [self.let(f"block_id axis={axis}", "i32") for axis in axes]
        grid = [1, 1, 1]
        for axis, (_, tiles) in zip(axes, self.sizes, strict=True):
            grid[axis] = tiles
        if self.odd(0.2):
            is_past = self.let(f"ge {self.indices[0]}, {self.number(grid[axes[0]])}", "bool")
            self.leave_if(is_past, "return")
            grid[axes[0]] += 1
        self.program.grid = tuple(grid)
        yield

    @contextlib.contextmanager
    def tiles_in_turn(self):
        """A persistent loop, over more or fewer tiles than there are clusters."""
        self.program.grid = (self.rng.choice([1, 1, 2, 3]),)
        count = math.prod(tiles for _, tiles in self.sizes)
        first, step = self.let("block_id axis=0", "i32"), self.let("grid_size axis=0", "i32")
        rest = self.name("i32")
        loop = Line([], f"for {first}, {self.number(count)}, {step} ({rest})", True)
        with self.region(loop):
            if self.odd(0.25):
                self.group = self.let(f"and {rest}, 1", "i32")
            self.indices = []
            for _, tiles in self.sizes:
                self.indices.append(self.let(f"rem {rest}, {tiles}", "i32"))
                rest = self.let(f"div {rest}, {tiles}", "i32")
            self.tile_preamble, start = [], len(self.lines)
            yield
            self.lines[start:start] = self.tile_preamble
            self.end("continue")
        self.lines.append(loop)

    def operand_tile(self, sizes, indices):
        """Loads a matrix, or one for each of the batch."""
        array = self.declared(self.element, self.sizes[:-2] + sizes)
        return self.load(array, self.indices[:-2] + indices)

    def multiply(self, left, right, total):
        return self.like(total, f"mma {left}, {right}, {total}")

    def product(self, total, depth, step):
        left = self.operand_tile([self.sizes[-2], depth], [self.indices[-2], step])
        right = self.operand_tile([depth, self.sizes[-1]], [step, self.indices[-1]])
        return self.multiply(left, right, total)

    def attend(self, total, queries, depth, step):
        """Two chained products, with small weights between them."""
        zero = self.let("constant 0 : i32", "i32")
        keys = self.operand_tile([(queries.shape[-1], 1), depth], [zero, step])
        scores = self.multiply(queries, keys, self.constant((*self.shape[:-1], depth[0])))
        weights = self.cast(self.small(scores, self.sum_type), self.element)
        values = self.operand_tile([depth, self.sizes[-1]], [step, self.indices[-1]])
        return self.multiply(weights, values, total)

    def is_occasion(self, step):
        """A condition that differs between iterations and between clusters."""
        mixed = self.let(f"add {step}, {self.rng.choice(self.indices)}", "i32")
        remainder = self.let(f"rem {mixed}, {self.rng.choice([2, 3, 5])}", "i32")
        return self.let(f"eq {remainder}, 1", "bool")

    def occasional_product(self, total, depth, step):
        result = self.name(total.element, total.shape)
        branch = Line([result], f"if {self.is_occasion(step)}")
        with self.region(branch):
            self.end(f"yield {self.product(total, depth, step)}")
        with self.region(branch):
            self.end(f"yield {total}")
        self.lines.append(branch)
        return result

    def iteration(self, total, queries, depth, step):
        if self.odd(0.08):
            self.leave_if(self.is_occasion(step), f"continue {total}")
        if queries:
            return self.attend(total, queries, depth, step)
        if self.odd(0.15):
            total = self.occasional_product(total, depth, step)
            if self.chance(0.5):
                return total
        return self.product(total, depth, step)

    def attends(self):
        return self.odd(0.2)

    def product_loop(self, initial):
        count = self.rng.choice([1, 3, 7, 8, 9, 13])
        depth = (self.choose_depth(), count)
        queries = None
        if self.attends():
            zero = self.let("constant 0 : i32", "i32")
            queries = self.operand_tile([self.sizes[-2], (32, 1)], [self.indices[-2], zero])
        stop = self.scalar(count)
        if self.odd(0.2):
            stop = self.let(f"sub {stop}, {self.rng.choice(self.indices)}", "i32")
        step = self.name("i32")
        total, result = (self.name(self.sum_type, self.shape) for _ in range(2))
        loop = Line([result], f"for 0, {stop}, 1, {initial} ({step}, {total})")
        with self.region(loop):
            self.end(f"continue {self.iteration(total, queries, depth, step)}")
        self.lines.append(loop)
        return result

    def add_bias(self, total):
        number = self.rng.randrange(len(self.shape))
        array = self.declared(self.sum_type, [self.sizes[number]])
        bias = self.spread(self.load(array, [self.indices[number]]), number, self.shape)
        return self.like(total, f"add {total}, {bias}")

    def add_residual(self, total):
        residual = self.load(self.declared(self.sum_type, self.sizes), self.indices)
        return self.like(total, f"add {total}, {residual}")

    def keep_triangle(self, total):
        rows, columns = (
            self.coordinates(self.indices[number], self.shape[number], number, self.shape)
            for number in range(len(self.shape))[-2:]
        )
        is_kept = self.like(rows, f"ge {rows}, {columns}", "bool")
        return self.like(total, f"select {is_kept}, {total}, {self.constant(self.shape)}")

    def largest(self, total, number):
        shape = total.shape[:number] + total.shape[number + 1 :]
        result = self.name(self.sum_type, shape)
        pair = listed(self.name(self.sum_type) for _ in range(2))
        line = Line([result], f"reduce {total}, {self.sum_type}(-99999) axis={number} ({pair})")
        with self.region(line):
            larger = self.name(self.sum_type)
            self.lines.append(Line([larger], f"max {pair}", is_essential=True))
            self.end(f"yield {larger}")
        self.lines.append(line)
        return result

    def subtract_largest(self, total):
        number = self.rng.randrange(len(self.shape))
        thin = self.shape[:number] + (1,) + self.shape[number + 1 :]
        largest = self.rearranged("reshape", self.largest(total, number), thin)
        return self.like(total, f"sub {total}, {self.rearranged('broadcast', largest, self.shape)}")

    def store_largest(self, total):
        """Tiles along the axis that goes away add to the same elements."""
        number = self.rng.randrange(len(self.shape))
        sizes, indices = (each[:number] + each[number + 1 :] for each in (self.sizes, self.indices))
        array = self.declared(self.sum_type, sizes, is_output=True)
        self.store(array, self.largest(total, number), indices, is_atomic=True)

    def epilogue(self, total):
        for change in self.add_bias, self.add_residual, self.keep_triangle, self.subtract_largest:
            if self.odd(0.15):
                total = change(total)
        if self.odd(0.15):
            self.store_largest(total)
        is_atomic = self.odd(0.15)
        if not is_atomic:
            total = self.cast(total, self.rng.choice([self.sum_type, self.sum_type, "f16", "f64"]))
        self.store_result(total, is_atomic)

    def store_result(self, total, is_atomic):
        array = self.declared(total.element, self.sizes, is_output=True)
        self.store(array, total, self.indices, is_atomic)
