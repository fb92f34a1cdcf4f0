import contextlib
import ctypes
import gc
import json
import os
import random
import re
import threading
from pathlib import Path

import blockyard
import pytest
from blockyard import Buffer, _native
from support import MIB, SIMULATED, allocated, isolated, output_of, python, simulated  # noqa: F401


def test_binding_matches_the_header():
    header = _native.find("api/blockyard.h").read_text()
    sizes = {"int": 4, "unsigned": 4}
    for name, parameters in _native.PARAMETERS.items():
        declared = re.search(rf"int blockyard_{name}\((.*?)\);", header, re.DOTALL).group(1)
        words = [
            word.split()[0] for word in re.sub(r"\([^*].*?\)", "", declared, flags=re.S).split(",")
        ]
        assert words[0] == "blockyard_allocator*"
        assert [sizes.get(word, 8) for word in words[1:]] == list(map(ctypes.sizeof, parameters))


def test_a_pool_has_its_own_stats_and_is_emptied_alone():
    pointer = ctypes.c_void_p()
    _native.call("allocator_malloc", pointer, 32 * MIB, 0, None, _native.POOL_LEGACY)
    Buffer(64 * MIB, device=0)
    stats = blockyard.stats(0, pool=_native.POOL_LEGACY)
    assert stats["allocated_bytes.all.current"] == stats["reserved_bytes.all.peak"] == 32 * MIB
    _native.call("allocator_free", pointer)
    blockyard.empty_cache(0, pool=_native.POOL_LEGACY)
    assert blockyard.stat("reserved_bytes.all.current", 0, pool=_native.POOL_LEGACY) == 0
    assert blockyard.stat("reserved_bytes.all.current", 0) == 64 * MIB
    with pytest.raises(blockyard.InvalidArgumentError, match="no pool 99"):
        blockyard.stats(0, pool=99)


def test_package_and_library_have_one_version():
    assert blockyard.__version__ == _native.version()


def test_importing_loads_no_library():
    modules = "blockyard, blockyard.cupy, blockyard.jax, blockyard.numba, blockyard.onnxruntime"
    maps = output_of(python("-c", f"import {modules}; print(open('/proc/self/maps').read())"))
    assert "libc" in maps
    assert not re.search("libblockyard|libcuda", maps)


def test_library_that_cannot_load_is_named():
    result = python("-c", "import blockyard; blockyard.stats()", BLOCKYARD_LIBRARY="/no/such.so")
    assert "MissingLibraryError: cannot load /no/such.so" in result.stderr


def test_some_other_library_is_refused():
    libc = re.search(r"/\S+/libc\.so\S*", Path("/proc/self/maps").read_text()).group()
    result = python("-c", "import blockyard; blockyard.stats()", BLOCKYARD_LIBRARY=libc)
    assert "is not blockyard's library" in result.stderr


def test_stats_follow_a_block_on_its_own_device():
    buffer = Buffer(1000, device=1)
    assert blockyard.stats(1)["allocated_bytes.all.current"] == 1024
    assert (allocated(1), allocated(0)) == (1000, 0)
    del buffer
    assert allocated(1) == 0


def test_resets_clear_peaks_and_totals():
    Buffer(MIB)
    assert blockyard.stat("requested_bytes.all.peak") == MIB
    blockyard.reset_peaks()
    assert blockyard.stat("requested_bytes.all.peak") == 0
    assert blockyard.stat("requested_bytes.all.allocated") == MIB
    blockyard.reset_totals()
    assert blockyard.stat("requested_bytes.all.allocated") == 0


def test_empty_cache_returns_freed_memory():
    Buffer(8 * MIB)
    assert blockyard.stat("reserved_bytes.all.current") >= 8 * MIB
    blockyard.empty_cache()
    assert blockyard.stat("reserved_bytes.all.current") == 0


def test_configure_takes_text_and_keywords():
    blockyard.configure("limit:64MiB")
    as_text = blockyard.get_option("limit")
    blockyard.configure(limit=32 * MIB)
    assert blockyard.get_option("limit") != as_text
    Buffer(1)
    assert blockyard.stat("limit_bytes") == 32 * MIB


def test_set_limit_caps_one_device():
    blockyard.set_limit(32 * MIB, device=1)
    Buffer(64 * MIB, device=0)
    with pytest.raises(
        blockyard.OutOfMemoryError, match=r"raise blockyard\.set_limit to .* 64 MiB"
    ):
        Buffer(64 * MIB, device=1)
    blockyard.set_limit(None, device=1)
    assert Buffer(64 * MIB, device=1).ptr


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: blockyard.configure(limt="1GiB"), "limt"),
        (lambda: blockyard.configure(limit="lots"), "lots"),
        (lambda: blockyard.configure(record="a,limit:1"), "comma"),
        (lambda: blockyard.configure("limit:1GiB\0junk"), "NUL"),
        (lambda: blockyard.stat("no_such_stat"), "no_such_stat"),
        (lambda: blockyard.set_limit(-1), "limit -1"),
        (lambda: blockyard.stats(7), "7"),
        (lambda: blockyard.stats(2**32), "4294967296"),
        (lambda: blockyard.dump("xml"), "xml"),
        (lambda: blockyard.Stream(9), "9"),
    ],
)
def test_bad_argument_names_its_cause(call, cause):
    with pytest.raises(blockyard.InvalidArgumentError, match=cause):
        call()


def test_out_of_memory_is_a_memory_error():
    blockyard.configure(limit="32MiB")
    with pytest.raises(MemoryError) as raised:
        Buffer(64 * MIB)
    assert isinstance(raised.value, blockyard.OutOfMemoryError)


def scopes():
    return {scope["name"]: scope["current_bytes"] for scope in blockyard.snapshot()["scopes"]}


def test_innermost_scope_counts_and_an_exception_ends_it():
    name = 'kv "cache" <é>'
    with blockyard.scope("outer"):
        with contextlib.suppress(KeyError), blockyard.scope(name):
            inner = Buffer(1024)
            raise KeyError
        outer = Buffer(2048)
    outside = Buffer(4096)
    assert (scopes()[name], scopes()["outer"]) == (inner.nbytes, outer.nbytes)
    assert allocated() == inner.nbytes + outer.nbytes + outside.nbytes


def test_dump_has_three_formats():
    with blockyard.scope("weights"):
        _buffer = Buffer(MIB)
    assert json.loads(blockyard.dump("json")) == blockyard.snapshot()
    assert "# TYPE" in blockyard.dump("prometheus")
    assert "weights" in blockyard.dump()


def test_oom_callback_can_rescue_a_request():
    blockyard.configure(limit="64MiB")
    hoard, calls = [Buffer(48 * MIB)], []

    def release(*arguments):
        calls.append(arguments)
        hoard.clear()
        return True

    blockyard.set_oom_callback(release)
    assert Buffer(40 * MIB).ptr
    assert calls == [(0, 40 * MIB, 0)]


def test_oom_callback_that_raises_is_reported_and_gives_up(capsys):
    blockyard.configure(limit="2MiB")
    blockyard.set_oom_callback(lambda *_: 1 / 0)
    with pytest.raises(blockyard.OutOfMemoryError):
        Buffer(4 * MIB)
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_stream_lasts_as_long_as_its_object():
    Buffer(1)
    before = blockyard.stat("streams", 0)
    stream = blockyard.Stream()
    stream.synchronize()
    assert stream.__cuda_stream__() == (0, stream.handle)
    assert blockyard.stat("streams", 0) == before + 1
    del stream
    blockyard.empty_cache()
    assert blockyard.stat("streams", 0) <= before


@isolated(BLOCKYARD_CONF="driver:simulated,limit:256MiB")
def test_python_callback_does_not_deadlock_with_other_threads():
    def collect(device, _nbytes, attempt):
        gc.collect(0)
        return blockyard.stats(device) and attempt == 0

    def churn(seed):
        sizes = random.Random(seed)
        for _ in range(100):
            with contextlib.suppress(blockyard.OutOfMemoryError):
                cycle = [Buffer(sizes.randint(MIB, 128 * MIB), stream=0)]
                cycle.append(cycle)

    gc.freeze()
    blockyard.set_oom_callback(collect)
    threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    assert blockyard.stat("num_ooms", 0) > 0
    assert allocated() == 0


@isolated(**SIMULATED)
def test_forked_child_gets_an_error_and_can_drop_what_it_inherited():
    inherited = [Buffer(MIB), blockyard.Stream()]
    if os.fork() == 0:
        inherited.clear()
        try:
            Buffer(MIB)
        except blockyard.Error as error:
            os._exit(0 if "fork" in str(error) else 1)
        os._exit(2)
    assert os.wait()[1] == 0


def test_exit_with_everything_live_is_silent():
    code = """
import blockyard
blockyard.set_oom_callback(print)
stream = blockyard.Stream()
live = blockyard.Buffer(64 << 20, stream=stream)
exported = blockyard.Buffer(64 << 20).__dlpack__()
"""
    result = python("-c", code, **SIMULATED)
    assert (result.returncode, result.stderr) == (0, "")
