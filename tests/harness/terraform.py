"""Real Terraform against moto, through a relay that records each call."""

import json
import os
import subprocess
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from harness.account import Account


class Relay(ThreadingHTTPServer):
    """Passes calls on to moto, but answers a Lambda invocation with the real binary, since moto would need Docker."""

    def __init__(self, account: Account) -> None:
        super().__init__(("127.0.0.1", 0), Relayed)
        self.url, self.account = f"http://127.0.0.1:{self.server_port}", account
        self.calls: list[dict[str, str]] = []
        self.before: Callable[[dict[str, str]], None] = lambda call: None

    def made(self, action: str) -> list[dict[str, str]]:
        return [call for call in self.calls if call.get("Action") == action]


class Relayed(BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        body, account = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.account
        if self.path.partition("?")[0].endswith("/invocations"):
            done = account.run("invoke", "-", stdin=body.decode())
            status, reply = 400 if done.returncode else 200, done.stdout.encode()
        else:
            self.server.calls.append(dict(parse_qsl(body.decode())))
            self.server.before(self.server.calls[-1])
            moto = HTTPConnection(urlsplit(account.url).netloc)
            moto.request(self.command, self.path, body, dict(self.headers))
            response = moto.getresponse()
            status, reply = response.status, response.read()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST


class Terraform:
    """TERRAFORM_PLUGIN_DIR names a folder of providers, for a machine that cannot reach their registry."""

    def __init__(self, folder: Path, relay: Relay, cache: Path) -> None:
        self.folder, self.variables = folder, dict[str, Any]()
        self.env = relay.account.env | {"AWS_ENDPOINT_URL": relay.url, "HOME": str(folder), "TF_INPUT": "0"}
        plugins = os.environ.get("TERRAFORM_PLUGIN_DIR")
        self.env |= {} if plugins else {"TF_PLUGIN_CACHE_DIR": str(cache)}
        self.run("init", *([f"-plugin-dir={plugins}"] if plugins else []))

    def run(self, *words: str) -> str:
        done = subprocess.run(["terraform", *words], cwd=self.folder, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"terraform {words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def apply(self, *flags: str, **variables: Any) -> dict[str, Any]:
        """Keeps the variables for later commands, and returns the outputs."""
        self.variables |= variables
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(self.variables))
        self.run("apply", "-auto-approve", "-no-color", *flags)
        return {name: output["value"] for name, output in json.loads(self.run("output", "-json")).items()}

    def expect_empty_plan(self) -> None:
        self.run("plan", "-detailed-exitcode", "-no-color")
