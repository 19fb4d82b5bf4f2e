"""How Numba kernels are compiled: cached on disk, with the maths flags that let loops vectorise.

Two classes here extend private parts of Numba, and tests/test_kernel_cache.py fails if either stops
taking effect. `_Cache` is needed because Numba's own cache can return a stale kernel. `_Library`
shortens the first run's compiling, which `python benchmarks/libraries.py kernels` measures.
"""

import logging
import pickle
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from llvmlite.binding import Linkage
from numba import extending
from numba.core import codegen, compiler, event, serialize, sigutils, types
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numpy.typing import NDArray
from platformdirs import user_cache_path

Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Indices = NDArray[np.int32]

log = logging.getLogger(__name__)

_settings: Any = numba.config
_OPTIONS: dict[str, Any] = {
    "fastmath": True,
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}

_TOOLCHAIN = ("numpy", "numba", "modcall.simd")
"""Modules whose functions are identified by `_toolchain`, and not by their own code."""

Function = TypeVar("Function", bound=Callable[..., object])


class _CompileNotice(event.Listener):
    """Tells the user, once, why the first run is slow to start."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("modcall."):
            self.given = True
            log.info("compiling kernels; later runs start at once")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


class _Cache(NullCache):
    """Keeps each compiled kernel in a file named after everything that went into it.

    Numba's own cache looks only at the kernel's source file, so it misses a change to a constant or
    a kernel in another module. A file that is damaged or cannot be written costs only compile time.
    """

    has_warned = False

    def __init__(self, function: Any, options: dict[str, bool]) -> None:
        self._function, self._options = function, options

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            stored = self._file(sig, target_context).read_bytes()
            return compiler.CompileResult._rebuild(target_context, *pickle.loads(stored))
        except Exception as error:  # Unpickling damaged bytes can raise anything.
            log.debug("no usable copy of the kernel %s: %r", self._function.__name__, error)
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # It holds addresses that only this process has.
            return
        try:
            file = self._file(sig, cres.target_context)
            file.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=file.parent) as folder:
                (whole := Path(folder, file.name)).write_bytes(serialize.dumps(cres._reduce()))
                whole.replace(file)
        except (OSError, RuntimeError) as error:  # The second means that there is no home folder.
            if not _Cache.has_warned:
                _Cache.has_warned = True
                log.warning(
                    "warning: cannot keep compiled kernels in %s (%s), so the next run compiles "
                    "them again; make room there, or set NUMBA_CACHE_DIR to another folder",
                    _settings.CACHE_DIR or "the cache folder",
                    getattr(error, "strerror", None) or error,
                )

    def _file(self, signature: Any, context: Any) -> Path:
        arguments = sigutils.normalize_signature(signature)[0]
        machine = context.codegen().magic_tuple(), _settings.BOUNDSCHECK
        parts = _toolchain(), machine, self._options, _describe((self._function, *arguments), set())
        name = f"{self._function.__name__}-{sha256(repr(parts).encode()).hexdigest()[:24]}.nbc"
        return Path(_settings.CACHE_DIR or user_cache_path("modcall")) / "kernels" / name


@cache
def _toolchain() -> tuple[str, ...]:
    """The compiler's versions, and the checksums of modcall's extensions to it."""
    sources = Path(__file__), *sorted(Path(__file__).with_name("simd").glob("*.py"))
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return *versions, *(sha256(source.read_bytes()).hexdigest() for source in sources)


def _describe(value: Any, seen: set[FunctionType]) -> object:
    """Describe all of a value that affects compiled code: a kernel's code and all it refers to."""
    match value:
        case Dispatcher():
            return sorted(map(str, value.targetoptions.items())), _describe(value.py_func, seen)
        case FunctionType() if value not in seen and not value.__module__.startswith(_TOOLCHAIN):
            seen.add(value)
            used = value.__code__, value.__defaults__, *_references(value)
            return value.__module__, value.__qualname__, _describe(used, seen)
        case CodeType():
            return value.co_code, value.co_names, _describe(value.co_consts, seen)
        case np.ndarray():
            return value.dtype, value.shape, sha256(value.tobytes()).hexdigest()
        case types.BaseTuple():
            members: Any = value
            return str(value), getattr(value, "fields", ()), _describe(tuple(members), seen)
        case tuple():
            return getattr(value, "_fields", ()), [_describe(item, seen) for item in value]
        case ModuleType() | FunctionType():
            return value.__name__
        case type():
            return value, getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())
    return value


def _references(function: FunctionType) -> list[object]:
    """The variables that a function takes from outside, and the attributes it takes of modules."""
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    found = [cell.cell_contents for cell in function.__closure__ or ()]
    found += [function.__globals__[name] for name in names if name in function.__globals__]
    searched = {np}
    for value in found:
        if isinstance(value, ModuleType) and value not in searched:
            searched.add(value)
            found += [vars(value)[name] for name in names if name in vars(value)]
    return found


class _Library(codegen.JITCodeLibrary):
    """Optimises a kernel in one pass. Numba optimises each function, and then the whole twice."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Each kernel keeps its own copy of its callees. Otherwise the run that compiles it might
        # link to another kernel's copy, and round differently from runs that load it from disk.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Compiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


def kernel(function: Function) -> Function:
    """Compile a function on first use. It must do no arithmetic on NaN or infinite values."""
    return _cached(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that neither makes nor returns an array, and so need not count references.

    It compiles in half the time of a `kernel`.
    """
    return _cached(function, _nrt=False)


def helper(function: Function) -> Function:
    """A function that is compiled as a part of each kernel that calls it, and may make arrays.

    Called from Python, it runs as plain Python.
    """
    return cast(Function, extending.register_jitable(inline="always", **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A small function that only lean kernels call, and that is inlined into them."""
    return cast(
        Function, _compiled(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
    )


def _compiled(function: Function, **options: Any) -> Any:
    return numba.njit(pipeline_class=_Compiler, **_OPTIONS, **options)(function)


def _cached(function: Function, **options: bool) -> Function:
    compiled = _compiled(function, **options)
    compiled._cache = _Cache(function, options)
    return cast(Function, compiled)
