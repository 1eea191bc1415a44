"""Nests of product loops: what a pipeliner must get right, and what it must leave alone.

Operands are whole numbers of magnitude 3 at most, and a sum is only ever scaled by 1 or -1, so
every result is exact in any order.
"""

import contextlib
import functools

from generator.nest import Scalar
from generator.nest_operands import ALL_LOOPS, OperandWriter
from generator.writer import bytes_of

TYPES = [("f16", "f32")] * 8 + [("bf16", "f32")] * 4 + [("tf32", "f32"), ("i8", "i32")] * 2
TYPES += [("f8e4m3", "f32"), ("f8e5m2", "f32"), ("f32", "f32"), ("f16", "f16")]
TARGETS = ["sm_90a"] * 9 + ["sm_80"] * 6 + ["sm_75", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120a"]
# The most iterations of each outer loop.
OUTER_LOOPS = [()] * 9 + [(2,), (3,), (3,), (3,), (4,), (5,)] + [(2, 2), (2, 2), (2, 3), (3, 2)]


class ProductNestWriter(OperandWriter):
    shared_operands = ()  # each with its axis of K
    nest_types = TYPES

    def product_nest(self):
        """Writes a nest at the kernel's top level. It stores its sums, and offers the last."""
        self.program.target = self.rng.choice(TARGETS)
        self.oddity = self.rng.choice([0.15, 0.5, 0.5, 1, 1, 1.6])
        self.element, self.total = self.rng.choice(self.nest_types)
        self.pads_with_zeros = self.total == "f16"  # other paddings could pass 2,048
        is_large = self.chance(0.04)
        outer = () if is_large else self.rng.choice(OUTER_LOOPS)
        self.choose_sides(is_large, len(outer))
        self.sums = [f"sum {number}" for number in range(self.rng.choice([1, 1, 1, 1, 2, 2, 3]))]
        self.shared_operands = []
        self.is_rescaled = False
        self.start_nest()
        self.variables["cursor"] = self.zero
        self.variables["rows"] = self.zeros("i32", (self.rows,))
        self.clear_sums()
        before = dict(self.variables)
        self.nest(outer)
        if any(self.variables[key] != before[key] for key in self.sums):
            self.epilogue()
        if self.variables["rows"] != before["rows"]:
            self.store_tile(self.reshaped(self.variables["rows"], "reshape", (1, self.rows)))
        self.offer(self.variables[self.sums[0]])

    def choose_sides(self, is_large, depth):
        """Large operands take 16 to 64 KiB an iteration. Deep nests have the smallest."""
        if is_large:
            self.rows, self.columns = self.rng.choice([(64, 64), (128, 64), (64, 128), (128, 128)])
            self.k = self.rng.choice([128, 256]) // bytes_of(self.element)
            return
        self.rows = self.rng.choice([16, 32, 64, 64, 64, 64, 64, 128])  # wgmma takes 64 or more
        self.columns = self.rng.choice([8, 16, 16, 16, 32, 32, 32, 64, 64, 128][: 10 - 2 * depth])
        self.k = self.rng.choice([32, 32, 64, 64, 128][: 5 - depth]) // min(
            bytes_of(self.element), 2
        )

    @contextlib.contextmanager
    def region(self, line):
        """An operand can be shared only inside the region that loaded it."""
        known = list(self.shared_operands)
        with super().region(line):
            yield
        self.shared_operands = known

    def clear_sums(self):
        for key in self.sums:
            self.variables[key] = self.zeros(self.total, (self.rows, self.columns))
            if self.odd(0.1):
                self.variables[key] = self.pattern(self.total, (self.rows, self.columns))

    def nest(self, outer):
        if not outer:
            self.perhaps_under_if(self.product_loop_of_nest)
            if self.odd(0.15):
                self.perhaps_under_if(self.product_loop_of_nest)
            return
        steps = [lambda: self.nest(outer[1:])]
        if self.odd(0.1):
            self.insert(steps, self.product)
        if self.chance(0.85 if len(outer) == 1 else 0.3):
            # Each iteration makes a tile of its own, as in a persistent kernel.
            steps = [self.clear_sums, *steps, self.epilogue]
            before = {key: self.variables[key] for key in self.sums}
            steps.append(lambda: self.variables.update(before))
        self.repeat(outer[0], self.with_exits(steps))

    def perhaps_under_if(self, body):
        if self.odd(0.15):
            self.either(self.any_condition(), body, body if self.chance(0.2) else lambda: None)
        else:
            body()

    def with_exits(self, steps):
        if self.odd(0.15):
            self.insert(steps, lambda: self.skip_unless(self.any_condition()))
        if self.odd(0.03):
            self.insert(steps, lambda: self.leave_if(self.sum_condition("eq"), "break"))
        if self.odd(0.02):
            self.insert(steps, self.return_late)
        if self.odd(0.02):
            self.insert(steps, self.assert_running)
        return steps

    def return_late(self):
        """The block ends with its loads for later iterations under way."""
        self.store_sum()
        self.return_if(self.calculate("ge", self.place.serial, Scalar(self.scalar(3), 3)))

    def assert_running(self):
        """Holds in just the iterations that get here."""
        is_running = self.calculate("ne", self.look_up(1, 0), 0)
        self.effect(f'assert {is_running} message="an iteration ran that should not"')

    def product_loop_of_nest(self):
        steps = []
        for _ in range(self.rng.choice([1, 1, 1, 1, 2, 2, 3])):
            steps += self.product_steps()
        extras = {self.rescale: 0.1, self.read_sum: 0.08, self.store_sum: 0.08, self.swap_sums: 0.2}
        for step, probability in extras.items():
            if self.odd(probability):
                self.insert(steps, step)
        self.repeat(5, self.with_exits(steps))

    def product_steps(self):
        """One product. Where its loads are a step of their own, others can come between."""
        operands = []

        def load():
            operands.extend([self.factor_for(1), self.factor_for(0)])

        def multiply():
            self.multiply(*operands)

        if self.chance(0.12):
            return [lambda: self.perhaps_under_if(self.attend)]
        if self.odd(0.15):
            other = self.rng.choice([self.product, self.rescale, lambda: None, lambda: None])
            return [lambda: self.either(self.any_condition(), self.product, other)]
        if self.odd(0.08):
            return [load, lambda: self.either(self.any_condition(), multiply)]
        return [load, multiply]

    def product(self):
        self.multiply(self.factor_for(1), self.factor_for(0))

    def mma(self, left, right, partial):
        return self.like(partial, f"mma {left}, {right}, {partial}")

    def multiply(self, left, right):
        key = self.rng.choice(self.sums)
        partial = self.variables[key]
        if self.odd(0.06):
            alone = self.mma(left, right, self.zeros(self.total, partial.shape))
            self.variables[key] = self.like(partial, f"sub {partial}, {alone}")
        else:
            self.variables[key] = self.mma(left, right, partial)

    def operand_shape(self, k_axis):
        """The left operand has K as axis 1, and the right as axis 0."""
        return (self.rows, self.k) if k_axis == 1 else (self.k, self.columns)

    def factor_for(self, k_axis):
        shared = [value for axis, value in self.shared_operands if axis == k_axis]
        if shared and self.chance(0.45):
            return self.rng.choice(shared)
        shape = self.operand_shape(k_axis)
        load = functools.partial(self.load_operand, self.element, shape, k_axis)
        if self.chance(0.08):
            value = self.load_invariant(self.element, shape, k_axis)
        elif self.odd(0.05):
            value = self.loaded_under_if(load, shape)
        elif self.odd(0.03):
            # The program prefetches by itself: this iteration loads for the next.
            value = self.carry(self.load_invariant(self.element, shape, k_axis))
            self.variables[value] = load()
        else:
            value = load()
        self.shared_operands.append((k_axis, value))
        return value

    def loaded_under_if(self, load, shape):
        def assign(make):
            return lambda: self.variables.update(operand=make())

        other = load if self.chance(0.5) else lambda: self.pattern(self.element, shape)
        self.either(self.any_condition(), assign(load), assign(other))
        return self.variables.pop("operand")

    def any_condition(self):
        return self.sum_condition("ne") if self.chance(0.15) else self.control_condition()

    def sum_condition(self, comparison):
        """Compares two bits of a sum's element, or of its maximum, with a number."""
        value = self.variables[self.rng.choice(self.sums)]
        if self.chance(0.5):
            value = self.reshaped(self.reshaped(value, "extract", (1, 1), [0, 0]), "reshape", ())
        else:
            value = self.folded(self.folded(value, "max"), "max")
        return Scalar(self.let(f"{comparison} {self.small(value, 'i32')}, 1", "bool"))

    def folded(self, value, name):
        """Reduces the last axis."""
        lowest = -(2**31) if value.element == "i32" else "-inf"
        head = f"reduce {value}, {value.element}({lowest if name == 'max' else 0})"
        text = f"{head} axis={len(value.shape) - 1} (%a, %b) {{ %r = {name} %a, %b; yield %r }}"
        return self.let(text, value.element, value.shape[:-1])

    def across(self, column, shape):
        return self.reshaped(self.reshaped(column, "reshape", (shape[0], 1)), "broadcast", shape)

    def flip_rows(self, key, column):
        """Multiplies each row of a sum by 1 or -1, as a number for that row is odd or even."""
        partial, bits = self.variables[key], self.cast(column, "i32")
        doubled = self.like(bits, f"mul {self.like(bits, f'and {bits}, 1')}, 2")
        signs = self.cast(self.like(bits, f"sub {doubled}, 1"), self.total)
        self.variables[key] = self.like(
            partial, f"mul {partial}, {self.across(signs, partial.shape)}"
        )
        self.is_rescaled = True

    def rescale(self):
        key = self.rng.choice(self.sums)
        partial = self.variables[key]
        if self.chance(0.5):
            self.variables[key] = self.like(partial, f"sub 1, {partial}")
        else:
            self.flip_rows(key, self.folded(partial, "max"))

    def add_to_rows(self, tile):
        rows, column = self.variables["rows"], self.folded(self.whole_numbers(tile, "i32"), "add")
        self.variables["rows"] = self.like(rows, f"add {rows}, {column}")

    def read_sum(self):
        self.add_to_rows(self.variables[self.rng.choice(self.sums)])

    def swap_sums(self):
        values = [self.variables[key] for key in self.sums]
        self.variables.update(zip(self.sums, values[1:] + values[:1], strict=True))

    def attend(self):
        """Scores, less their rows' maxima, are the left operand of a second product."""
        keys = self.rng.choice([16, 32, 32, 64]) * (2 if bytes_of(self.element) == 1 else 1)
        queries = self.load_invariant(self.element, (self.rows, self.k), 1)
        zeros = self.zeros(self.total, (self.rows, keys))
        right = self.load_operand(self.element, (self.k, keys), 1)
        scores = self.mma(queries, right, zeros)
        key = self.rng.choice(self.sums)
        if self.chance(0.8):
            highest = self.folded(scores, "max")
            scores = self.like(scores, f"sub {self.across(highest, scores.shape)}, {scores}")
            self.flip_rows(key, highest)
            self.add_to_rows(scores)
        weights = self.whole_numbers(scores, self.element)
        values = self.load_operand(self.element, (keys, self.columns), 0)
        self.variables[key] = self.mma(weights, values, self.variables[key])

    def store_sum(self):
        """A later statement may rescale the sum before the next iteration comes here."""
        self.store_tile(self.variables[self.rng.choice(self.sums)], may_be_rescaled=True)

    def epilogue(self):
        for key in self.sums:
            value = self.variables[key]
            if self.total == "f32" and self.chance(0.3):
                value = self.cast(value, "f16")
            self.store_tile(value)

    def store_tile(self, value, may_be_rescaled=False):
        """Each iteration has a tile of its own, unless there are too many."""
        if (self.is_rescaled or may_be_rescaled) and value.element != "i32":
            value = self.like(value, f"add {value}, 0.0")  # the sign of a zero sum is unspecified
        position, is_ordered = self.place.serial, self.chance(0.5)
        if self.reached(position).max() >= 9:
            position, is_ordered = self.calculate("rem", position, 7), True
        counts = [int(self.reached(position).max()) + 1, 1]
        with self.before_loops(ALL_LOOPS):
            extents = self.extents_for(value.element, value.shape, counts)
            memory = self.matrix(value.element, extents, None, True)
        if self.odd(0.15):
            pointers, mask = self.pointers(memory, value.shape, [position, 0])
            text = f"store_pointers {pointers}, {value}{mask}"
        else:
            text = f"store_view {self.matrix_view(memory, value.shape)}, {value}, {position}, 0"
        if is_ordered:
            self.ordered_store(text)
        else:
            self.effect(text)
