"""Runs the programs in instances' user data on loopback, behind a listener that the stand-in balancer steers."""

import base64
import itertools
import json
import re
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness.balancer import Balancer
from harness.local import free_port
from harness.relay import Call


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, balancer: Balancer, ports: dict[str, int]) -> None:
        super().__init__(("127.0.0.1", 0), Forwarded)
        self.balancer, self.ports, self.turns = balancer, ports, itertools.count()

    def forward(self, path: str) -> tuple[int, bytes]:
        if not (target := self.balancer.next_target(next(self.turns))):
            return 503, b""
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", self.ports[target[0]])) as server:
            server.request("GET", path)
            reply = server.getresponse()
            return reply.status, reply.read()
        return 502, b""

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is ended drops its connections."""


class Forwarded(BaseHTTPRequestHandler):
    server: Listener

    def do_GET(self) -> None:
        status, body = self.server.forward(self.path)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(body)


class Hosts:
    """A host that is stopped or ended loses its program at once."""

    def __init__(self, balancer: Balancer, folder: Path) -> None:
        self.folder, self.ports, self.commands = folder, dict[str, int](), dict[str, list[str]]()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.listener, self.console_is_silent = Listener(balancer, self.ports), False
        threading.Thread(target=self.listener.serve_forever, daemon=True).start()

    def watch(self, call: Call, reply: bytes) -> None:
        match call.get("Action"):
            case "RunInstances" if "UserData" in call:
                instance = re.findall(r"<instanceId>(i-[0-9a-f]{17})", reply.decode())[0]
                self.install(instance, base64.b64decode(call["UserData"]).decode())
                self.start(instance)
            case "StartInstances":
                self.start(call["InstanceId.1"])
            case "StopInstances" | "TerminateInstances":
                self.stop(call["InstanceId.1"])

    def install(self, instance: str, user_data: str) -> None:
        """Takes the unit's own command, and moves its addresses to loopback and its files into the folder."""
        files = {each["path"]: each["content"] for each in json.loads(user_data.partition("\n")[2])["write_files"]}
        _, path, *arguments = re.findall(r"ExecStart=(.*)", files["/etc/systemd/system/proof.service"])[0].split()
        (program := self.folder / f"{instance}.py").write_text(files[path])
        self.ports[instance] = free_port()
        here = {"0.0.0.0:80": f"127.0.0.1:{self.ports[instance]}", "/dev/console": str(self.console(instance))}
        listener = f"127.0.0.1:{self.listener.server_port}"
        moved = [here.get(word, listener if word.endswith(":80") else word) for word in arguments]
        self.commands[instance] = [sys.executable, str(program), *moved]

    def start(self, instance: str) -> None:
        self.processes[instance] = subprocess.Popen(self.commands[instance], stderr=subprocess.DEVNULL)

    def stop(self, instance: str) -> None:
        if process := self.processes.pop(instance, None):
            process.kill()
            process.wait()

    def console(self, instance: str) -> Path:
        return self.folder / f"{instance}.console"

    def answer(self, call: Call) -> bytes | None:
        if call.get("Action") != "GetConsoleOutput":
            return None
        file = self.console(call["InstanceId"])
        printed = file.read_bytes()[-65536:] if file.exists() and not self.console_is_silent else b"login: "
        output = base64.b64encode(printed).decode()
        return f"<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>".encode()

    def close(self) -> None:
        for instance in list(self.processes):
            self.stop(instance)
        self.listener.shutdown()
