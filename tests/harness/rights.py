"""The IAM actions that the source names for its calls."""

import re
from pathlib import Path


def actions_in(path: Path) -> set[str]:
    code = path.read_text().split("#[cfg(test)]")[0]
    named = re.findall(
        r'"((?:autoscaling|cloudwatch|ec2|elasticloadbalancing|events|lambda|sts):[A-Z][a-z][A-Za-z]+)"', code
    )
    # IAM allows this one to everybody.
    return set(named) - {"sts:GetCallerIdentity"}
