"""Watch a call: what Triton launches, when anything compiles, and whether the call is getting on."""

import fcntl
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from filelock import FileLock
from triton import knobs
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder
from triton.runtime.jit import JITFunction
from triton.testing import do_bench

from ..outcome import Launched, Phase, Pulse
from .build_lock import FileBaton
from .dynamo import mend_tracing
from .interpreter import mend_autotuner, mend_limits, mend_narrow_floats, mend_scalars, mend_tf32
from .lines import Lines
from .triton_cache import compiling_once
from .wild_accesses import mend_wild_loads, mend_wild_stores

_PULSE_INTERVAL = 0.05
_LEAST_CODE = 2**14  # bytes: a call that reads more from files is taken to have loaded a kernel
_OPTIONS = ("num_warps", "num_stages", "num_ctas")
_DYNAMO, _NVRTC = "torch._dynamo", "cuda.bindings.nvrtc"


class Watch:
    def __init__(self, send: Callable[[Pulse], None], lines: Lines, unseen: tuple[object, ...] = ()) -> None:
        """`unseen` has the Triton kernels that the harness launches during a call."""
        self._send, self.lines, self._unseen = send, lines, unseen
        self._instructions: dict[str, tuple[bool, bool]] = {}
        self._loaded: dict[object, tuple[str, Launched]] = {}  # by handle: the hash of each kernel, and its launch
        self._last_pulse = 0.0
        self._timed: tuple[int, int] | None = None  # the process and thread of a call, while its clock runs
        self._patches, self._sees_dynamo = ExitStack(), False
        self.repairs: frozenset[str] = frozenset()
        self.reset()

    def reset(self) -> None:
        # A kernel's last launch made the result; those before it may be a tuner's trials.
        self.launches: dict[str, Launched] = {}
        self.failed: set[Launched] = set()  # those that raised
        self.specialisations: set[str] = set()
        self.compilations, self.compiled_otherwise = 0, False
        self.seconds = 0.0
        self.lines.reset()

    @contextmanager
    def call(self) -> Iterator[None]:
        hooks: list[tuple[object, str, Callable[..., Any]]] = [
            (JITFunction, "run", self._launch),
            (JITFunction, "_do_compile", self._compile),
            (InterpretedFunction, "run", self._interpret),
            (InterpreterBuilder, "set_grid_idx", self._next_program),
            (InterpreterBuilder, "get_bf16_ty", self._narrow_type),
            (InterpreterBuilder, "get_fp8e4nv_ty", self._narrow_type),
            (InterpreterBuilder, "get_fp8e5_ty", self._narrow_type),
            (InterpreterBuilder, "create_dot", self._dot),
            (signal, "raise_signal", self._wild_store),
            (Autotuner, "_bench", self._trial),
            *[(InterpreterBuilder, "note_wild_load", self._wild_load)] * hasattr(InterpreterBuilder, "note_wild_load"),
            # Waits for another process's build, of an extension or of anything else.
            *[(FileBaton, "wait", self._untimed)] * bool(FileBaton),
            (FileLock, "acquire", self._untimed),
            (fcntl, "flock", self._untimed),
            (fcntl, "lockf", self._untimed),
            (importlib._bootstrap, "_find_and_load", self._import),
        ]
        with self._patches as stack:
            for owner, name, hook in hooks:
                self._patch(owner, name, hook)
            self._timed, self._sees_dynamo = _this_thread(), False
            self._watch_dynamo()
            self._watch_nvrtc()
            stack.enter_context(compiling_once(self._untimed))
            knobs.runtime.launch_enter_hook.add(self._announced)
            stack.callback(knobs.runtime.launch_enter_hook.remove, self._announced)
            self._pulse(Phase.KERNEL, restart=True)
            started, before = time.monotonic(), _outside_work()
            try:
                yield
            finally:
                children, read = (now - then for now, then in zip(_outside_work(), before, strict=True))
                self.compiled_otherwise |= not self.specialisations and (children > 0 or read > _LEAST_CODE)
                self.seconds += time.monotonic() - started
                self._pulse(Phase.HARNESS)

    def _patch(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        stock, inherited = getattr(owner, name), name not in vars(owner)
        setattr(owner, name, _around(stock, hook))
        self._patches.callback(*((delattr, owner, name) if inherited else (setattr, owner, name, stock)))

    def _watch_dynamo(self) -> None:
        """It is slow to import, and so is left alone until the kernel has imported it."""
        if not self._sees_dynamo and hasattr(dynamo := sys.modules.get(_DYNAMO), "reset"):
            self._sees_dynamo, frames = True, vars(dynamo)["convert_frame"]
            self._patch(frames, "_compile", self._compile)
            # Past a few shapes it would run the function uncompiled, and that is not the code to check.
            self._patch(frames, "exceeds_recompile_limit", lambda *_, **__: (False, ""))
            self._patches.callback(setattr, InterpretedFunction, "run", InterpretedFunction.run)
            mend_tracing()

    def _watch_nvrtc(self) -> None:
        if hasattr(nvrtc := sys.modules.get(_NVRTC), "nvrtcCompileProgram"):
            self._patch(nvrtc, "nvrtcCompileProgram", self._compile)

    def progress(self) -> None:
        """Each call has the whole timeout."""
        if time.monotonic() - self._last_pulse > _PULSE_INTERVAL:
            self._pulse(Phase.KERNEL, restart=True)

    def _pulse(self, phase: Phase, *, restart: bool = False) -> None:
        self._last_pulse = time.monotonic()
        compiling = phase is Phase.KERNEL and self._timed is None  # a compiler may launch kernels of its own
        self._send(Pulse(Phase.COMPILER if compiling else phase, restart, self.repairs))

    def _rely_on(self, repair: Callable[[], None]) -> None:
        if repair.__name__ not in self.repairs:
            self.repairs |= {repair.__name__}
            self._pulse(Phase.KERNEL)  # at once: the process may not live to send an outcome

    def _launch(self, run: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = self.lines.unwatched(run, kernel, *args, **kwargs)
        if compiled is not None and not kwargs["warmup"] and all(kernel is not x for x in self._unseen):
            if compiled.hash not in self._instructions:
                self._instructions[compiled.hash] = _holds(compiled.asm.get("ptx", ""))
            self.specialisations.add(compiled.hash)
            self._record(kernel, args, kwargs, *self._instructions[compiled.hash])
            self._loaded[getattr(compiled, "function", None)] = compiled.hash, self.launches[kernel.__name__]
        return compiled

    def _announced(self, launch: Any) -> None:
        """A kernel that is not Triton's is recorded if it calls Triton's launch hook with a "config", and any "ptx"."""
        if "config" in launch.data:
            name, ptx = str(launch.data["name"]), launch.data.get("ptx")
            self.specialisations.add(f"{name} {launch.data['config']}")
            self.launches[name] = Launched(name, str(launch.data["config"]), *(_holds(ptx) if ptx else ()))
        elif (handle := launch.data.get("function")) and handle in self._loaded:
            # A library may keep what Triton has compiled, and launch that itself.
            specialisation, launched = self._loaded[handle]
            self.specialisations.add(specialisation)
            self.launches[launched.kernel] = launched

    def _interpret(self, run: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        self._rely_on(mend_scalars)
        self._record(kernel, args, kwargs, None, None)
        self.failed.discard(self.launches[kernel.__name__])
        try:
            return self.lines.unwatched(run, kernel, *args, **kwargs)
        except Exception:
            self._rely_on(mend_limits)
            self.failed.add(self.launches[kernel.__name__])
            raise

    def _record(self, kernel: Any, args: Any, kwargs: Any, tma: bool | None, wgmma: bool | None) -> None:
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        constant = [name for name, kind in kernel.fn.__annotations__.items() if "constexpr" in str(kind)]
        config = " ".join(
            f"{name}={getattr(given[name], '__name__', given[name])}"
            for name in (*constant, *_OPTIONS)
            if name in given
        )
        self.launches[kernel.__name__] = Launched(kernel.__name__, config, tma, wgmma, interpreted=tma is None)

    def _compile(self, compile_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.compilations += 1
        home = str(getattr(compile_, "__module__", ""))
        self.compiled_otherwise |= not home.startswith("triton.")
        if home.startswith(_DYNAMO):
            self._rely_on(mend_tracing)
            self.lines.stop()  # what runs from now on is not the source
        return self._untimed(compile_, *args, **kwargs)

    def _import(self, load: Callable[..., Any], name: str, *args: Any) -> Any:
        """A kernel may put off its imports until it is called."""
        known = name in sys.modules
        module = load(name, *args) if known else self._untimed(load, name, *args)
        if name == _NVRTC and not known:
            self._watch_nvrtc()
        if name == _DYNAMO:
            self._watch_dynamo()
        return module

    def _untimed(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._timed != _this_thread():
            return work(*args, **kwargs)
        self._timed, started = None, time.monotonic()
        self._pulse(Phase.COMPILER)
        try:
            return self.lines.unwatched(work, *args, **kwargs)
        finally:
            self._timed = _this_thread()
            self.seconds -= time.monotonic() - started
            self._pulse(Phase.KERNEL)

    def _trial(self, bench: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """A tuner's trial is a call of its own.

        Triton would spend 125 ms of the whole card on timing it. Its eight launches at the least show as well whether
        a kernel minds being repeated, and every config is checked whichever wins.
        """
        self._rely_on(mend_autotuner)
        timer: Any = None if knobs.runtime.interpret else getattr(tuner, "do_bench", None)
        with ExitStack() as stack:
            if timer is do_bench:
                tuner.do_bench = partial(do_bench, warmup=0, rep=0)
                stack.callback(setattr, tuner, "do_bench", timer)
            timing = bench(tuner, *args, **kwargs)
        self._pulse(Phase.KERNEL, restart=True)
        return timing

    def _next_program(self, set_index: Callable[..., Any], *args: Any) -> None:
        """The interpreter runs a grid one program at a time. Its slowness is no hang."""
        self.progress()
        set_index(*args)

    def _dot(self, dot: Callable[..., Any], builder: Any, a: Any, b: Any, total: Any, precision: Any, most: int) -> Any:
        if precision.name == "TF32" and a.dtype.scalar.is_fp32():
            self._rely_on(mend_tf32)
        return dot(builder, a, b, total, precision, most)

    def _wild_store(self, crash: Callable[[int], None], number: int) -> None:
        self._rely_on(mend_wild_stores)
        crash(number)

    def _wild_load(self, note: Callable[[Any], None], builder: Any) -> None:
        self._rely_on(mend_wild_loads)
        note(builder)

    def _narrow_type(self, get: Callable[..., Any], builder: Any) -> Any:
        self._rely_on(mend_narrow_floats)
        return get(builder)


def _outside_work() -> tuple[float, int]:
    """Seconds of this process's children, and bytes that it has read. Any compiler shows in one or the other."""
    times, read = os.times(), 0
    with suppress(OSError, ValueError), open("/proc/self/io", "rb", buffering=0) as file:  # not every kernel has it
        read = int(file.read(64).partition(b"rchar:")[2].partition(b"\n")[0])
    return times.children_user + times.children_system, read


def _holds(ptx: str) -> tuple[bool, bool]:
    """Whether it uses TMA, and whether wgmma."""
    return "cp.async.bulk.tensor" in ptx, "wgmma.mma_async" in ptx


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _around(original: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: hook(original, *args, **kwargs)
