#!/usr/bin/env python3
"""Puts each bug of bugs.toml into a copy of the source, and fails unless the simulator catches it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
COPY = ROOT / "target" / "bugs"
SEEDS = "300"


def copy_source() -> None:
    names = subprocess.run(["git", "ls-files"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    for name in names.splitlines():
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, COPY / name)


def first_failure() -> str | None:
    cargo = {"CARGO_TARGET_DIR": str(COPY / "target"), "RUSTFLAGS": "--cap-lints=allow"}
    subprocess.run(
        ["cargo", "build", "-q", "-p", "stablepipe-simulation"], cwd=COPY, env=os.environ | cargo, check=True
    )
    simulator = COPY / "target" / "debug" / "stablepipe-simulation"
    done = subprocess.run([simulator, "--count", SEEDS], capture_output=True, text=True, check=False)
    return (done.stdout or done.stderr).splitlines()[0] if done.returncode else None


def main() -> int:
    copy_source()
    missed = 0
    for bug in tomllib.loads((HERE / "bugs.toml").read_text())["bug"]:
        path = COPY / "pipeline" / "src" / bug["file"]
        source = path.read_text()
        if source.count(bug["right"]) != 1:
            sys.exit(f"{bug['file']} does not have exactly one {bug['right']!r}")
        path.write_text(source.replace(bug["right"], bug["wrong"]))
        failure = first_failure()
        path.write_text(source)
        missed += failure is None
        print(f"{bug['name']}: {(failure or 'MISSED')[:160]}", flush=True)
    return min(missed, 1)


if __name__ == "__main__":
    sys.exit(main())
