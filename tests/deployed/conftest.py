"""Each test runs against the template and the module. Tests share one deployment of each, and leave it working."""

import re
import shutil

import pytest

from harness.account import Account
from harness.deployment import ROOT_KEYS, Deployment, ministack, package
from harness.local import ROOT
from harness.terraform import Terraform
from harness.unpack import runnable


def by_the_template(account, folder):
    s3, stacks = account.client("s3"), account.client("cloudformation")
    s3.create_bucket(Bucket="code")
    s3.put_object(Bucket="code", Key="function.zip", Body=package(account.binary))
    # This is what `sam package` does. MiniStack applies the transform.
    template = (ROOT / "template.yaml").read_text().replace("CodeUri: .\n", "CodeUri: s3://code/function.zip\n")
    # Its CloudFormation refuses an alarm with metric math.
    template = re.sub(r"\n  DeparturesAlarm:\n(    .*\n)+", "", template)
    stacks.create_stack(
        StackName="targetsync", TemplateBody=template, Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"]
    )
    stacks.get_waiter("stack_create_complete").wait(StackName="targetsync", WaiterConfig={"Delay": 1})
    outputs = stacks.describe_stacks(StackName="targetsync")["Stacks"][0]["Outputs"]
    return {each["OutputKey"]: each["OutputValue"] for each in outputs}


def by_the_module(account, folder):
    (code := folder / "function.zip").write_bytes(package(account.binary))
    module = Terraform(shutil.copytree(ROOT / "terraform/stack", folder / "stack"), account, folder)
    # The provider waits 25 seconds for each queue and each policy, so they go side by side.
    outputs = module.apply("-parallelism=50", package_file=str(code))
    outputs["role_arns"] = ",".join(outputs["role_arns"])
    return {name.title().replace("_", ""): value for name, value in outputs.items()}


@pytest.fixture(scope="session", params=[by_the_template, by_the_module], ids=["template", "module"])
def stack(request, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    with ministack(folder) as url:
        account = Account(url, runnable(program), ROOT_KEYS)
        stack = Deployment(account, request.param(account, folder))
        # A sweep would hide an event that was lost.
        stack.events.disable_rule(Name=stack.sweep_rule)
        yield stack


@pytest.fixture
def account(stack):
    return stack.account
