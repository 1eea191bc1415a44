"""The programs of `clusters` with block scales, so that most suit an issuer, and many a pair."""

from generator.clusters import ClusterWriter
from generator.program import shaped
from generator.scaled import SCALES

TARGETS = ["sm_100a"] * 3 + ["sm_103a", "sm_107a", "sm_110a", "sm_100f", "sm_120a"]
MOST_STEPS = 13


class ScaledClusterWriter(ClusterWriter):
    """Bytes stand for pairs of fp4 until a product unpacks them."""

    shapes = {
        2: [(256, 64), (256, 128), (256, 128), (256, 256), (128, 32), (128, 128), (512, 16)],
        4: [(256, 256), (512, 128), (256, 64)],
        8: [(512, 256), (1024, 64)],
    }
    step = None  # of the iteration in hand

    def choose_types(self):
        self.element, self.sum_type = self.rng.choice(["f8e4m3", "f8e5m2", "i8", "i8"]), "f32"
        is_nvfp4 = self.element == "i8" and self.chance(0.5)
        self.scale, self.run = ("f8e4m3", 16) if is_nvfp4 else ("f8e8m0", 32)
        # Of fp8 beside fp4, which side is fp4.
        self.narrow_side = self.rng.choice([None, None, 0, 1]) if self.element != "i8" else None
        self.is_interleaved = self.chance(0.7)
        self.oddity /= 2

    def choose_launch(self, blocks):
        super().choose_launch(blocks)
        self.program.target = self.rng.choice(TARGETS)
        # In attention on 256 rows, each of two warpgroups starts its own products.
        self.is_tall = self.chance(0.1)
        if self.is_tall:
            self.program.attributes = "hints=[{warps=8}]"
        elif blocks == 2 and self.chance(0.3):
            self.program.attributes = f"hints=[{{warps={self.rng.choice([4, 8])}}}]"

    def choose_shape(self, blocks):
        if self.is_tall:
            return (256, self.rng.choice([16, 32, 64]))
        if self.odd(0.15):
            return (self.rng.choice([1, 2]), 128, self.rng.choice([16, 64, 128]))
        return self.rng.choice(self.shapes[blocks])

    def choose_depth(self):
        return self.rng.choice([32, 64, 64, 128] if self.element == "i8" else [32, 64, *[128] * 6])

    def attends(self):
        return self.is_tall or super().attends()

    def stores_transposed(self, is_output):
        return self.odd(0.1)

    def contents(self, element, count, kind="sample"):
        if self.is_whole:
            return f"rng.choice(u8({SCALES[self.scale]}), {count})"
        if element == "i8":
            return f"rng.integers(-128, 128, {count}, i8)"
        return super().contents(element, count, kind)

    def transposed(self, tile):
        return self.permuted(tile, [0, 2, 1] if len(tile.shape) == 3 else [1, 0])

    def load_scales(self, sizes, indices):
        """A byte of zeros is 2^-127 in e8m0, which would make sums inexact. So none is padding."""
        self.is_whole = True
        array = self.declared(self.scale, self.sizes[:-2] + sizes)
        self.is_whole = False
        return self.load(array, self.indices[:-2] + indices)

    def scales(self, axis, lines, runs):
        """For the rows (-2) or the columns (-1), and with K last."""
        tiles, indices = self.sizes[axis][1], [self.indices[axis], self.step]
        batch = self.shape[:-2]
        if lines < 128 or runs < 4 or not self.is_interleaved or self.odd(0.1):
            return self.load_scales([(lines, tiles), (runs, MOST_STEPS)], indices)
        chunks = [(lines // 128, tiles), (runs // 4, MOST_STEPS)]
        within = self.rng.choice([(32, 16), (2, 256), (512,)])
        zeros = [self.let("constant 0 : i32", "i32")] * len(within)
        tile = self.load_scales(chunks + [(length, 1) for length in within], indices + zeros)
        tile = self.rearranged("reshape", tile, (*batch, lines // 128, runs // 4, 32, 4, 4))
        order = [0] * len(batch) + [len(batch) + number for number in (0, 3, 2, 1, 4)]
        return self.rearranged("reshape", self.permuted(tile, order), (*batch, lines, runs))

    def unpacked(self, pairs):
        line = self.rearranged("reshape", pairs, (pairs.size,))
        shape = (2 * pairs.size,)
        line = self.let(f"repack {line} : {shaped('f4e2m1', shape)}", "f4e2m1", shape)
        return self.rearranged("reshape", line, (*pairs.shape[:-1], 2 * pairs.shape[-1]))

    def multiply(self, left, right, total):
        if left.element == "i8":
            left = self.unpacked(left)
        if right.element == "i8":
            right = self.transposed(self.unpacked(self.transposed(right)))
        runs = left.shape[-1] // self.run
        left_scales = self.scales(-2, total.shape[-2], runs)
        right_scales = self.transposed(self.scales(-1, total.shape[-1], runs))
        text = f"mma {left}, {right}, {total} left_scale={left_scales} right_scale={right_scales}"
        return self.like(total, text)

    def factor(self, side, depth, step):
        """With K last."""
        element, (length, count) = self.element, depth
        if side == self.narrow_side:
            element, length = "i8", length // 2
        array = self.declared(element, [*self.sizes[:-2], self.sizes[side - 2], (length, count)])
        return self.load(array, [*self.indices[:-2], self.indices[side - 2], step])

    def product(self, total, depth, step):
        left, right = (self.factor(side, depth, step) for side in range(2))
        return self.multiply(left, self.transposed(right), total)

    def iteration(self, total, queries, depth, step):
        self.step = step
        return super().iteration(total, queries, depth, step)
