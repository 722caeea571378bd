"""Stands between a client and moto, to record calls and to spoil replies."""

import json
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from harness.account import Account

Call = dict[str, str]
KEPT_HEADERS = ("content-type", "smithy-protocol", "x-amzn-errortype", "x-amzn-query-error")


class Relay(ThreadingHTTPServer):
    """Passes calls on to moto, but answers a Lambda invocation with the real binary, since moto would need Docker."""

    request_queue_size = 128

    def __init__(self, account: Account, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Relayed)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url, self.account = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}", account
        self.calls: list[Call] = []
        self.connections: list[int] = []
        """For each call, the client's port."""
        self.before: Callable[[Call], None] = lambda call: None
        self.answer: Callable[[Call], bytes | None] = lambda call: None
        """May answer in moto's place."""
        self.refuse: Callable[[Call], str | None] = lambda call: None
        """May give the code of an error, with which the call is then refused."""
        self.denies_settings = False
        self.gate_answers_at_once = False
        self.spoil: Callable[[Call, bytes], bytes] = lambda call, reply: reply

    def made(self, action: str) -> list[Call]:
        return [call for call in self.calls if call.get("Action") == action]

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that exits drops its connections."""


class Relayed(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        invocation = re.search(r"/functions/([^/]+)/invocations", self.path)
        status, reply, headers = self.invoke(invocation[1], body) if invocation else self.pass_on(body)
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(reply)), "Date": self.date_time_string()}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def invoke(self, function: str, payload: bytes) -> tuple[int, bytes, dict[str, str]]:
        self.server.before({"Action": "Invoke", "FunctionName": function})
        if self.server.gate_answers_at_once:
            return 200, b"{}", {}
        done = self.server.account.run("invoke", "-", "--json", stdin=payload.decode())
        if done.returncode == 0:
            return 200, done.stdout.encode(), {}
        error = json.loads(done.stdout)["error"]
        reply = json.dumps({"errorType": error["code"], "errorMessage": error["message"]})
        return 200, reply.encode(), {"X-Amz-Function-Error": "Unhandled"}

    def pass_on(self, body: bytes) -> tuple[int, bytes, dict[str, str]]:
        call = dict(parse_qsl(body.decode(errors="replace")))
        if self.command == "GET" and self.path.endswith("/configuration") and self.server.denies_settings:
            return 403, b"{}", {"x-amzn-ErrorType": "AccessDeniedException"}
        self.server.calls.append(call)
        self.server.connections.append(self.client_address[1])
        self.server.before(call)
        if code := self.server.refuse(call):
            return 403, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode(), {}
        if answer := self.server.answer(call):
            return 200, answer, {}
        moto = HTTPConnection(urlsplit(self.server.account.url).netloc)
        moto.request(self.command, self.path, body, dict(self.headers))
        response = moto.getresponse()
        kept = {name: value for name, value in response.getheaders() if name.lower() in KEPT_HEADERS}
        return response.status, self.server.spoil(call, response.read()), kept

    do_GET = do_PUT = do_DELETE = do_POST


@contextmanager
def relayed(account: Account, tls: ssl.SSLContext | None = None) -> Iterator[Relay]:
    """Sends the calls of targetsync and Terraform through a relay."""
    with Relay(account, tls) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        account.env["AWS_ENDPOINT_URL"] = relay.url
        try:
            yield relay
        finally:
            relay.shutdown()
