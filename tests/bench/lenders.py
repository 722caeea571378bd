"""Lenders for the stand-in. Each has one instance in each of its groups."""

import threading
from collections import Counter
from ipaddress import IPv4Address

from bench.stand_in import StandIn, members

OURS, GROUPS_EACH = "123456789012", 20
ARN = "arn:aws:elasticloadbalancing:us-east-1:{}:targetgroup/lent-{}/0123456789abcdef"


class Lenders(StandIn):
    """A session's access key is its lender's account."""

    def __init__(self, lenders: int, latency: float) -> None:
        super().__init__(lenders * GROUPS_EACH, 0, latency)
        self.accounts = [f"2000000000{n:02}" for n in range(lenders)]
        self.lent = {ARN.format(self.accounts[n // GROUPS_EACH], n): n for n in range(self.instances)}
        self.made: Counter[tuple[str, str]] = Counter()
        self.counting = threading.Lock()

    def roles(self) -> str:
        return ",".join(f"arn:aws:iam::{account}:role/lend" for account in self.accounts)

    def tag_of(self, instance: int) -> str:
        return f"lent-{instance}"

    def result(self, form: dict[str, str], key: str) -> str:
        action, account = form["Action"], form["RoleArn"].split(":")[4] if "RoleArn" in form else key
        with self.counting:
            self.made[account, action] += 1
        match action:
            case "GetCallerIdentity":
                return f"<Account>{OURS}</Account>"
            case "AssumeRole":
                secret = "<SecretAccessKey>x</SecretAccessKey><SessionToken>x</SessionToken>"
                end = "<Expiration>2099-01-01T00:00:00Z</Expiration>"
                return f"<Credentials><AccessKeyId>{account}</AccessKeyId>{secret}{end}</Credentials>"
            case "DescribeTargetGroups":
                row = "<TargetGroupArn>{}</TargetGroupArn><TargetType>ip</TargetType><Port>80</Port>"
                return members("TargetGroups", row, [arn for arn in self.lent if f":{account}:" in arn])
            case "DescribeTags":
                pairs = ["<Key>targetsync:mode</Key><Value>exclusive", f"<Key>targetsync:account</Key><Value>{OURS}"]
                row = "<ResourceArn>{}</ResourceArn>" + members("Tags", "{}</Value>", pairs)
                return members("TagDescriptions", row, [value for value in form.values() if value in self.lent])
            case "DescribeTargetHealth":
                row = "<Target><Id>{}</Id><Port>80</Port></Target><TargetHealth><State>healthy</State></TargetHealth>"
                address = IPv4Address(0x0A000000 + self.lent[form["TargetGroupArn"]])
                return members("TargetHealthDescriptions", row, [str(address)])
        return ""
