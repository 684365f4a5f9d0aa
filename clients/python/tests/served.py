import os
import subprocess
import tempfile
from pathlib import Path

TOKEN = "test-token"


class Served:
    """The built server in a process of its own, on loopback, with a new store."""

    def __init__(self) -> None:
        self._home = tempfile.TemporaryDirectory()
        self.url = "http://127.0.0.1:0"
        self.start()

    def start(self) -> None:
        home = self._home.name
        command = ["node", str(Path(__file__).with_name("server.mjs")), f"{home}/store.db", self.url.split(":")[-1]]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "PERDURE_HOME": home})
        assert self._process.stdout
        with self._process.stdout as printed:
            self.url = printed.readline().strip()
        assert self.url, "The server did not start. Run: npm run build"

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._home.cleanup()
