"""`roll` as a process: its command, its signals and its plan."""

import json
import os
import shlex
import signal
import subprocess
import time

import pytest

from harness.balancer import Balancer

ROLL = ["roll", "--bake", "0s"]


@pytest.fixture
def balancer(relay):
    return Balancer(relay, warm_up=0, delay=0)


@pytest.fixture
def fleet(account, balancer):
    delay = [{"Key": "deregistration_delay.timeout_seconds", "Value": "0"}]
    account.elbv2.modify_target_group_attributes(TargetGroupArn=account.group("web"), Attributes=delay)
    fleet = sorted(account.instance("web") for _ in range(3))
    account.say("sync")
    return fleet


def outcomes(printed):
    return [each["outcome"] for each in json.loads(printed)["instances"]]


def resize(fleet, *others):
    def change(number, instance):
        before = {"id": instance, "instance_type": "t3.micro"}
        edit = {"actions": ["update"], "before": before, "after": before | {"instance_type": "t3.small"}}
        return {"address": f'aws_instance.web["{number} é"]', "type": "aws_instance", "change": edit}

    return {"format_version": "1.2", "resource_changes": [*(change(*each) for each in enumerate(fleet)), *others]}


def test_the_commands_output_passes_through_and_stays_out_of_the_json(account, fleet):
    done = account.run(*ROLL, *fleet[:2], "--", "echo", "id={}", "$HOME;")
    assert done.returncode == 0 and done.stdout.startswith(f"id={fleet[0]} $HOME;\nid={fleet[1]} $HOME;\n")
    assert done.stdout.endswith("2 done.\n") and "batch 2 of 2" in done.stderr
    done = account.run(*ROLL, fleet[0], "--json", "--", "echo", "noise")
    assert outcomes(done.stdout) == ["done"] and "\nnoise\n" in done.stderr


def test_each_line_of_a_batchs_output_begins_with_its_instances_name(account, fleet):
    account.ec2.create_tags(Resources=fleet[:1], Tags=[{"Key": "Name", "Value": "web\tone"}])
    script = 'printf a; sleep 0.2; printf "%s\\nlast" {ip}; echo oops >&2; cat'
    done = account.run(*ROLL, *fleet[:2], "--batch", "2", "--", "sh", "-c", script, stdin="not for them")
    for label, instance in zip(("web\\tone", f"host ({fleet[1]})"), fleet[:2], strict=True):
        lines = [line for line in done.stdout.splitlines() if line.startswith(label)]
        assert lines == [f"{label}: a{account.address(instance)}", f"{label}: last"]
        assert f"{label}: oops\n" in done.stderr


def test_a_check_that_fails_or_hangs_after_the_canary_takes_it_out(account, fleet, balancer, tmp_path):
    for instance, verdict in zip(fleet, ("exit 1", "exec sleep 600"), strict=False):
        changed = tmp_path / instance
        check = f"sh -c 'if test -e {changed}; then {verdict}; fi'"
        words = ["--bake", "1s", "--timeout", "10s", "--check", check, "--json", "--", "touch", tmp_path / "{}"]
        done = account.run("roll", instance, fleet[2], *words)
        report = json.loads(done.stdout)
        assert (outcomes(done.stdout), report["error"]["code"]) == (["failed", "untouched"], "CheckFailed")
        assert "bakes for another 1s" in done.stderr and (instance, 80) not in balancer.healthy()
        assert shlex.split(shlex.split(report["resume"])[-4]) == shlex.split(check)


def test_by_default_a_batch_bakes_for_as_long_as_a_health_check_or_an_alarm_needs(account, fleet):
    account.alarm("web-5xx", "OK")
    for options, seconds in (([], 5 * 2), (["--alarm", "web-5xx"], 60 + 60)):
        shown = json.loads(account.say("roll", fleet[0], *options, "--dry-run", "--json", "--", "true"))
        assert shown["brakes"]["bake_seconds"] == seconds


def test_after_a_failure_a_second_roll_begins_with_the_instance_that_is_out(account, fleet, balancer):
    done = account.run(*ROLL, "--group", "web", "--json", "--", "test", "{}", "!=", fleet[1])
    report = json.loads(done.stdout)
    assert (done.returncode, report["error"]["code"]) == (1, "CommandFailed")
    assert outcomes(done.stdout) == ["done", "failed", "untouched"] and report["instances"][1]["drained_until"]
    assert report["resume"].startswith(f"targetsync roll {fleet[1]} {fleet[2]} --region us-east-1 --batch 1")
    again = json.loads(account.say(*ROLL, "--group", "web", "--json", "--", "true", "{}"))
    assert again["instances"][0]["instance"] == fleet[1] and balancer.fewest_healthy == 2


def test_a_command_that_does_not_exist_is_refused_before_any_drain(account, fleet, relay):
    done = account.run(*ROLL, "--group", "web", "--", "./no-such-script", "{}")
    assert done.returncode == 1 and "no-such-script" in done.stderr and relay.made("CreateTags") == []


def test_closed_output_streams_stop_neither_the_roll_nor_its_command(account, fleet, balancer):
    command = [account.binary, *ROLL, fleet[0], "--", "sh", "-c", "echo out && echo error >&2"]
    with subprocess.Popen(command, env=account.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as roll:
        roll.stdout.close()
        roll.stderr.close()
    assert (roll.returncode, len(balancer.healthy())) == (0, 3)


def test_a_stalled_reader_of_its_output_freezes_nothing(account, fleet, balancer, tmp_path):
    noisy = f"yes | head -c 1000000 >&2; touch {tmp_path}/{{}}"
    command = [account.binary, *ROLL, *fleet[:2], "--", "sh", "-c", noisy]
    with subprocess.Popen(command, env=account.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as roll:
        assert roll.wait(120) == 0 and roll.stdout.read().endswith("2 done.\n")
    assert sorted(each.name for each in tmp_path.glob("i-*")) == fleet[:2] and len(balancer.healthy()) == 3


@pytest.mark.parametrize("end", ["true", "wait"], ids=["it passes", "it runs out of time"])
def test_what_a_check_has_started_ends_with_it(account, fleet, tmp_path, end):
    os.mkfifo(pipe := tmp_path / "held by its child")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check = shlex.join(["sh", "-c", f'exec 3>"$0"; echo open >&3; sleep 600 & {end}', str(pipe)])
    done = account.run(*ROLL, fleet[0], "--timeout", "10s", "--check", check, "--", "true")
    assert (done.returncode == 0) == (end == "true"), done.stderr
    # The second read would raise if any process still held the pipe.
    assert os.read(reader, 100).startswith(b"open") and os.read(reader, 100) == b""
    os.close(reader)


def test_a_batch_may_be_larger_than_the_limit_on_open_files_allows_at_once(account, balancer):
    account.group("web")
    fleet = [account.instance("web") for _ in range(41)]
    account.say("sync")
    roll = [account.binary, *ROLL, *fleet[:40], "--batch", "40", "--json", "--", "sh", "-c", "sleep 0.5", "{}"]
    limited = ["sh", "-c", 'ulimit -n 100 && exec "$@"', "-", *roll]
    done = subprocess.run(limited, env=account.env, capture_output=True, text=True)
    assert (done.returncode, outcomes(done.stdout)) == (0, ["done"] * 40), done.stderr


@pytest.mark.parametrize(
    ("send", "number", "outcome", "serving"),
    [(os.killpg, signal.SIGINT, "failed", 2), (os.kill, signal.SIGTERM, "unconfirmed", 3)],
    ids=["Ctrl-C, which reaches the command", "a signal to the roll alone"],
)
def test_an_interrupt_stops_it_and_it_says_where_it_stands(account, fleet, balancer, send, number, outcome, serving):
    command = [account.binary, *ROLL, *fleet, "--json", "--", "sh", "-c", "echo begun; read -r line", "{}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, env=account.env, text=True, start_new_session=True, preexec_fn=default_interrupt, **pipes
    ) as roll:
        assert "begun\n" in roll.stderr
        send(roll.pid, number)
        assert any(line.startswith("stopping") for line in roll.stderr)
        printed, _ = roll.communicate("go on\n", timeout=60)
    assert (roll.returncode, json.loads(printed)["error"]["code"]) == (1, "Interrupted")
    assert (outcomes(printed), len(balancer.healthy())) == ([outcome, "untouched", "untouched"], serving)


def terraform(plan, apply="true"):
    """A command that shows this plan for each batch."""
    return ["sh", "-c", f'case "$1" in show) cat "$0";; apply) {apply};; esac', plan, "apply"]


def test_a_plans_batch_gets_one_apply_and_the_providers_other_ignored_tags(account, fleet, tmp_path):
    other = {"address": "aws_s3_bucket.logs", "type": "aws_s3_bucket", "change": {"actions": ["create"]}}
    (approved := tmp_path / "approved.json").write_text(json.dumps(resize(fleet[:2], other)))
    (planned := tmp_path / "planned.json").write_text(json.dumps(resize(fleet[:2])))
    command = terraform(planned, 'echo "$TF_AWS_IGNORE_TAGS_KEYS"')
    done = account.run(*ROLL, "--plan", approved, "--batch", "2", "--", *command, TF_AWS_IGNORE_TAGS_KEYS="Owner")
    assert done.returncode == 0 and "'-target=aws_instance.web[\"1 é\"]'" in done.stderr
    assert done.stdout.startswith("Owner,targetsync:drain,targetsync:change\n  INSTANCE")
    assert done.stdout.endswith("1 change left for a plain apply:\n  aws_s3_bucket.logs\n")


def test_the_value_of_a_sensitive_variable_is_in_no_command_that_is_printed(account, fleet, tmp_path):
    declared = {"configuration": {"root_module": {"variables": {"key": {"sensitive": True}, "size": {}}}}}
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet[:1]) | declared))
    variables = ["-var=key=s3cret", "-var", "key=s3cret", "-var=size=large"]
    done = account.run(*ROLL, "--plan", plan, "--json", "--", *terraform(plan, "false"), *variables)
    assert "s3cret" not in done.stdout + done.stderr and "size=large" in json.loads(done.stdout)["resume"]


def test_a_plan_that_would_interrupt_another_member_is_not_applied(account, fleet, tmp_path, relay):
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet[:2])))
    done = account.run(*ROLL, "--plan", plan, "--", *terraform(plan))
    assert done.returncode == 1 and "would also update" in done.stderr and relay.made("CreateTags") == []


@pytest.mark.parametrize("signals", [[], [signal.SIGHUP], [signal.SIGTERM] * 2], ids=["none", "a hang-up", "two"])
def test_plan_files_are_private_and_go_however_the_roll_ends(account, fleet, tmp_path, signals):
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet[:1])))
    (temporary := tmp_path / "temporary").mkdir()
    command = [account.binary, *ROLL, "--plan", plan, "--", *terraform(plan, "echo begun >&2; read -r line")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    default_hangup = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    env = account.env | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=env, text=True, preexec_fn=default_hangup, **pipes) as roll:
        assert "begun\n" in roll.stderr
        assert [folder.stat().st_mode & 0o777 for folder in temporary.iterdir()] == [0o700]
        for number in signals:
            roll.send_signal(number)
            time.sleep(0.5)
        roll.communicate("go on\n", timeout=60)
    assert (roll.returncode, list(temporary.iterdir())) == (1 if signals else 0, [])


@pytest.mark.parametrize(("encoding", "megabytes"), [("utf-8-sig", 0), ("utf-16", 0), ("utf-8", 100)])
def test_a_plan_reads_however_it_was_saved_and_however_large(account, fleet, tmp_path, encoding, megabytes):
    record = {"before": {"value": "x" * 450}, "after": {"value": "y" * 450}, "actions": ["no-op"]}
    padding = [{"address": "aws_ssm_parameter.p", "type": "aws_ssm_parameter", "change": record}] * (1000 * megabytes)
    text = json.dumps(resize(fleet, *padding), ensure_ascii=False)
    (plan := tmp_path / "plan.json").write_text(text + "\n", encoding=encoding, newline="\r\n")
    assert plan.stat().st_size > megabytes * 1e6
    (first := tmp_path / "first.json").write_text(json.dumps(resize(fleet[:1])))
    rolled = json.loads(account.say(*ROLL, "--plan", plan, "--dry-run", "--json", "--", *terraform(first)))
    assert [each["instance"] for each in rolled["instances"]] == fleet and rolled["changes_left"] == []
    assert rolled["instances"][0]["address"] == 'aws_instance.web["0 é"]'


def test_a_plan_for_another_region_is_refused(account, fleet, tmp_path):
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet)))
    done = account.run(*ROLL, "--plan", plan, "--region", "eu-west-1", "--", *terraform(plan))
    assert done.returncode == 1 and "--region" in done.stderr


def test_a_failed_host_that_the_floor_keeps_is_not_said_to_be_drained(account, fleet, balancer, tmp_path):
    changed, ends = tmp_path / "changed", tmp_path / "ends"
    check = f"sh -c 'if test -e {changed}; then echo checking >&2; read -r line <{ends}; exit 1; fi'"
    os.mkfifo(ends)
    command = [account.binary, *ROLL, fleet[0], "--check", check, "--", "touch", changed]
    with subprocess.Popen(command, env=account.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as roll:
        assert "checking\n" in roll.stderr
        balancer.broken |= set(fleet[1:])
        ends.write_text("now\n")
        printed, _ = roll.communicate(timeout=60)
    assert "it still serves, since a floor holds" in printed and balancer.healthy() == [(fleet[0], 80)]


def test_a_namesake_that_joins_before_a_hosts_turn_stops_the_roll(account, fleet):
    for number, instance in enumerate(fleet):
        account.ec2.create_tags(Resources=[instance], Tags=[{"Key": "Name", "Value": f"web-{number}"}])
    command = [account.binary, *ROLL, *fleet[:2], "--json", "--", "sh", "-c", "echo begun; read -r line", "{name}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=account.env, text=True, **pipes) as roll:
        assert "begun\n" in roll.stderr
        account.instance("web", name="web-1")
        printed, said = roll.communicate("go on\n", timeout=60)
    assert outcomes(printed) == ["done", "untouched"] and "have the same Name tag" in said
