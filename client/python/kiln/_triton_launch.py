"""Makes a Launch of a Triton kernel.

Triton itself binds the arguments, specialises on them, and writes the IR. So the kernel is the one
that `kernel[grid](...)` would compile, in whichever release is installed. No later stage runs.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton  # type: ignore[import-not-found]
from triton._C.libtriton import ir  # type: ignore[import-not-found]
from triton.backends.compiler import GPUTarget  # type: ignore[import-not-found]
from triton.compiler import ASTSource, compiler, errors  # type: ignore[import-not-found]
from triton.runtime import Autotuner, Heuristics, jit  # type: ignore[import-not-found]
from triton.tools.tensor_descriptor import TensorDescriptor  # type: ignore[import-not-found]

from kiln._arrays import Array, as_array, is_instance, refuse
from kiln._launch import DEFAULT_ARCH, Argument, Launch, capability_of, checked_grid
from kiln.messages import ArgumentTypeError, KilnError

__tracebackhide__ = True  # pytest shows the user's call, and not these frames
_WARP_THREADS = 32
_FP8_TYPES = ("fp8e4b15", "fp8e4nv", "fp8e5")
_HAS_ROUNDING_FLAG = hasattr(TensorDescriptor, "round_f32_to_tf32")  # since Triton 3.7
_one_at_a_time = threading.RLock()


def target_of(arch: str | None) -> Any:
    major, minor = capability_of(arch or DEFAULT_ARCH)
    return GPUTarget("cuda", 10 * major + minor, _WARP_THREADS)


@contextlib.contextmanager
def _showing(target: Any) -> Iterator[None]:
    """A kernel may ask Triton's driver which chip it is compiled for."""
    drivers = triton.runtime.driver
    with _one_at_a_time:
        outer = drivers._active
        drivers.set_active(SimpleNamespace(get_current_target=lambda: target))
        try:
            yield
        finally:
            drivers.set_active(outer)


@dataclass(frozen=True)
class _Pointer:
    """All that Triton asks of a tensor."""

    dtype: str
    address: int

    def data_ptr(self) -> int:
        return self.address


def _like_tuple(model: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def _for_triton(value: Any) -> Any:
    """The same argument, with NumPy's arrays and numbers in the forms that Triton knows."""
    if isinstance(value, tuple):
        return _like_tuple(value, [_for_triton(item) for item in value])
    if is_instance(value, "numpy", "generic"):
        return value.item()
    if is_instance(value, "numpy", "ndarray"):
        return _Pointer(value.dtype.name, value.ctypes.data)
    return value


def _array(name: str, value: Any) -> Array:
    array = as_array(name, value.base if isinstance(value, jit.TensorWrapper) else value)
    if not array:
        raise refuse(name, f"is a {type(value).__name__}; give a NumPy array or a CPU tensor")
    return array


def _descriptor_fields(name: str, descriptor: Any) -> list[Argument]:
    """As Triton's launcher passes a descriptor that has no tensor map."""
    layout = [*map(int, descriptor.shape), *map(int, descriptor.strides)]
    flags = [int(descriptor.padding == "nan")]
    if _HAS_ROUNDING_FLAG:
        flags.append(int(descriptor.round_f32_to_tf32))
    return [_array(name, descriptor.base), *layout, *flags, *layout]


def _descriptors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _descriptors_in(value)
        elif isinstance(value, TensorDescriptor):
            yield value


def _is_plain(descriptor: Any) -> bool:
    """The plug-in chooses its kernel by the same rule, which docs/reference/triton-ir.md gives."""
    element_bytes = descriptor.base.dtype.itemsize
    return (
        descriptor.padding != "nan"
        and not (_HAS_ROUNDING_FLAG and descriptor.round_f32_to_tf32)
        and descriptor.shape[-1] * element_bytes % 16 == 0
        and all(1 <= extent <= 1 << 30 for extent in descriptor.shape)
        and all(1 <= stride * element_bytes < 1 << 40 for stride in descriptor.strides)
    )


def _flatten(name: str, kind: Any, value: Any) -> Iterator[Argument]:
    """The IR's parameters for one argument, whose type Triton spells as `kind`."""
    if isinstance(kind, tuple):
        fields = [f".{field}" for field in getattr(value, "_fields", ())]
        for index, (inner, item) in enumerate(zip(kind, value)):
            yield from _flatten(name + (fields[index] if fields else f"[{index}]"), inner, item)
    elif isinstance(value, TensorDescriptor):
        yield from _descriptor_fields(name, value)
    elif kind.startswith("*"):
        yield _array(name, value)
    elif kind == "fp32":
        yield ctypes.c_float(value).value
    elif kind.startswith(("fp", "bf")):
        yield float(value)
    elif kind != "constexpr":
        yield int(value)


@dataclass(frozen=True)
class Specialised:
    """A kernel's IR for one signature and set of options."""

    source: Any  # Triton's ASTSource
    options: Any
    text: str

    def launch(self, grid: Any, values: Sequence[Any]) -> Launch:
        """`values` has one for each parameter in Python, constants included."""
        parameters = zip(self.source.signature.items(), values)
        options = self.options
        descriptors = list(_descriptors_in(values))
        return Launch(
            self.text.encode(),
            None,
            checked_grid(grid, may_be_empty=True),
            [each for (name, kind), value in parameters for each in _flatten(name, kind, value)],
            checks_types=False,
            source_file=self.source.fn.fn.__code__.co_filename,
            compile_flags={
                "num-warps": options.num_warps,
                "num-stages": options.num_stages or None,
                "num-ctas": options.num_ctas if options.num_ctas > 1 else None,
                "maxnreg": options.maxnreg,
                "no-fp-fusion": not options.enable_fp_fusion,
                "no-reflect-ftz": not options.enable_reflect_ftz,
                "no-rounding-flag": not _HAS_ROUNDING_FLAG,
                "plain-descriptors": bool(descriptors) and all(map(_is_plain, descriptors)),
            },
        )


def _write_ir(source: Any, backend: Any, options: Any) -> str:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    try:
        with _showing(backend.target):
            module = source.make_ir(backend.target, options, *helpers, context)
    except triton.CompilationError as error:
        compiler.filter_traceback(error)
        raise
    return str(backend.make_ttir(module, {}, options, backend.target.arch))


def _with_defaults(kernel: Any, keywords: Mapping[str, Any], arch: str | None) -> dict[str, Any]:
    debug = keywords.get("debug", kernel.debug) or triton.knobs.runtime.debug
    any_chip = {} if arch else {"supported_fp8_dtypes": _FP8_TYPES, "num_ctas": 1}
    return {**keywords, "debug": debug, **any_chip}


def specialise(
    kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any], arch: str | None
) -> tuple[Specialised, dict[str, Any]]:
    """Also gives the argument of each parameter, by name."""
    if not isinstance(kernel, jit.JITFunction) or kernel.is_gluon():
        raise KilnError(
            "unsupported",
            f"cannot run a {type(kernel).__name__}: give a kernel of @triton.jit, "
            "made with TRITON_INTERPRET unset",
        )
    for hook in kernel.pre_run_hooks:
        hook(*args, **keywords)
    backend = compiler.make_backend(target_of(arch))
    bind = jit.create_function_from_signature(kernel.signature, kernel.params, backend)
    shown = {name: _for_triton(value) for name, value in keywords.items()}
    shown = _with_defaults(kernel, shown, arch)
    named = {name: value for name, value in keywords.items() if name in kernel.arg_names}
    try:
        given = kernel.signature.bind(*args, **named)
        bound = bind(*map(_for_triton, args), **shown)
        options, *signature = kernel._pack_args(backend, shown, *bound)
    except (TypeError, KeyError, OverflowError) as error:
        title = f"{kernel.__name__}({', '.join(kernel.arg_names)})"
        cause = str(error.args[0])
        if cause.isidentifier():  # Triton's lookup of an element type gives only its name.
            cause = f"Triton has no type {cause}"
        raise ArgumentTypeError("bad_request", f"{title}: {cause}") from None
    given.apply_defaults()
    source = ASTSource(kernel, *signature)
    return Specialised(source, options, _write_ir(source, backend, options)), given.arguments


def _prepare_tuned(
    tuner: Any, grid: Any, args: Sequence[Any], keywords: Mapping[str, Any], arch: str | None
) -> Launch:
    """Takes the first configuration that suits the arguments. The caller's values override it."""
    tuner = copy.copy(tuner)
    tuner.nargs = dict(zip(tuner.arg_names, args))

    def prepare_with(config: Any) -> Launch:
        chosen = {**config.all_kwargs(), **keywords}
        if config.pre_hook:
            config.pre_hook(chosen | tuner.nargs)
        named = {name: value for name, value in chosen.items() if name not in tuner.nargs}
        return prepare(tuner.fn, grid, args, named, arch)

    *first, last = tuner.prune_configs(dict(keywords)) if tuner.configs[1:] else tuner.configs
    for config in first:
        with contextlib.suppress(errors.CompileTimeAssertionFailure):
            return prepare_with(config)
    return prepare_with(last)


def prepare(
    kernel: Any, grid: Any, args: Sequence[Any], keywords: Mapping[str, Any], arch: str | None
) -> Launch:
    if isinstance(kernel, Autotuner):
        return _prepare_tuned(kernel, grid, args, keywords, arch)
    if isinstance(kernel, Heuristics):
        known = {**dict(zip(kernel.arg_names, args)), **keywords}
        for name, rule in kernel.values.items():
            if name not in known:
                known[name] = rule(known)
        named = {name: known[name] for name in known.keys() - kernel.arg_names[: len(args)]}
        return prepare(kernel.fn, grid, args, named, arch)
    specialised, arguments = specialise(kernel, args, keywords, arch)
    if grid is None:
        raise KilnError("bad_request", f"{kernel.__name__} needs a grid, such as (4,)")
    return specialised.launch(grid(arguments) if callable(grid) else grid, [*arguments.values()])
