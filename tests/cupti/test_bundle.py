"""The bundle works where it is put, with nothing from the machine that made it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|util))\.so")


@pytest.fixture(scope="module")
def bundle(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    subprocess.run(["make", "-C", root, "bundle", f"BUNDLE={folder}/made"], env=environment, check=True)
    return (folder / "made").rename(folder / "moved here")


def test_it_runs_a_shipped_scenario_with_a_shipped_policy(bundle, dryepoch, root):
    scenario = "scenarios/examples/by_hand.json"
    command = [bundle / "bin/dryepoch", "run", bundle / scenario]
    done = subprocess.run(
        [*command, "-o", "result.h5"], cwd=bundle.parent, env={}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert dryepoch("run", root / scenario).stdout.splitlines()[0] in done.stdout
    assert (bundle.parent / "result.h5").read_bytes().startswith(b"\x89HDF")
    assert "lru" in subprocess.check_output([command[0], "list"], cwd=bundle.parent, env={}, text=True)


def test_it_needs_nothing_but_glibc(bundle):
    # NVIDIA's library also needs libgcc_s, on which glibc itself depends.
    binaries = [path for path in (bundle / "bin").iterdir() if not path.name.startswith("libcupti")]
    assert bundle / "bin/dryepoch" in binaries
    for binary in binaries:
        listing = subprocess.check_output(["ldd", binary], env={}, text=True)
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
            assert GLIBC.match(name) or Path(path).resolve().is_relative_to(bundle), f"{binary.name}: {path}"


def test_it_is_small_and_holds_the_package(bundle):
    files = [path for path in bundle.rglob("*") if not path.is_dir()]
    assert sum(path.stat().st_size for path in files) < 20_000_000
    assert not [path for path in files if path.is_symlink() or path.suffix == ".pyc"]
    assert {bundle / "capture/dryepoch/__init__.py", bundle / "LICENSE"} <= set(files)


def test_gpu_check_passes_its_arguments_on(bundle, tmp_path):
    python = tmp_path / "python3"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$PYTHONPATH" "$@"\n')
    python.chmod(0o755)
    command = ["make", "--silent", "-C", bundle, "gpu-check", "DEVICE=cpu", "OUT=my results"]
    words = subprocess.check_output(command, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True).splitlines()
    assert words[:5] == [f"{bundle}/capture", "-m", "dryepoch.check", "--program", f"{bundle}/bin/dryepoch"]
    assert words[-4:] == ["--device", "cpu", "-o", "my results"]
