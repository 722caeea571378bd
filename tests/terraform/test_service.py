"""The example that has the stack, a service and its gate in one apply."""

from harness.balancer import Balancer
from harness.local import ROOT

EXAMPLES = ROOT / "examples/terraform"


def test_the_stack_and_the_listener_stand_whenever_the_gate_is_called(account, terraform, network, relay, package_file):
    balancer, iam, seen = Balancer(relay, warm_up=1, delay=1), account.client("iam"), []

    def look(call):
        if call.get("Action") == "Invoke":
            gate = account.client("lambda").get_function_configuration(FunctionName=call["FunctionName"])
            policies = iam.list_role_policies(RoleName=gate["Role"].split("/")[-1])["PolicyNames"]
            (load_balancer,) = account.elbv2.describe_load_balancers()["LoadBalancers"]
            listeners = account.elbv2.describe_listeners(LoadBalancerArn=load_balancer["LoadBalancerArn"])["Listeners"]
            seen.append((policies, len(listeners)))

    relay.before = look
    example = terraform(EXAMPLES / "service")
    old = example.apply(**network, package_file=package_file)["instance_ids"]
    assert set(balancer.healthy()) == {(instance, 80) for instance in old}
    example.expect_empty_plan()

    new = example.apply("-replace=aws_instance.web[0]")["instance_ids"]
    assert new[0] != old[0] and balancer.states() == {(instance, 80): "healthy" for instance in new}
    assert balancer.fewest_healthy == 2

    example.run("destroy", "-auto-approve", "-no-color")
    # Two were made, one was replaced, and two were destroyed. Beside those came two takeovers, and the wait for groups.
    assert seen == [(["targetsync"], 1)] * 9 and example.run("state", "list") == ""
