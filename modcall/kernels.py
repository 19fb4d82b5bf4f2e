"""How Numba kernels are compiled: cached on disk, with the maths flags that let loops vectorise."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import Linkage
from numba.core import codegen, compiler, event
from numba.core.caching import FunctionCache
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

Function = TypeVar("Function", bound=Callable[..., object])


class _CompileNotice(event.Listener):
    """Explains the wait, once."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("modcall."):
            self.given = True
            log.info("compiling kernels; later runs start at once")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


class _Cache(FunctionCache):
    """A cache that is damaged or cannot be written costs only the time to compile."""

    has_warned = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first imports all that compiling needs, in a third of a second.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception as error:  # Unpickling damaged bytes can raise anything.
            log.debug("ignoring a damaged kernel in %s: %r", self.cache_path, error)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:
            if not _Cache.has_warned:
                _Cache.has_warned = True
                log.warning(
                    "warning: cannot keep compiled kernels in %s (%s), so the next run compiles "
                    "them again; make room there, or set NUMBA_CACHE_DIR to another folder",
                    *(self.cache_path, getattr(error, "strerror", None) or error),
                )


class _Library(codegen.JITCodeLibrary):
    """Optimises a kernel once, as a whole. Numba would do it twice, and each function before."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # A shared callee may be another copy in the run that compiled it, and round differently.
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


@cache
def _cache_folder(package: Path) -> str:
    """Named after the package's source: Numba misses edits to the kernels that a kernel calls."""
    sources = [Path(__file__), Path(__file__).with_name("simd.py"), *sorted(package.glob("*.py"))]
    checksum = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    base = Path(_settings.CACHE_DIR or user_cache_path("modcall"))
    return str(base / "kernels" / f"{checksum:08x}")


def kernel(function: Function) -> Function:
    """Compile on first use. Inside a kernel no value may be NaN or infinite."""
    return _cached(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no array. It counts no references, and compiles in half the time."""
    return _cached(function, _nrt=False)


def hot_kernel(function: Function) -> Function:
    """A lean kernel that Python calls several times for each read, always with the same types.

    Only the first call's types are looked at, which for named tuples takes longer than the work.
    """
    dispatcher: Any = lean_kernel(function)
    entry: Callable[..., Any]

    def first(*arguments: Any) -> Any:
        nonlocal entry
        entry = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments)))
        return entry(*arguments)

    entry = first
    call = wraps(dispatcher, updated=())(lambda *arguments: entry(*arguments))
    return cast(Function, call)


def inlined(function: Function) -> Function:
    """A helper that only lean kernels call."""
    return cast(
        Function, _compiled(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
    )


def _compiled(function: Function, **options: Any) -> Any:
    return numba.njit(pipeline_class=_Compiler, **_OPTIONS, **options)(function)


def _cached(function: Function, **options: bool) -> Function:
    compiled = _compiled(function, **options)
    usual = _settings.CACHE_DIR
    with suppress(RuntimeError):  # with no home or nowhere to write, every run compiles
        _settings.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
        compiled._cache = _Cache(function)
    _settings.CACHE_DIR = usual
    return cast(Function, compiled)
