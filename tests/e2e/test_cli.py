"""The command line as a process. Its wording is tested against tests/golden."""

import json
import os
import pty
import shlex
import subprocess

import pytest

import demo
from dist import VERSION
from harness.account import GROUPS, sample
from harness.local import ROOT, free_port


def test_the_demo_tells_its_story(account, capsys):
    demo.tell(account)
    told = capsys.readouterr().out
    assert "did you mean web?" in told and "2 done." in told


def test_plan_has_terraforms_exit_codes(account):
    account.group("web")
    account.instance("web")
    assert [account.run("plan", *flags).returncode for flags in ([], ["--detailed-exitcode"], ["--nope"])] == [0, 2, 1]
    assert len(json.loads(account.say("sync", "--json"))["changes"]) == 1
    assert account.run("plan", "--detailed-exitcode").returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_event_file_reads_however_it_was_saved(account, tmp_path, encoding):
    account.group("web")
    instance, file = account.instance("web"), tmp_path / "event.json"
    file.write_text((ROOT / "events/running.json").read_text(), encoding=encoding, newline="\r\n")
    reply = json.loads(account.say("invoke", file, "--instance", instance, "--dry-run"))
    assert ([change["instance"] for change in reply["changes"]], account.targets("web")) == ([instance], set())


def test_invoke_reads_standard_input_up_to_lambdas_limit(account):
    assert json.loads(account.run("invoke", "-", stdin=json.dumps(sample("plan"))).stdout)["dry_run"]
    assert "6 MB" in account.run("invoke", "-", stdin=" " * 7_000_000).stderr


def test_drain_and_undrain_keep_the_other_tags(account):
    account.group("web")
    instance = account.instance("web")
    account.say("sync")
    assert "--force" in account.run("drain", instance, "--wait").stderr and len(account.targets("web")) == 1
    account.say("drain", instance, "--wait", "--force")
    account.say("sync")
    assert account.targets("web") == set()
    account.say("undrain", instance, "--wait")
    assert account.say("wait", "web", "--healthy", "1") == "web has 1 healthy.\n"
    tags = account.ec2.describe_tags(Filters=[{"Name": "resource-id", "Values": [instance]}])["Tags"]
    assert {tag["Key"] for tag in tags} == {"Name", "targetsync:groups"}


def test_status_reads_the_deregistration_delay(account):
    account.group("web")
    account.spot("web")
    account.say("sync")
    notes = json.loads(account.say("status", "--json"))["groups"][0]["notes"]
    assert [note["code"] for note in notes] == ["no_load_balancer", "delay_outlasts_spot_warning"]


def test_adopted_commands_reproduce_the_registrations(account):
    arn, instance = account.group("web", mode=""), account.instance("it's$(odd)ly", name="a\nb", key=f"{GROUPS}:web")
    account.elbv2.register_targets(TargetGroupArn=arn, Targets=[{"Id": instance, "Port": 81}])
    words = shlex.split(account.say("adopt", "web", "--format", "aws"), comments=True)
    assert words[:-1] == ["aws", "ec2", "create-tags", "--region", "us-east-1", "--resources", instance, "--tags"]
    assert json.loads(words[-1]) == [{"Key": "targetsync:groups:web", "Value": "it's$(odd)ly, web:81"}]


def test_no_output_passes_a_control_character_on(account):
    hostile = "a\x7f\x9b\u202eb"
    arn, instance = account.group("web", mode=""), account.instance(hostile, name=hostile)
    account.elbv2.register_targets(TargetGroupArn=arn, Targets=[{"Id": instance}])
    for words in (["adopt", "web"], ["adopt", "web", "--format", "aws"], ["explain", instance], ["status", "web"]):
        assert account.say(*words).replace("\n", "").isprintable(), words
        assert account.say(*words, "--json").replace("\n", "").isprintable(), words
    assert json.loads(account.say("explain", instance, "--json"))["name"] == hostile
    log = account.run("invoke", "-", stdin=json.dumps({"action": hostile})).stderr
    assert log.replace("\n", "").isprintable() and hostile in json.loads(log.splitlines()[-2])["reason"]


@pytest.mark.parametrize(
    ("env", "fix"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "--profile"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_PROFILE": "nobody"}, "profile"),
        ({"AWS_REGION": "", "AWS_DEFAULT_REGION": ""}, "--region"),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "AWS_ENDPOINT_URL"),
        ({"TARGETSYNC_DRY_RUN": "1"}, "TARGETSYNC_DRY_RUN"),
    ],
)
@pytest.mark.parametrize("command", ["plan", "status"])
def test_a_broken_setup_is_one_line_with_the_fix(account, command, env, fix):
    done = account.run(command, **env)
    lines = [line for line in done.stderr.splitlines() if not line.startswith("note: cannot read the function")]
    assert (done.returncode, done.stdout, len(lines)) == (1, "", 1) and fix in lines[0], done.stderr


def test_a_profile_gives_the_region_and_is_asked_for_credentials_once(account, tmp_path):
    script, config = tmp_path / "keys.sh", tmp_path / "config"
    keys = json.dumps({"Version": 1, "AccessKeyId": "testing", "SecretAccessKey": "testing"})
    script.write_text(f"echo asked >> {shlex.quote(str(tmp_path))}/asked\necho '{keys}'\n")
    config.write_text(f"[profile work]\nregion = eu-west-1\ncredential_process = sh {shlex.quote(str(script))}\n")
    printed = account.say(
        "status", "--profile", "work", AWS_CONFIG_FILE=str(config), AWS_REGION="", AWS_DEFAULT_REGION=""
    )
    assert "eu-west-1" in printed and (tmp_path / "asked").read_text() == "asked\n"


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_needs_a_terminal_that_wants_it(account, env, coloured):
    account.group("web")
    assert "\x1b" not in account.say("status")
    ours, theirs = pty.openpty()
    subprocess.run([account.binary, "status"], env=account.env | {"TERM": "xterm"} | env, stdout=theirs, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured


@pytest.mark.parametrize("words", [["--nope"], ["--stack", "nowhere"]])
def test_with_json_an_error_is_json_too(account, words):
    done = account.run("plan", "--json", *words)
    assert done.returncode == 1 and words[-1] in json.loads(done.stdout)["error"]["message"]


def test_the_version_names_the_command_and_its_release(account):
    assert account.say("--version") == f"targetsync {VERSION}\n"


def test_completions_need_no_aws(account):
    assert "undrain" in account.say("completions", "bash", AWS_REGION="", AWS_DEFAULT_REGION="")


def test_status_finds_the_empty_zone_of_a_network_load_balancer(account):
    group = account.group("web")
    balancer = account.elbv2.create_load_balancer(Name="edge", Type="network", Subnets=account.subnets)
    arn = balancer["LoadBalancers"][0]["LoadBalancerArn"]
    forward = [{"Type": "forward", "TargetGroupArn": group}]
    account.elbv2.create_listener(LoadBalancerArn=arn, Protocol="TCP", Port=80, DefaultActions=forward)
    account.instance("web")
    account.say("sync")
    for crosses, notes in (("false", ["connections_stay_open", "empty_zone"]), ("true", ["connections_stay_open"])):
        setting = [{"Key": "load_balancing.cross_zone.enabled", "Value": crosses}]
        account.elbv2.modify_load_balancer_attributes(LoadBalancerArn=arn, Attributes=setting)
        (status,) = json.loads(account.say("status", "--json"))["groups"]
        assert [note["code"] for note in status["notes"]] == notes
        assert [zone["serving"] for zone in status["zones"]] == ([1, 0] if "empty_zone" in notes else [1])
