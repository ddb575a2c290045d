"""A `stablepipe serve` that keeps its port and data directory across restarts."""

import secrets
from contextlib import ExitStack
from pathlib import Path

import httpx

from harness import config_file, http, ports, wait
from harness.process import Process

ADMIN_TOKEN = "admin-" + secrets.token_hex(16)
MASTER_KEY = secrets.token_hex(32)


class Server:
    def __init__(self, directory: Path, config: dict, role: str | None = None) -> None:
        directory.mkdir()
        self.directory = directory
        self.data_dir = directory / "data"
        listen = f"127.0.0.1:{ports.free()}"
        self.url = f"http://{listen}"
        self.config = {"listen": listen, "data_dir": str(self.data_dir)} | config
        self.env = {"STABLEPIPE_ADMIN_TOKEN": ADMIN_TOKEN, "STABLEPIPE_MASTER_KEY": MASTER_KEY}
        self.role = role
        self._runs: list[Process] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_) -> None:
        self._cleanup.close()

    @property
    def process(self) -> Process:
        return self._runs[-1]

    @property
    def log(self) -> str:
        return "".join(run.output for run in self._runs)

    def launch(self, config_text: str | None = None) -> Process:
        file = self.directory / "stablepipe.toml"
        file.write_text(config_text or config_file.render(self.config))
        args = ["serve", "--config", file, *(["--role", self.role] if self.role else [])]
        log = self.directory / f"run-{len(self._runs) + 1}.log"
        self._runs.append(self._cleanup.enter_context(Process(args, log, self.env)))
        return self.process

    def start(self) -> "Server":
        self.launch()
        self.wait_until_ready()
        return self

    def wait_until_ready(self) -> None:
        wait.until(self._is_ready, "/readyz to answer 200")

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        assert self.process.running, f"stablepipe had exited by itself:\n{self.process.output}"
        self.process.kill()

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def get(self, path: str) -> httpx.Response:
        return http.client.get(self.url + path)

    def problems(self) -> str:
        return " ".join(f"{part}: {text}" for part, text in self.get("/readyz").json()["problems"].items())

    def admin(self, method: str, path: str, **options) -> httpx.Response:
        headers = {"authorization": f"Bearer {self.env['STABLEPIPE_ADMIN_TOKEN']}"}
        return http.client.request(method, f"{self.url}/admin/v1{path}", headers=headers, **options)

    def new_key(self, org: str, env: str, **options) -> str:
        answer = self.admin("POST", "/keys", json={"org": org, "env": env} | options)
        assert answer.is_success, answer.text
        return answer.json()["key"]

    def _is_ready(self) -> bool:
        assert self.process.running, f"stablepipe exited:\n{self.process.output}"
        try:
            return self.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False
