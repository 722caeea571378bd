"""The deployed gate, under its own role."""

import json

from botocore.exceptions import WaiterError

from harness.deployment import eventually


def serving(account, name, size):
    account.group(name)
    fleet = [account.instance(name) for _ in range(size)]
    assert eventually(lambda: len(account.targets(name)) == size)
    return fleet


def test_it_drains_and_readies(account, stack):
    instance, other = serving(account, "gated", 2)
    assert "changes" in stack.ask_the_gate("drain", instance) and account.targets("gated") == {(other, 80)}
    assert "changes" in stack.ask_the_gate("ready", instance) and len(account.targets("gated")) == 2


def test_a_custom_resource_in_a_second_stack_is_created_updated_and_deleted(account, stack):
    (old, new, bystander), stacks = serving(account, "stacked", 3), account.client("cloudformation")

    def settled(waiter):
        try:
            stacks.get_waiter(f"stack_{waiter}_complete").wait(StackName="web", WaiterConfig={"Delay": 0.5})
        except WaiterError:
            return json.dumps(stacks.describe_stack_events(StackName="web")["StackEvents"], default=str)
        return {instance for instance, _ in account.targets("stacked")}

    def gate_for(instance):
        properties = {"ServiceToken": stack.outputs["GateFunctionArn"], "ServiceTimeout": 40, "Instance": instance}
        template = {"Resources": {"Gate": {"Type": "Custom::Gate", "Properties": properties}}}
        return {"StackName": "web", "TemplateBody": json.dumps(template)}

    stacks.create_stack(**gate_for(old))
    assert settled("create") == {old, new, bystander}
    stacks.update_stack(**gate_for(account.instance("stakced")))
    assert "names no group" in settled("update") and (old, 80) in account.targets("stacked")
    stacks.update_stack(**gate_for(new))
    assert settled("update") == {new, bystander}
    stacks.delete_stack(StackName="web")
    assert settled("delete") == {bystander}
