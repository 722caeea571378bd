"""No apply drains a host that stays, or ends one that serves. Each is either safe or refused, and drops no request."""

import shlex
import shutil
import time
from pathlib import Path

import pytest

from harness.local import ROOT
from harness.region import BAD_IMAGE, NEXT_IMAGE
from harness.traffic import traffic

HERE = Path(__file__).parent
DRAIN = "targetsync:drain"


@pytest.fixture
def served(region):
    """Runs the test's applies under traffic, from its call on."""
    region.balancer.warm_up, streams = 3, []

    def start(size):
        region.settle(size)
        streams.append((stream := traffic(region.balancer), stream.__enter__()))

    yield start
    ((stream, count),) = streams
    stream.__exit__(None, None, None)
    assert count.sent > 100 and count.dropped == 0, str(count)


def drained(relay):
    return {call["Targets.member.1.Id"] for call in relay.made("DeregisterTargets")}


def drain_tags(account):
    tags = account.ec2.describe_tags(Filters=[{"Name": "key", "Values": [DRAIN]}])["Tags"]
    return {each["ResourceId"]: each["Value"] for each in tags}


def test_new_keys_drain_nothing_and_a_scale_in_after_them_does(terraform, network, served, relay, account):
    fleet = terraform(HERE / "ending")
    fleet.apply(**network)
    served(3)
    assert drain_tags(account) == {}
    ids = fleet.apply(web=2)["ids"]
    fleet.plan(prefix="host-")
    fleet.run("apply", "-parallelism=1", "plan")
    fleet.apply('-replace=module.gate.aws_lambda_invocation.gate["host-0"]', prefix="host-")
    assert drained(relay) == set()
    fleet.apply(web=1, timeout=40)
    assert drained(relay) == {ids[1]}
    fleet.expect_empty_plan()


def test_a_host_under_two_keys_stays_when_one_of_them_moves(terraform, network, served, relay):
    fleet = terraform(HERE / "ending")
    ids = fleet.apply(**network, primary=0)["ids"]
    served(3)
    fleet.apply(primary=1)
    assert drained(relay) == set()
    fleet.apply(api=1, primary=None)
    assert drained(relay) == {ids[2]}


def test_the_revert_of_a_scale_in_that_has_timed_out_ends_its_drain(terraform, network, served, region, account):
    fleet = terraform(HERE / "ending")
    ids = fleet.apply(**network, timeout=15)["ids"]
    served(3)
    region.balancer.delay = 40
    with pytest.raises(RuntimeError, match="still draining"):
        fleet.apply(api=1)
    assert "last drain" in drain_tags(account)[ids[2]]
    fleet.apply(api=2)
    account.say("sync")
    region.settle(3)


def test_the_revert_of_a_shift_that_has_failed_drains_nothing_that_stays(terraform, network, served, relay):
    fleet = terraform(HERE / "ending")
    ids = fleet.apply(**network, timeout=15)["ids"]
    served(3)
    for keys in ("", "host-"):
        with pytest.raises(RuntimeError, match="FailedHealthChecks"):
            fleet.apply(web=2, later_ami=BAD_IMAGE, prefix=keys)
        fleet.apply(web=1, prefix="")
    assert drained(relay).isdisjoint(ids)


@pytest.mark.parametrize("prefix", ["", "host-"], ids=["same keys", "new keys"])
def test_an_upgrade_drains_nothing_and_a_scale_in_after_it_does(
    terraform, network, served, relay, account, tmp_path, prefix
):
    fleet, module = terraform(HERE / "ending"), tmp_path / "terraform/gate"
    shutil.rmtree(module)
    shutil.copytree(HERE / "released", module)
    ids = fleet.apply(**network, web=3)["ids"]
    out = [] if prefix else ids[:2]
    if out:
        account.say("drain", out[0], out[1], "--for", "1h", "--wait")
        account.ec2.stop_instances(InstanceIds=out[:1])
    served(5 - len(out))
    before = drain_tags(account)

    shutil.copytree(ROOT / "terraform/gate", module, dirs_exist_ok=True)
    fleet.apply(prefix=prefix)
    assert len(relay.made("DeregisterTargets")) == bool(out) and (prefix or drain_tags(account) == before)
    fleet.apply(api=1)
    assert drained(relay) - set(out) == {ids[4]}


def test_a_scale_in_fails_below_a_floor_or_beside_a_roll_and_a_destroy_ends(terraform, network, region, account):
    region.balancer.warm_up = 3
    fleet = terraform(HERE / "ending")
    ids = fleet.apply(**network, floor=3)["ids"]
    with traffic(region.balancer) as count:
        with pytest.raises(RuntimeError, match="min-healthy is 3"):
            fleet.apply(api=1)
        assert (len(region.balancer.healthy()), drain_tags(account)) == (3, {})
        fleet.apply(floor=None)

        end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 1800))
        account.ec2.create_tags(Resources=ids[:1], Tags=[{"Key": DRAIN, "Value": f"{end} by roll-1: failed"}])
        account.say("sync")
        with pytest.raises(RuntimeError, match="outage"):
            fleet.apply(api=0)
    assert count.sent > 100 and (count.dropped, set(region.balancer.ended)) == (0, {ids[2]})
    fleet.run("destroy", "-auto-approve")
    assert fleet.run("state", "list") == ""


def test_a_host_that_has_drained_stays_out_until_an_apply_ends_it(terraform, network, served, region, account):
    fleet = terraform(HERE / "ending")
    fleet.apply(**network, floor=2)
    served(3)
    with pytest.raises(RuntimeError, match="min-healthy is 2"):
        fleet.apply(api=0)
    # Terraform has deleted one gate, and ended neither host.
    (tag,) = drain_tags(account).values()
    assert region.balancer.ended == {} and tag > time.strftime("%Y-%m-%dT%H", time.gmtime(time.time() + 20 * 3600))
    fleet.apply(floor=1)


def test_a_zones_only_host_is_drained_before_it_ends(terraform, network, served, relay, account):
    fleet = terraform(HERE / "ending")
    made = fleet.apply(**network, crosses_zones=False)
    (front,) = account.elbv2.create_load_balancer(Name="front", Subnets=account.subnets)["LoadBalancers"]
    forward = [{"Type": "forward", "TargetGroupArn": made["group_arn"]}]
    account.elbv2.create_listener(
        LoadBalancerArn=front["LoadBalancerArn"], Protocol="HTTP", Port=80, DefaultActions=forward
    )
    served(3)
    assert "zone" in account.say("drain", made["ids"][2], "--for", "1h", "--dry-run")
    fleet.apply(api=1)
    assert drained(relay) == {made["ids"][2]}


def test_a_wait_for_a_new_group_that_has_failed_is_repeated(terraform, network, served, region):
    example = terraform(ROOT / "examples/terraform/replace-group")
    main = example.folder / "main.tf"
    main.write_text(main.read_text().replace("  after = ", "  timeout = 15\n  after = "))
    blue = example.apply(**network)["group_arns"]
    served(3)
    region.balancer.broken_ports = {8080}
    for _ in range(2):
        with pytest.raises(RuntimeError, match="FailedHealthChecks"):
            example.apply(groups={"green": {"port": 8080, "weight": 100}})
    assert list(region.balancer.weights) == list(blue.values())


def test_a_modules_host_a_spot_request_and_the_options_that_stop_a_host(terraform, network, served, relay):
    fleet = terraform(HERE / "shapes")
    fleet.apply(**network)
    served(3)
    for change, message in [
        ({"instance_type": "t3.small"}, 'instance "host" in place'),
        ({"threads": 1}, 'instance "tuned" in place'),
        ({"reservation": "none"}, 'instance "tuned" in place'),
        ({"waits": False}, "wait_for_fulfillment = true"),
    ]:
        with pytest.raises(RuntimeError) as error:
            fleet.plan(**change)
        assert message in " ".join(str(error.value).split())
    fleet.apply(spots=0)
    assert len(drained(relay)) == 1

    next_apply = fleet.roll(threads=1)["next_apply"]
    fleet.run(*shlex.split(next_apply)[1:], "-auto-approve")
    fleet.apply(ami=NEXT_IMAGE, threads=2)
