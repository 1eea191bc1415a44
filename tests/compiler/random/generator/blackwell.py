"""The programs of `clusters` and `attention`, with the tiles that tensor memory allows."""

from generator.attention import AttentionWriter
from generator.clusters import ClusterWriter
from generator.control import listed
from generator.program import shaped

TARGETS = ["sm_100a", "sm_100a", "sm_103a", "sm_107a", "sm_110a", "sm_100f"]


class PairsWriter(ClusterWriter):
    """Most have 256 rows or more, so that two blocks of a cluster form a pair."""

    shapes = {
        2: [(256, 32), (256, 64), (256, 64), (256, 256), (512, 32), (256, 512), (128, 16)],
        4: [(256, 64), (256, 256), (512, 64)],
        8: [(256, 256), (1024, 64)],
    }

    def write(self):
        program = super().write()
        program.target = self.rng.choice(TARGETS)
        return program

    def choose_launch(self, blocks):
        super().choose_launch(blocks)
        self.stores_halves = self.chance(0.3)
        if self.stores_halves and blocks == 2 and self.chance(0.7):
            self.program.attributes = f"hints=[{{warps={self.rng.choice([4, 8])}}}]"

    def half(self, total, axis, number, is_interleaved):
        """By a reshape and a permutation, as Triton's `split` needs."""
        before, length, after = total.shape[:axis], total.shape[axis] // 2, total.shape[axis + 1 :]
        halved = (length, 2) if is_interleaved else (2, length)
        tile = self.rearranged("reshape", total, (*before, *halved, *after))
        place = axis + is_interleaved
        tile = self.permuted(tile, [n for n in range(len(tile.shape)) if n != place] + [place])
        shape = (*tile.shape[:-1], 1)
        where = listed([0] * (len(shape) - 1) + [number])
        text = f"extract {tile}, {where} : {shaped(tile.element, shape)}"
        return self.rearranged("reshape", self.let(text, tile.element, shape), shape[:-1])

    def store_result(self, total, is_atomic):
        if not self.stores_halves:
            super().store_result(total, is_atomic)
            return
        axis, is_interleaved = len(self.shape) - self.rng.choice([1, 1, 1, 2]), self.chance(0.15)
        halves = [self.half(total, axis, number, is_interleaved) for number in range(2)]
        if self.chance(0.2):
            halves = [self.like(halves[0], f"max {listed(halves)}")]
        sizes = [(n, tiles) for n, (_, tiles) in zip(halves[0].shape, self.sizes, strict=True)]
        for half in halves:
            array = self.declared(half.element, sizes, is_output=True)
            self.store(array, half, self.indices, is_atomic)


class TallAttentionWriter(AttentionWriter):
    """With 256 rows and 8 warps, each warpgroup starts the products of its own rows."""

    def choose_tiles(self):
        rng = self.rng
        self.shape = rng.choice([(256, 16), (256, 32), (256, 64), (256, 128), (512, 16), (128, 8)])
        self.key_products = 2 if self.odd(0.15) else 1
        self.head, self.keys = rng.choice([16, 32]), rng.choice([16, 32, 32, 64])
        self.program.attributes = f"hints=[{{warps={rng.choice([8, 8, 8, 4])}}}]"
        self.program.target, self.program.opt_level = rng.choice(TARGETS), rng.choice([1, 2, 3, 3])
