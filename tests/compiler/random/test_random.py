"""A slice of the random programs. campaign.py runs as many as you like, and shrinks failures."""

from functools import partial
from types import SimpleNamespace

import pytest
from generator import WRITERS, generate
from generator.shrink import shrink
from techniques import techniques_in
from worker import Worker

SLICE = 100
BATCH = 20
# These programs take longer, so there are fewer of them.
SHORT_SLICES = {"clusters": 40, "streams": 60, "attention": 40, "scaled": 10}
SHORT_SLICES |= {"pairs": 8, "tall-attention": 8, "scaled-clusters": 3}
BATCHES = [
    (kind, first) for kind in WRITERS for first in range(0, SHORT_SLICES.get(kind, SLICE), BATCH)
]
ASSEMBLE_EVERY = 10
TICKETS = """kiln 1
//@ grid 64
//@ sim-flags --seed {}
//@ arg tickets = zeros(65, i32)
//@ agree tickets
thread kernel draw(%tickets: buffer<i32>) block=[1] {{
    %own = global_id
    %ticket = atomic %tickets, 64, 1 combine=add
    store %tickets, %own, %ticket
}}
"""


def check_seeds(ptxas, kind, seeds):
    with Worker(ptxas) as worker:
        failures = {
            seed: worker.check(generate(kind, seed), seed % ASSEMBLE_EVERY == 0) for seed in seeds
        }
    refused = [seed for seed, failure in failures.items() if failure and failure.is_refusal]
    wrong = {seed: failure for seed, failure in failures.items() if failure and seed not in refused}
    assert not wrong, (
        f"shrink with: tests/compiler/random/campaign.py {kind} --first SEED --count 1 --save DIR"
    )
    assert len(refused) <= len(seeds) // 4


@pytest.mark.parametrize(("kind", "first"), BATCHES)
def test_programs_agree(ptxas, kind, first):
    check_seeds(ptxas, kind, range(SHORT_SLICES.get(kind, SLICE))[first : first + BATCH])


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 10_000, 1000))
@pytest.mark.parametrize("kind", WRITERS)
def test_ten_thousand_agree(ptxas, kind, first):
    check_seeds(ptxas, kind, range(first, first + 1000))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_seed_gives_one_program(kind):
    assert generate(kind, 5).render() == generate(kind, 5).render() != generate(kind, 6).render()


@pytest.mark.parametrize(
    ("kind", "target", "technique"),
    [
        ("products", "sm_80", "pipelined cp.async"),
        ("products", "sm_90a", "wgmma"),
        ("products", "sm_120a", "TMA"),
        pytest.param("scaled", "sm_120a", "block scales", marks=pytest.mark.long),
        pytest.param("scaled", "sm_100a", "scales in tensor memory", marks=pytest.mark.long),
        ("clusters", "sm_90a", "multicast"),
        ("products", "sm_100a", "tcgen05"),
        ("streams", "sm_80", "pipelined cp.async"),
        ("attention", "sm_90a", "a deferred product"),
    ],
)
def test_loops_reach_the_fast_paths(kind, target, technique):
    """A quarter of them do. The sample grows where its first batch falls short by chance."""
    reached = 0
    with Worker(None) as worker:
        for count, seed in enumerate(range(SLICE, SLICE + 4 * BATCH), 1):
            assert worker.check(generate(kind, seed, target), False) is None
            reached += technique in techniques_in(worker.ptx)
            if count >= BATCH and reached >= count / 4:
                break
    assert reached >= count / 4


def test_schedule_reaches_the_simulator():
    """Blocks draw tickets in the order in which they run."""
    with Worker(None) as worker:
        in_order, shuffled = (
            worker.check(SimpleNamespace(render=partial(TICKETS.format, seed)), False)
            for seed in (0, 1)
        )
    assert in_order is None and shuffled.kind == "simulate: wrong values"


@pytest.mark.parametrize("kind", ["tile", "products"])
def test_shrinking_keeps_only_what_fails(kind):
    programs = (generate(kind, seed) for seed in range(100))
    program = next(each for each in programs if " = mma " in each.render())
    before = program.render().count("\n")
    text = shrink(program, lambda smaller: " = mma " in smaller.render()).render()
    assert " = mma " in text
    assert text.count("\n") < min(before // 2, 40)
