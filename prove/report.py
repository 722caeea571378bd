"""A proof's report, which can be shared: it has none of the account's IDs."""

import re

from prove.probes import Answer
from prove.steps import Result

ARN, RESOURCE, ACCOUNT = r"\barn:[^\s\"']+", r"\b[a-z]+-[0-9a-f]{8,17}\b", r"(?<!\d)\d{12}(?!\d)"
KEY_OR_ROLE, REQUEST = r"\bA[A-Z0-9]{19,20}\b", r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
IDS = re.compile("|".join([ARN, REQUEST, RESOURCE, ACCOUNT, KEY_OR_ROLE]))


def step(result: Result) -> str:
    dropped = f"{result.count.dropped:,} of {result.count.sent:,}" if result.count else "-"
    seconds = "-" if result.seconds is None else f"{result.seconds:.0f}"
    remarks = [f"\n    {line}" for remark in result.remarks for line in remark.splitlines()]
    return f"{result.step:28}{result.verdict:14}{dropped:14}{seconds}" + "".join(remarks)


def answer(each: Answer) -> str:
    is_a_surprise = each.found != each.assumed and not each.found.startswith(("not asked", "no answer"))
    remark = (
        f"\n    targetsync assumes {each.assumed}. This answer means that {each.otherwise}" if is_a_surprise else ""
    )
    return f"{each.question:42}{each.found}{remark}"


def report(results: list[Result], answers: list[Answer], is_nlb: bool) -> str:
    title = f"Behind {'a Network' if is_nlb else 'an Application'} Load Balancer:"
    steps = [f"{'STEP':28}{'VERDICT':14}{'DROPPED':14}SECONDS", *map(step, results)]
    lines = [title, "", *steps, "", f"{'WHAT HAPPENS WHEN':42}ANSWER", *map(answer, answers)]
    return IDS.sub("ID", "\n".join(lines)) + "\n"
