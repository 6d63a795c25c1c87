"""The cache of compiled CUDA kernels, in front of a compiler that only counts its calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import triton

from gemmcheck.impl.skinny import nvrtc
from gemmcheck.impl.skinny.cubin_cache import cubin

OPTIONS = ["--gpu-architecture=sm_90", "-DTOKENS=8"]


@pytest.fixture(autouse=True)
def compilations(monkeypatch, tmp_path):
    sources = []
    monkeypatch.setattr(nvrtc, "version", lambda: "13.0")
    monkeypatch.setattr(nvrtc, "compile_source", lambda source, options: sources.append(source) or source.encode())
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path / "cache")
        yield sources


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_kernel_is_compiled_once(compilations):
    assert [cubin("code", OPTIONS), cubin("code", OPTIONS)] == [b"code"] * 2
    assert compilations == ["code"]


def test_the_source_the_options_and_the_compiler_are_all_in_the_key(compilations, monkeypatch):
    cubin("code", OPTIONS)
    cubin("other code", OPTIONS)
    cubin("code", [OPTIONS[0], "-DTOKENS=16"])
    cubin("code", ["--gpu-architecture=sm_100", OPTIONS[1]])
    monkeypatch.setattr(nvrtc, "version", lambda: "13.1")
    cubin("code", OPTIONS)
    assert len(compilations) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"], ids=["empty", "cut short", "changed"]
)
def test_a_damaged_entry_is_replaced(compilations, tmp_path, damage):
    cubin("code", OPTIONS)
    (file,) = files(tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    assert [cubin("code", OPTIONS), cubin("code", OPTIONS)] == [b"code"] * 2
    assert len(compilations) == 2


def test_a_directory_that_cannot_be_written_only_costs_time(compilations, tmp_path):
    (tmp_path / "cache").touch()  # stops root too, as permissions would not
    assert [cubin("code", OPTIONS), cubin("code", OPTIONS)] == [b"code"] * 2
    assert len(compilations) == 2


def test_concurrent_writers_compile_once_and_leave_one_whole_entry(compilations, tmp_path):
    source = "code" * 100_000
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cubin(source, OPTIONS), range(16))) == {source.encode()}
    assert len(files(tmp_path)) == len(compilations) == 1
