"""Arrays of up to five axes for the cluster programs, reached by views or by pointers."""

from dataclasses import dataclass

from generator.control import listed
from generator.program import shaped
from generator.writer import Writer, bytes_of

VECTOR_BYTES = 16


@dataclass
class Axis:
    """One axis of an array, cut into `tiles` tiles of `length` elements."""

    length: int
    tiles: int
    extent: int = 0
    stride: int = 0
    step: int = 0  # from one tile to the next


@dataclass
class Array:
    element: str
    pointer: str
    axes: list  # those of the tile, in its order
    order: list  # their numbers, from the slowest in memory to the contiguous one
    spare: list  # further axes, along which a tile has one element
    view: object = None  # None where tiles of pointers reach it
    is_turned: bool = False  # the view gives tiles in memory's order, which are then permuted

    @property
    def shape(self):
        return tuple(axis.length for axis in self.axes)


class ArrayWriter(Writer):
    level = "tile"
    oddity = 1  # scales the chance of everything that a plain matmul does not have
    index_type = "i32"
    is_whole = False  # whether the next arrays end where a tile does

    def odd(self, probability):
        return self.chance(probability * self.oddity)

    def multiple(self, number, of):
        """A number of which the compiler knows at least this divisor."""
        if self.chance(0.4):
            return f"{self.index_type}({number})"
        value = self.scalar(number, self.index_type)
        return self.handle(f"assume_divisible {value} by={of}") if of > 1 else value

    def lay_out(self, axes, vector, is_output):
        """Sets the extents and strides of axes in memory's order. Returns the array's size."""
        size = 1
        for axis in reversed(axes):
            unit = vector if axis is axes[-1] else 1
            axis.step = axis.length
            if not is_output and axis.length > unit and self.odd(0.05):
                axis.step = self.rng.choice([axis.length // 2, axis.length * 2])
            whole = axis.step * (axis.tiles - 1) + axis.length
            missing = self.rng.randrange(axis.length) if self.chance(0.4) else 0
            missing *= not self.is_whole
            axis.extent = whole - (missing if self.chance(0.4) else missing // unit * unit)
            axis.stride = size
            if not is_output and axis is not axes[-1] and self.odd(0.05):
                axis.stride = self.rng.choice([0, vector])
            size += axis.stride * (axis.extent - 1)
            size += -size % vector + vector * self.rng.choice([0, 0, 1, 3])
        return size

    def stores_transposed(self, is_output):
        return self.chance(0.2 if is_output else 0.4)

    def array(self, element, sizes, is_output=False, group=None):
        """`sizes` has the length and the number of the tiles along each axis. With a `group`,
        which is 0 or 1, there are two such arrays, and that chooses one."""
        axes = [Axis(*size) for size in sizes]
        order = list(range(len(axes)))
        if len(axes) > 1 and self.stores_transposed(is_output):
            order[-2:] = order[-1], order[-2]
        spare = [Axis(1, 2) for _ in range(self.rng.choice([0, 0, 0, 1, 5 - len(axes)]))]
        vector = 1 if self.odd(0.03) else VECTOR_BYTES // bytes_of(element)
        vector = min(vector, axes[order[-1]].length)
        size = self.lay_out(spare + [axes[number] for number in order], vector, is_output)
        contents = self.contents(element, 2 * size if group else size, "small")
        pointer = self.parameter(f"ptr<{element}> align=16", contents, is_output)
        if group:
            pointer = self.handle(f"offset {pointer}, {self.let(f'mul {group}, {size}', 'i32')}")
        array = Array(element, pointer, axes, order, spare)
        if not self.odd(0.3 if is_output else 0.1):
            self.add_view(array, vector, is_output)
        return array

    def add_view(self, array, vector, is_output):
        *outer, inner = in_memory = array.spare + [array.axes[number] for number in array.order]
        layout = [self.multiple(axis.extent, 1) for axis in outer]
        layout.append(self.multiple(inner.extent, 1 if inner.extent % vector else vector))
        layout += [self.multiple(axis.stride, vector) for axis in outer]
        tensor = self.handle(f"tensor {array.pointer}, {listed(layout)}, {self.index_type}(1)")
        array.is_turned = self.chance(0.5)
        axes = in_memory if array.is_turned else array.spare + array.axes
        text = f"tiled_view {tensor}"
        if any(axis.step != axis.length for axis in axes):
            text += f", {listed(axis.step for axis in axes)}"
        places = {id(axis): place for place, axis in enumerate(in_memory)}
        text += f" order={[places[id(axis)] for axis in axes]}"
        text += "" if is_output else " padding=zero"
        shape = [axis.length for axis in axes]
        array.view = self.handle(f"{text} : {shaped(array.element, shape, 'view')}")

    def rearranged(self, name, value, shape):
        if value.shape == tuple(shape):
            return value
        return self.let(f"{name} {value} : {shaped(value.element, shape)}", value.element, shape)

    def permuted(self, value, order):
        if order == sorted(order):
            return value
        shape = [value.shape[number] for number in order]
        return self.let(f"permute {value} order={order}", value.element, shape)

    def spread(self, line, number, shape):
        """Repeats a tile of rank 1 along all the axes of the shape but one."""
        thin = [length if other == number else 1 for other, length in enumerate(shape)]
        return self.rearranged("broadcast", self.rearranged("reshape", line, thin), shape)

    def coordinates(self, index, step, number, shape):
        """Where each element of a tile lies along one axis of its array."""
        length = [shape[number]]
        iota = self.let(f"iota : {shaped('i32', length)}", "i32", length)
        first = self.let(f"mul {index}, {step}", "i32")
        return self.spread(self.like(iota, f"add {iota}, {first}"), number, shape)

    def pointers(self, array, indices):
        """The text of a tile of pointers, and that of its mask."""
        pointer_tile = shaped(f"ptr<{array.element}>", array.shape)
        pointers = self.handle(f"broadcast {array.pointer} : {pointer_tile}")
        mask = "true"
        for number, (axis, index) in enumerate(zip(array.axes, indices, strict=True)):
            places = self.coordinates(index, axis.step, number, array.shape)
            distances = self.like(places, f"mul {places}, {axis.stride}")
            pointers = self.handle(f"offset {pointers}, {distances}")
            is_inside = self.like(places, f"lt {places}, {axis.extent}", "bool")
            mask = self.like(is_inside, f"and {is_inside}, {mask}")
        return pointers, f"mask={mask}"

    def view_indices(self, array, indices):
        if array.is_turned:
            indices = [indices[number] for number in array.order]
        spare = [f"{self.index_type}({self.rng.randrange(2)})" for _ in array.spare]
        return listed(spare + [self.cast(index, self.index_type) for index in indices])

    def view_shape(self, array):
        numbers = array.order if array.is_turned else range(len(array.axes))
        return [array.shape[number] for number in numbers]

    def load(self, array, indices):
        if not array.view:
            pointers, mask = self.pointers(array, indices)
            zero = self.let(f"constant 0 : {array.element}", array.element)
            text = f"load_pointers {pointers} {mask} padding={zero}"
            return self.let(text, array.element, array.shape)
        shape = self.view_shape(array)
        text = f"load_view {array.view}, {self.view_indices(array, indices)}"
        text += self.maybe(0.05 * self.oddity, "no_tma")
        tile = self.let(text, array.element, [1] * len(array.spare) + shape)
        tile = self.rearranged("reshape", tile, shape)
        # The order swaps at most two axes, so it is its own inverse.
        return self.permuted(tile, array.order) if array.is_turned else tile

    def store(self, array, tile, indices, is_atomic):
        name, combine = ("atomic", " combine=add") if is_atomic else ("store", "")
        if not array.view:
            pointers, mask = self.pointers(array, indices)
            self.effect(f"{name}_pointers {pointers}, {tile} {mask}{combine}")
            return
        tile = self.permuted(tile, array.order) if array.is_turned else tile
        tile = self.rearranged("reshape", tile, [1] * len(array.spare) + self.view_shape(array))
        where = self.view_indices(array, indices)
        self.effect(f"{name}_view {array.view}, {tile}, {where}{combine}")
