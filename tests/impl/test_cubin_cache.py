"""The cache of compiled CUDA kernels, in front of a compiler that only counts its calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import triton

from gemmcheck.impl.cuda import nvrtc
from gemmcheck.impl.cuda.cubin_cache import compiled

OPTIONS = ["--gpu-architecture=sm_90", "-DTOKENS=8"]


def code_of(source):
    return nvrtc.Code(b"\0ELF\0" + source.encode(), f"// {source}")


@pytest.fixture(autouse=True)
def compilations(monkeypatch, tmp_path):
    sources = []
    monkeypatch.setattr(nvrtc, "version", lambda: "13.0")
    monkeypatch.setattr(nvrtc, "compile_source", lambda source, options: sources.append(source) or code_of(source))
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path / "cache")
        yield sources


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_kernel_is_compiled_once(compilations):
    assert [compiled("code", OPTIONS), compiled("code", OPTIONS)] == [code_of("code")] * 2
    assert compilations == ["code"]


def test_the_source_the_options_and_the_compiler_are_all_in_the_key(compilations, monkeypatch):
    compiled("code", OPTIONS)
    compiled("other code", OPTIONS)
    compiled("code", [OPTIONS[0], "-DTOKENS=16"])
    compiled("code", ["--gpu-architecture=sm_100", OPTIONS[1]])
    monkeypatch.setattr(nvrtc, "version", lambda: "13.1")
    compiled("code", OPTIONS)
    assert len(compilations) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"], ids=["empty", "cut short", "changed"]
)
def test_a_damaged_entry_is_replaced(compilations, tmp_path, damage):
    compiled("code", OPTIONS)
    (file,) = files(tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    assert [compiled("code", OPTIONS), compiled("code", OPTIONS)] == [code_of("code")] * 2
    assert len(compilations) == 2


def test_a_directory_that_cannot_be_written_only_costs_time(compilations, tmp_path):
    (tmp_path / "cache").touch()  # stops root too, as permissions would not
    assert [compiled("code", OPTIONS), compiled("code", OPTIONS)] == [code_of("code")] * 2
    assert len(compilations) == 2


def test_concurrent_writers_compile_once_and_leave_one_whole_entry(compilations, tmp_path):
    source = "code" * 100_000
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: compiled(source, OPTIONS), range(16))) == {code_of(source)}
    assert len(files(tmp_path)) == len(compilations) == 1
