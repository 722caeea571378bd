"""lender.yaml in a second account, as IAM judges it."""

import json

import pytest

from harness.account import Account, tag_list
from harness.deployment import ROOT_KEYS, passes
from harness.lender import BORROWER, LENDER, lend
from harness.local import ROOT


@pytest.fixture(scope="session")
def lender(stack):
    account = Account(stack.account.url, stack.account.binary, ROOT_KEYS | {"AWS_ACCESS_KEY_ID": LENDER})
    roles = ",".join(stack.role_of(name) for name in ("FunctionName", "GateFunctionName"))
    stacks, parameters = account.client("cloudformation"), {"BorrowerAccount": BORROWER, "StackRoleArns": roles}
    stacks.create_stack(
        StackName="lender",
        TemplateBody=(ROOT / "lender.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    stacks.get_waiter("stack_create_complete").wait(StackName="lender", WaiterConfig={"Delay": 0.5})
    return account


def test_the_role_writes_only_to_groups_that_are_lent_to_its_borrower_and_no_tag(stack, lender):
    role, iam = f"arn:aws:iam::{LENDER}:role/targetsync-{BORROWER}", lender.client("iam")
    trust = iam.get_role(RoleName=role.split("/")[-1])["Role"]["AssumeRolePolicyDocument"]
    assert ",".join(trust["Statement"][0]["Principal"]["AWS"]) == stack.outputs["RoleArns"]
    # The test is none of those roles, so it joins them.
    trust["Statement"][0]["Principal"]["AWS"].append(f"arn:aws:iam::{LENDER}:root")
    iam.update_assume_role_policy(RoleName=role.split("/")[-1], PolicyDocument=json.dumps(trust))
    elb = lender.client("elbv2", keys=lender.keys_of_role(role))
    groups = {
        "lent": lend(lender, "lent"),
        "lent to another": lend(lender, "another", to="555555555555"),
        "not lent": lend(lender, "kept", to=""),
        "off": lend(lender, "off", mode="off"),
        "with no mode": lend(lender, "bare", mode=""),
    }
    for write in (elb.register_targets, elb.deregister_targets):
        may_write = lambda arn: passes(lambda: write(TargetGroupArn=arn, Targets=[{"Id": "10.0.1.9"}]))  # noqa: E731, B023
        assert [name for name, arn in groups.items() if may_write(arn)] == ["lent"]
    tags = tag_list({"targetsync:account": BORROWER})
    assert not any(passes(lambda arn=arn: elb.add_tags(ResourceArns=[arn], Tags=tags)) for arn in groups.values())
