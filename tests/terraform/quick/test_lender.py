"""terraform/lender plans what lender.yaml expands to, and that is what the code needs of a lender."""

import json

import pytest
from samtranslator.yaml_helper import yaml_parse

from counterparts import snake
from harness.expansion import ACCOUNT, Expansion
from harness.local import REGION, ROOT
from harness.rights import actions_in

TEMPLATE = yaml_parse((ROOT / "lender.yaml").read_text())
BORROWER = "210987654321"
ROLES = [f"arn:aws:iam::{BORROWER}:role/{name}" for name in ("Role", "GateRole")]


@pytest.mark.parametrize("operators", [[], [f"arn:aws:iam::{BORROWER}:user/ops"]], ids=["alone", "with an operator"])
def test_the_module_plans_what_the_template_expands_to(terraform, operators):
    parameters = {"BorrowerAccount": BORROWER, "StackRoleArns": ", ".join(ROLES), "OperatorArns": ",".join(operators)}
    (role,) = Expansion(TEMPLATE, "lender", REGION, parameters).resources().values()
    module = terraform(ROOT / "terraform/lender")
    plan = module.plan(borrower_account=BORROWER, stack_role_arns=ROLES, operator_arns=operators)
    planned, policy = (each["change"]["after"] for each in plan["resource_changes"])
    assert role == {
        "RoleName": planned["name"],
        "AssumeRolePolicyDocument": json.loads(planned["assume_role_policy"]),
        "Policies": [{"PolicyName": policy["name"], "PolicyDocument": json.loads(policy["policy"])}],
    }
    assert role["AssumeRolePolicyDocument"]["Statement"][0]["Principal"] == {"AWS": ROLES + operators}
    assert plan["variables"].keys() == {snake(name) for name in TEMPLATE["Parameters"]} | {"tags"}
    assert plan["output_changes"]["role_arn"]["after"] == f"arn:aws:iam::{ACCOUNT}:role/{role['RoleName']}"


def test_the_role_allows_exactly_the_calls_that_are_made_under_it():
    statements = TEMPLATE["Resources"]["Role"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    allowed = {action for each in statements if each["Sid"] != "ReadForElb" for action in each["Action"]}
    assert allowed == {
        each for name in ("elbv2", "attributes") for each in actions_in(ROOT / f"crates/aws/src/{name}.rs")
    }
    # From "Elastic Load Balancing API permissions" in AWS's user guide.
    (by_elb,) = (each["Action"] for each in statements if each["Sid"] == "ReadForElb")
    assert by_elb == [f"ec2:Describe{name}" for name in ("Instances", "InternetGateways", "Subnets", "Vpcs")]
