"""Nests of block-scaled products. The nest handles fp4 as bytes, which each product unpacks.

Scales are from 1/2 to 2, so every sum is exact in any order.
"""

import contextlib

from generator.tile import ProductsWriter

TARGETS = ["sm_120a"] * 4 + ["sm_100a"] * 4 + ["sm_121f", "sm_103f", "sm_90a", "sm_80"]
TYPES = [("f8e4m3", "f32"), ("f8e5m2", "f32"), ("i8", "f32"), ("i8", "f32")]
# The codes of 1/2, 1 and 2.
SCALES = {"f8e8m0": [126, 127, 128], "f8e4m3": [0x30, 0x38, 0x40]}


class ScaledWriter(ProductsWriter):
    nest_types = TYPES
    scale_codes = None  # while scales are being loaded

    def write(self):
        program = super().write()
        program.target = self.rng.choice(TARGETS)
        return program

    def choose_sides(self, is_large, depth):
        """`k` counts bytes. tcgen05 takes 128 rows, and a large sum may need strips."""
        self.rows = self.rng.choice([128, 256] if is_large else [8, 16, 32, 64, *[128] * 6])
        narrow = [8, 16, 32, 32, 64, 64, 128, 128][: 8 - 2 * depth]
        self.columns = self.rng.choice([128, 256] if is_large else narrow)
        self.k = self.rng.choice([32, 64, 64, 128, 128][: 5 - depth])

    def contents(self, element, count, kind="sample"):
        if self.scale_codes:
            return f"rng.choice(u8({self.scale_codes}), {count})"
        if element == "i8" and kind == "small":
            return f"rng.integers(-128, 128, {count}, i8)"
        return super().contents(element, count, kind)

    def extents_for(self, element, shape, counts, is_whole=(False, False)):
        """A byte of zeros is 2^-127 in e8m0, which would make sums inexact."""
        is_whole = (True, True) if self.scale_codes == SCALES["f8e8m0"] else is_whole
        return super().extents_for(element, shape, counts, is_whole)

    def store_tile(self, value, may_be_rescaled=False):
        super().store_tile(value, True)

    def unpacked(self, pairs, k_axis):
        """Mostly a byte holds neighbours along K."""
        rows, k = pairs.shape[1 - k_axis], 2 * pairs.shape[k_axis]
        is_along_k = not self.odd(0.2)
        if is_along_k and k_axis == 0:
            pairs = self.permuted(pairs, [1, 0])
        line = self.reshaped(pairs, "reshape", (pairs.size,))
        line = self.let(f"repack {line} : tile<{rows * k}xf4e2m1>", "f4e2m1", (rows * k,))
        factor = self.reshaped(line, "reshape", (rows, k) if is_along_k else (k, rows))
        return factor if is_along_k == (k_axis == 1) else self.permuted(factor, [1, 0])

    @contextlib.contextmanager
    def loading_scales(self, element):
        """Odd loads would pad or overwrite them with other numbers."""
        self.scale_codes, oddity, self.oddity = SCALES[element], self.oddity, 0
        yield
        self.scale_codes, self.oddity = None, oddity

    def interleaved(self, stored, rows, runs):
        """As libraries store them for tcgen05: 512 bytes for 128 rows and 4 runs."""
        tile = self.view_operand(stored, (rows * runs // 16, 16), 0)
        tile = self.reshaped(tile, "reshape", (rows // 128, runs // 4, 32, 4, 4))
        return self.reshaped(self.permuted(tile, [0, 3, 2, 1, 4]), "reshape", (rows, runs))

    def loaded_scales(self, element, rows, runs):
        stored = self.rng.choice([element, element, "u8"])
        with self.loading_scales(element):
            if rows >= 128 and runs >= 4 and self.chance(0.5):
                tile = self.interleaved(stored, rows, runs)
            else:
                ways = [self.load_operand] * 4 + [self.pointer_operand, self.load_invariant]
                tile = self.rng.choice(ways)(stored, (rows, runs), 1)
        return (
            tile if stored == element else self.like(tile, f"bitcast {tile} : {element}", element)
        )

    def computed_scales(self, element, rows, runs):
        half, one, _ = SCALES[element]
        numbers = self.load_operand("i8", (rows, runs), 1) if self.chance(0.5) else None
        numbers = numbers or self.pattern("i8", (rows, runs))
        steps = self.like(numbers, f"mul {self.like(numbers, f'and {numbers}, 1')}, {one - half}")
        return self.like(
            steps, f"bitcast {self.like(steps, f'add {steps}, {half}')} : {element}", element
        )

    def scales_for(self, element, rows, runs, k_axis):
        make = self.computed_scales if self.odd(0.15) else self.loaded_scales
        tile = make(element, rows, runs)
        return tile if k_axis == 1 else self.permuted(tile, [1, 0])

    def factor_of(self, tile, k_axis):
        if tile.element == "i8":
            return self.unpacked(tile, k_axis)
        return (
            self.cast(tile, "f4e2m1" if self.chance(0.5) else "f8e5m2") if self.odd(0.06) else tile
        )

    def mma(self, left, right, partial):
        left, right = self.factor_of(left, 1), self.factor_of(right, 0)
        text = f"mma {left}, {right}, {partial}"
        is_fp4 = left.element == right.element == "f4e2m1"
        if is_fp4 and self.chance(0.1):
            return self.like(partial, text)
        element, run = ("f8e4m3", 16) if is_fp4 and self.chance(0.5) else ("f8e8m0", 32)
        if self.odd(0.1):
            run = self.rng.choice([16, 32, 64])
        runs = max(left.shape[1] // run, 1)
        text += f" left_scale={self.scales_for(element, left.shape[0], runs, 1)}"
        text += f" right_scale={self.scales_for(element, right.shape[1], runs, 0)}"
        return self.like(partial, text)
