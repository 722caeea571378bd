"""One loopback server that plays Lambda's Runtime API, EC2 and ELB. moto's own delay would drown what is measured."""

import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv4Address
from pathlib import Path
from queue import Queue
from string import Template
from urllib.parse import parse_qsl

GROUP_SIZE = 500
ARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/g{}/0123456789abcdef"
VOLUME = (
    "<item><deviceName>/dev/xvda</deviceName><ebs><volumeId>vol-0a1b2c3d4e5f67890</volumeId><status>attached</status>"
    "<attachTime>2026-01-15T09:30:00.000Z</attachTime><deleteOnTermination>true</deleteOnTermination></ebs></item>"
)
# About 7 kB an instance: three security groups, two volumes and twenty tags.
INSTANCE = Template(
    Template((Path(__file__).parent / "instance.xml").read_text()).safe_substitute(
        security_groups="<item><groupId>sg-0a1b2c3d4e5f67890</groupId><groupName>application</groupName></item>" * 3,
        volumes=VOLUME * 2,
        tags="".join(f"<item><key>example:cost-tag-{n}</key><value>{'value-' * 9}</value></item>" for n in range(18)),
    )
)


class StandIn(ThreadingHTTPServer):
    """Instance n runs, and its tag names `groups_each` groups, which it shares with up to 499 others."""

    request_queue_size = 128

    def __init__(self, instances: int, groups_each: int = 1, latency: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Requests)
        self.instances, self.groups_each, self.latency = instances, groups_each, latency
        self.groups: dict[str, list[str]] = {ARN.format(n): [] for n in range(self.groups_of(instances - 1).stop)}
        self.calls = 0
        self.events: Queue[bytes] = Queue()
        self.replies: Queue[str] = Queue()

    def handle_error(self, request: object, client_address: object) -> None:
        """A function that has been measured is stopped in the middle of a request."""

    def groups_of(self, instance: int) -> range:
        first = instance // GROUP_SIZE * self.groups_each
        return range(first, first + self.groups_each)

    def tag_of(self, instance: int) -> str:
        return ",".join(f"g{group}" for group in self.groups_of(instance))

    def register_all(self) -> None:
        for n in range(self.instances):
            for group in self.groups_of(n):
                self.groups[ARN.format(group)].append(f"i-{n:017x}")

    def aws(self, form: dict[str, str], key: str) -> str:
        self.calls += 1
        time.sleep(self.latency)
        match action := form["Action"]:
            case "DescribeInstances":
                reply = self.page(ids_in(form), int(form.get("NextToken", 0)))
            case "DescribeSpotInstanceRequests" | "DescribeInstanceStatus":
                reply = ""
            case _:
                reply = f"<{action}Result>{self.result(form, key)}</{action}Result>"
        return f"<{action}Response>{reply}</{action}Response>"

    def result(self, form: dict[str, str], key: str) -> str:
        """Answers a call that is not to EC2. `key` is the access key that signed it."""
        arn, result = form.get("TargetGroupArn", ""), ""
        match form["Action"]:
            case "DescribeTargetGroups":
                row = "<TargetGroupArn>{}</TargetGroupArn><TargetType>instance</TargetType><Port>80</Port>"
                result = members("TargetGroups", row, list(self.groups))
            case "DescribeTags":
                mode = "<Tags><member><Key>targetsync:mode</Key><Value>exclusive</Value></member></Tags>"
                asked = [value for value in form.values() if value in self.groups]
                result = members("TagDescriptions", "<ResourceArn>{}</ResourceArn>" + mode, asked)
            case "DescribeTargetHealth":
                row = "<Target><Id>{}</Id><Port>80</Port></Target><TargetHealth><State>healthy</State></TargetHealth>"
                result = members("TargetHealthDescriptions", row, self.groups[arn])
            case "RegisterTargets":
                self.groups[arn] += ids_in(form)
        return result

    def page(self, ids: list[str], start: int) -> str:
        end = min(start + 1000, self.instances)
        items = (
            INSTANCE.substitute(serial=f"{n:017x}", address=IPv4Address(0x0A000000 + n), group=self.tag_of(n))
            for n in [int(each[2:], 16) for each in ids] or range(start, end)
        )
        token = f"<nextToken>{end}</nextToken>" if end < self.instances and not ids else ""
        return f"<reservationSet>{''.join(items)}</reservationSet>{token}"


def ids_in(form: dict[str, str]) -> list[str]:
    return [value for value in form.values() if re.fullmatch(r"i-[0-9a-f]{17}", value)]


def members(name: str, row: str, values: list[str]) -> str:
    return f"<{name}>{''.join(f'<member>{row.format(value)}</member>' for value in values)}</{name}>"


class Requests(BaseHTTPRequestHandler):
    server: StandIn
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if "/functions/" in self.path:
            return self.answer(404, b"{}", {"X-Amzn-ErrorType": "ResourceNotFoundException"})
        event = self.server.events.get()
        deadline = str(round((time.time() + 55) * 1000))
        context = {"Aws-Request-Id": "1", "Deadline-Ms": deadline, "Invoked-Function-Arn": "bench"}
        self.answer(200, event, {f"Lambda-Runtime-{name}": value for name, value in context.items()})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/runtime/" in self.path:
            # A sweep that its deadline cuts off succeeds too, but its time is not that of the work.
            finished = self.path.endswith("/response") and b'"sweep_incomplete"' not in body
            self.server.replies.put("" if finished else body.decode())
            self.answer(202, b"", {})
        else:
            (key,) = re.findall(r"Credential=(\w+)", self.headers["Authorization"])
            self.answer(200, self.server.aws(dict(parse_qsl(body.decode())), key).encode(), {})

    def answer(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(body)), "Content-Type": "application/json"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
