"""The programs of `clusters` and `attention`, with the tiles that tensor memory allows."""

from generator.attention import AttentionWriter
from generator.clusters import ClusterWriter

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


class TallAttentionWriter(AttentionWriter):
    """With 256 rows and 8 warps, each warpgroup starts the products of its own rows."""

    def choose_tiles(self):
        rng = self.rng
        self.shape = rng.choice([(256, 16), (256, 32), (256, 64), (256, 128), (512, 16), (128, 8)])
        self.key_products = 2 if self.odd(0.15) else 1
        self.head, self.keys = rng.choice([16, 32]), rng.choice([16, 32, 32, 64])
        self.program.attributes = f"hints=[{{warps={rng.choice([8, 8, 8, 4])}}}]"
        self.program.target, self.program.opt_level = rng.choice(TARGETS), rng.choice([1, 2, 3, 3])
