"""A generated kernel as a tree of lines, which can be printed and cut down."""

import math
import re
from dataclasses import dataclass, field

NAME = re.compile(r"%\w+")
TOKEN_OPERAND = re.compile(r" token=%\w+")


@dataclass(frozen=True)
class Value:
    """`element` is a scalar type; or, with `is_handle`, the whole type of anything else."""

    name: str
    element: str
    shape: tuple = ()
    is_handle: bool = False

    def __str__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)


def shaped(element, shape, kind="tile"):
    return f"{kind}<{'x'.join(map(str, shape))}x{element}>" if shape else element


@dataclass
class Line:
    """One op. It goes when nothing uses its results, unless it `has_effect`.

    Shrinking never replaces one that `is_essential`.
    """

    results: list
    text: str
    has_effect: bool = False
    regions: list = field(default_factory=list)
    is_essential: bool = False

    def render(self, indent):
        head = ", ".join(map(str, self.results)) + " = " if self.results else ""
        text = f"{indent}{head}{self.text}"
        for number, region in enumerate(self.regions):
            body = "".join(line.render(indent + "    ") for line in region)
            text += f"{' else' if number else ''} {{\n{body}{indent}}}"
        return text + "\n"


@dataclass
class Parameter:
    """`argument` is the expression of its `arg` directive."""

    name: str
    declaration: str
    argument: str
    is_output: bool = False
    tolerance: str = ""


@dataclass
class Program:
    level: str
    target: str
    opt_level: int
    grid: tuple = (1,)
    attributes: str = ""
    options: dict = field(default_factory=dict)
    parameters: list = field(default_factory=list)
    functions: list = field(default_factory=list)
    body: list = field(default_factory=list)
    has_program_order: bool = False  # then its accesses lose their tokens
    schedule: int = 0  # the seed that ptxsim gets

    def directives(self, parameters):
        yield f"targets {self.target}"
        yield f"levels {self.opt_level}"
        yield f"grid {', '.join(map(str, self.grid))}"
        if self.schedule:
            yield f"sim-flags --seed {self.schedule}"
        yield from (f"option {name} = {value}" for name, value in self.options.items())
        yield from (f"arg {each.name[1:]} = {each.argument}" for each in parameters)
        for tolerance in sorted({each.tolerance for each in parameters if each.is_output}):
            if tolerance:
                yield f"tolerance {tolerance}"
            outputs = (p for p in parameters if p.is_output and p.tolerance == tolerance)
            yield "agree " + " ".join(each.name[1:] for each in outputs)

    def render(self):
        body = "".join(line.render("    ") for line in self.body)
        used = set(NAME.findall(body + self.attributes))
        used |= {f"%{each.argument}" for each in self.parameters if each.name in used}  # aliases
        parameters = [each for each in self.parameters if each.name in used]
        directives = "".join(f"//@ {line}\n" for line in self.directives(parameters))
        functions = [line.render("") for line in self.functions]
        called = "".join(text for text in functions if f"@{text.split()[2].split('(')[0]}" in body)
        declared = ",\n        ".join(f"{each.name}: {each.declaration}" for each in parameters)
        head = f"{self.level} kernel generated({declared}) {self.attributes}".rstrip()
        if self.has_program_order:
            head += " program_order"
            body = TOKEN_OPERAND.sub("", body)
        return f"kiln 1\n{directives}{called}{head} {{\n{body}}}\n"


def rename(lines, old, new):
    """Makes every use of one value a use of another."""
    for line in lines:
        if str(old) in line.text:
            line.text = re.sub(rf"{old}\b", str(new), line.text)
        for region in line.regions:
            rename(region, old, new)


def sweep(lines, used):
    """Drops dead lines, adding to `used` the names that the others mention."""
    kept = []
    for line in reversed(lines):
        if line.has_effect or line.regions or any(value.name in used for value in line.results):
            for region in line.regions:
                sweep(region, used)
            used.update(NAME.findall(line.text))
            kept.append(line)
    lines[:] = reversed(kept)
