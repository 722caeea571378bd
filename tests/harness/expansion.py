"""What CloudFormation would create from a transformed template, if it chose the names that terraform/stack does."""

import re
from typing import Any

ACCOUNT = "123456789012"
NO_VALUE = object()


def later(logical_id: str, attribute: str) -> str:
    """Stands for a value that AWS chooses."""
    return f"<{attribute} of {logical_id}>"


class Expansion:
    def __init__(self, template: Any, name: str, region: str, parameters: dict[str, Any]) -> None:
        self.template, self.name, self.region = template, name, region
        declared = template["Parameters"].items()
        self.values = {key: each["Default"] for key, each in declared if "Default" in each} | parameters
        self.values |= {"AWS::AccountId": ACCOUNT, "AWS::Partition": "aws", "AWS::Region": region}
        self.values |= {"AWS::StackName": name, "AWS::NoValue": NO_VALUE}

    def resources(self) -> dict[str, Any]:
        """The properties of each resource whose condition holds."""
        listed = self.template["Resources"].items()
        made = {key: each for key, each in listed if "Condition" not in each or self.holds(each["Condition"])}
        return {key: self.resolve(each["Properties"]) for key, each in made.items()}

    def outputs(self) -> dict[str, Any]:
        return {key: self.resolve(output["Value"]) for key, output in self.template["Outputs"].items()}

    def holds(self, condition: str) -> bool:
        return bool(self.resolve(self.template["Conditions"][condition]))

    def resolve(self, value: Any) -> Any:
        match value:
            case {"Ref": name}:
                return self.lookup(name)
            case {"Fn::GetAtt": [name, attribute]}:
                return self.lookup(f"{name}.{attribute}")
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.+?)\}", lambda found: str(self.lookup(found[1])), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return self.resolve(then if self.holds(condition) else otherwise)
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self.resolve(parts))
            case {"Fn::Split": [separator, text]}:
                return self.resolve(text).split(separator)
            case {"Fn::Equals": [left, right]}:
                return self.resolve(left) == self.resolve(right)
            case {"Fn::Not": [condition]}:
                return not self.resolve(condition)
            case dict():
                return {key: found for key, each in value.items() if (found := self.resolve(each)) is not NO_VALUE}
            case list():
                return [found for each in value if (found := self.resolve(each)) is not NO_VALUE]
        return value

    def lookup(self, reference: str) -> Any:
        if reference in self.values:
            return self.values[reference]
        logical_id, _, attribute = reference.partition(".")
        name, place = self.name_of(logical_id), f"{self.region}:{ACCOUNT}"
        attributes = {
            "AWS::Events::Rule": {"": name, "Arn": f"arn:aws:events:{place}:rule/{name}"},
            "AWS::IAM::Role": {"Arn": later(logical_id, "arn")},
            "AWS::Lambda::Function": {"": name, "Arn": f"arn:aws:lambda:{place}:function:{name}"},
            "AWS::Logs::LogGroup": {"": name, "Arn": f"arn:aws:logs:{place}:log-group:{name}:*"},
            "AWS::SQS::Queue": {"": later(logical_id, "url"), "QueueName": name, "Arn": f"arn:aws:sqs:{place}:{name}"},
        }
        return attributes[self.template["Resources"][logical_id]["Type"]][attribute]

    def name_of(self, logical_id: str) -> str:
        names = {"Function": self.name, "GateFunction": f"{self.name}-gate", "LogGroup": f"/aws/lambda/{self.name}"}
        return names.get(logical_id, f"{self.name}-{logical_id}")
