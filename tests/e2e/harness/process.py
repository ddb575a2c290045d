"""One run of the stablepipe binary."""

import os
import signal
import subprocess
from pathlib import Path

from harness import wait
from harness.services import REPOSITORY

BINARY = Path(
    os.environ.get("STABLEPIPE_BIN") or REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/stablepipe"
).resolve()

# Those of the running test, for its report if it fails.
logs: list[Path] = []


def clean_environment() -> dict[str, str]:
    """Without the developer's own stablepipe settings, and with no proxy in the way of loopback."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STABLEPIPE_") and not name.lower().endswith("_proxy")
    }


class Process:
    def __init__(self, args: list, log: Path, env: dict[str, str] | None = None) -> None:
        self._log = log
        logs.append(log)
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [BINARY, *args],
                cwd=log.parent,
                env=clean_environment() | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_) -> None:
        self.kill()
        assert "panicked" not in self.output

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def pid(self) -> int:
        return self._child.pid

    def exit_code(self) -> int:
        wait.until(lambda: not self.running, "stablepipe to exit")
        return self._child.returncode

    def refusal(self) -> str:
        """Waits for the process to give up, and returns what it said."""
        assert self.exit_code() > 0, self.output
        assert "panicked" not in self.output
        return self.output

    def stop(self) -> None:
        self._child.terminate()
        assert self.exit_code() == 0, "SIGTERM must stop it cleanly"

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)
