"""Checks the built server against its OpenAPI document with schemathesis. Arguments are passed on to it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from served import TOKEN, Served

from perdure import Client

server = Served()
try:
    with Client(server.url, TOKEN) as client:
        client.session("known").run("Refund me.")
    config = Path(__file__).resolve().with_name("schemathesis.toml")
    command = [str(Path(sys.executable).with_name("schemathesis")), "--config-file", str(config), "run"]
    command += [f"{server.url}/v1/openapi.json", "--header", f"Authorization: Bearer {TOKEN}", *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(subprocess.call(command, cwd=scratch))
finally:
    server.close()
