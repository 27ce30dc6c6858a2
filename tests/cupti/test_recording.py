"""A recording's life, in processes of its own. fake_cupti.c plays the driver and CUPTI."""

import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import ctypes, os, sys
if "FAKE" in os.environ:
    fake = ctypes.CDLL("libcupti.so.13")
library = ctypes.CDLL(sys.argv[1])
start, stop, now = library.dryepoch_cupti_start, library.dryepoch_cupti_stop, library.dryepoch_cupti_now
start.restype = stop.restype = ctypes.c_char_p
now.restype = ctypes.c_uint64
"""


@pytest.fixture
def library(program):
    path = program.with_name("libdryepoch_cupti.so")
    if not path.exists():
        pytest.skip("the CUPTI library is not built: there is no CUDA toolkit")
    return path.absolute()


@pytest.fixture
def run(library, tmp_path):
    """Runs Python code in tmp_path, which is also the folder of an injected recording."""

    def run(code, fake=True):
        environment = {**os.environ, "DRYEPOCH_CAPTURE_DIR": str(tmp_path)}
        if fake:
            if not (library.parent / "fake").exists():
                pytest.skip("`make pytest` builds the stand-in for CUPTI")
            environment |= {"FAKE": "1", "LD_LIBRARY_PATH": str(library.parent / "fake")}
        elif has_driver():
            pytest.skip("this machine has a driver")
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), library]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60, check=False
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def has_driver():
    try:
        return ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(ctypes.c_int())) == 0
    except OSError:
        return False


def only_file(folder):
    (path,) = folder.iterdir()
    return json.loads(path.read_text())


def test_only_the_interface_is_exported(library):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True).split()[2::3]
    ours = {f"dryepoch_cupti_{name}" for name in ["defer", "start", "stop", "push", "pop", "now"]}
    assert set(symbols) == ours | {"InitializeInjection", "InitializeInjectionNvtx2"}


def test_with_no_driver_start_offers_the_other_modes(run, tmp_path):
    message = run("print(start(b'a.json'))", fake=False).stdout
    assert "no NVIDIA driver" in message
    assert "--mode cpu" in message
    assert not list(tmp_path.iterdir())


def test_with_no_driver_injection_leaves_its_error(run, tmp_path):
    done = run("library.InitializeInjection()", fake=False)
    error = only_file(tmp_path)["cupti"]["error"]
    assert "NVIDIA driver" in error
    assert done.stderr == f"dryepoch: {error}\n"


def test_an_nvtx_range_before_cuda_has_started_does_no_harm(library, tmp_path):
    # With the real libcupti, which crashes here unless it is initialised before it takes NVTX's calls.
    nvcc = shutil.which("nvcc") or pytest.skip("there is no nvcc to find NVTX's headers")
    source = tmp_path / "range.c"
    source.write_text(
        '#include <nvtx3/nvToolsExt.h>\nint main(void) { nvtxRangePushA("step"); nvtxRangePop(); return 0; }'
    )
    subprocess.run([nvcc, source, "-o", tmp_path / "range", "-ldl"], check=True)
    assert subprocess.call([tmp_path / "range"], env={"NVTX_INJECTION64_PATH": library}) == 0


def test_injection_records_until_exit_and_a_forked_child_keeps_out(run, tmp_path):
    # More than one buffer holds, so that some text is written and some is pending at the fork.
    done = run("""
        assert library.InitializeInjectionNvtx2(None) == 1
        library.InitializeInjection()
        fake.fake_launch(50_000)
        fake.fake_drop(3)
        if os.fork() == 0:
            fake.cuptiActivityFlushAll(0)
            sys.exit()
        assert os.wait()[1] == 0
        assert [name[-5:] for name in os.listdir()] == [".part"]
        fake.cuptiActivityFlushAll(0)
        fake.fake_launch(1)
        fake.fake_drop(4)
        print(os.getpid())
    """)
    assert (tmp_path / f"{socket.gethostname()}.{int(done.stdout)}.cupti.json").exists()
    recording = only_file(tmp_path)
    assert len(recording["traceEvents"]) == 50_001
    assert recording["cupti"]["dropped"] == 7
    assert recording["cupti"]["error"] == done.stderr == ""


def test_a_deferred_library_leaves_cupti_alone_outside_its_recordings(run, tmp_path):
    done = run("""
        library.dryepoch_cupti_defer()
        library.InitializeInjectionNvtx2(None)
        library.InitializeInjection()
        assert b"not being recorded" in stop()
        for count in 2, 3:
            assert fake.fake_is_free()
            assert start(b"%d.json" % count) is None
            assert b"already" in start(b"other.json")
            before = now()
            fake.fake_launch(count)
            after = now()
            folder = os.getcwd()
            os.chdir("/")
            assert stop() is None
            os.chdir(folder)
        assert fake.fake_clocks() == 1
        assert fake.fake_silenced() == 0b1010
        print(before, after)
    """)
    two, three = (json.loads(path.read_text()) for path in sorted(tmp_path.iterdir()))
    assert (len(two["traceEvents"]), len(three["traceEvents"])) == (2, 3)
    before, after = map(int, done.stdout.split())
    assert before <= three["baseTimeNanoseconds"] + round(1000 * three["traceEvents"][0]["ts"]) <= after


def test_a_profiler_that_came_first_is_named_and_keeps_cupti(run, tmp_path):
    done = run("""
        fake.cuptiSubscribe(None, None, None)
        print(start(b"a.json"))
        assert not fake.fake_is_free()
    """)
    assert "another profiler holds CUPTI" in done.stdout
    assert not list(tmp_path.iterdir())


def test_a_profiler_that_takes_the_buffers_is_noticed(run, tmp_path):
    run("""
        library.InitializeInjection()
        fake.fake_launch(1)
        fake.cuptiActivityRegisterCallbacks(None, None)
    """)
    assert "another profiler" in only_file(tmp_path)["cupti"]["error"]


def test_a_file_that_cannot_be_written_is_reported_and_not_left(run, tmp_path):
    missing, full = run("""
        import resource
        print(start(b"missing/a.json"))
        assert fake.fake_is_free()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        assert start(b"a.json") is None
        fake.fake_launch(100)
        print(stop())
    """).stdout.splitlines()
    assert "missing/a.json: cannot be written: No such file" in missing
    assert "a.json: cannot be written: File too large" in full
    assert not list(tmp_path.iterdir())
