"""Runs the steps of a Systems Manager runbook, as far as examples/ssm uses them. Only the gate's calls are real."""

import json
import re
from typing import Any

import boto3
from botocore import xform_name

from harness.local import REGION
from harness.relay import Relay


class StepFailed(Exception):
    pass


class Automation:
    """AWS does not say whether a function's error fails its step, so `errors_fail_a_step` plays it either way."""

    def __init__(self, runbook: Any, relay: Relay, errors_fail_a_step: bool, **parameters: str) -> None:
        self.steps, self.errors_fail_a_step = runbook["mainSteps"], errors_fail_a_step
        self.values = {name: each.get("default") for name, each in runbook["parameters"].items()} | parameters
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        self.functions = boto3.client("lambda", region_name=REGION, endpoint_url=relay.url, **keys)
        self.relay = relay

    def run(self) -> None:
        names, index = [step["name"] for step in self.steps], 0
        while True:
            step = self.steps[index]
            following = self.take(step) or step.get("nextStep")
            if step.get("isEnd"):
                return
            index = names.index(following) if following else index + 1

    def take(self, step: Any) -> str | None:
        """A branch returns the step that it has chosen."""
        inputs = step["inputs"]
        match step["action"]:
            case "aws:branch":
                chosen = [choice["NextStep"] for choice in inputs["Choices"] if self.holds(choice)]
                return str([*chosen, inputs["Default"]][0])
            case "aws:loop":
                for _ in range(inputs["MaxIterations"]):
                    for inner in inputs["Steps"]:
                        self.take(inner)
                    if not self.holds(inputs["LoopCondition"]):
                        break
            case "aws:invokeLambdaFunction":
                self.invoke(step, self.filled(inputs))
            case "aws:assertAwsResourceProperty":
                reply = getattr(self.relay.account.client(inputs["Service"]), xform_name(inputs["Api"]))()
                if reply[inputs["PropertySelector"].removeprefix("$.")] not in inputs["DesiredValues"]:
                    raise StepFailed(step["name"])
            case "aws:runCommand" | "aws:executeAwsApi":
                self.relay.before({"Action": step["name"], "InstanceId.1": self.filled(inputs)["InstanceIds"][0]})
        return None

    def invoke(self, step: Any, inputs: Any) -> None:
        for _ in range(step["maxAttempts"]):
            payload = json.dumps(inputs["InputPayload"])
            reply = self.functions.invoke(FunctionName=inputs["FunctionName"], Payload=payload)
            self.values[f"{step['name']}.Payload"] = reply["Payload"].read().decode()
            if "FunctionError" not in reply or not self.errors_fail_a_step:
                return
        raise StepFailed(step["name"])

    def holds(self, condition: Any) -> bool:
        value = self.filled(condition["Variable"])
        return bool(condition["Contains"] in value if "Contains" in condition else condition["StringEquals"] == value)

    def filled(self, value: Any) -> Any:
        match value:
            case str():
                return re.sub(r"\{\{ (\S+) \}\}", lambda found: self.values[found[1]], value)
            case list():
                return [self.filled(each) for each in value]
            case dict():
                return {key: self.filled(each) for key, each in value.items()}
        return value
