"""`roll` as a process: its command, its signals and its plan."""

import json
import os
import signal
import subprocess

import pytest

from harness.balancer import Balancer


@pytest.fixture
def balancer(relay):
    return Balancer(relay, warm_up=0, delay=0)


@pytest.fixture
def fleet(account, balancer):
    account.group("web")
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
    done = account.run("roll", *fleet[:2], "--", "echo", "id={}", "$HOME;")
    assert done.returncode == 0 and done.stdout.startswith(f"id={fleet[0]} $HOME;\nid={fleet[1]} $HOME;\n")
    assert done.stdout.endswith("2 done.\n") and "batch 2 of 2" in done.stderr
    done = account.run("roll", fleet[0], "--json", "--", "echo", "noise")
    assert outcomes(done.stdout) == ["done"] and "\nnoise\n" in done.stderr


def test_after_a_failure_a_second_roll_begins_with_the_instance_that_is_out(account, fleet, balancer):
    done = account.run("roll", "--group", "web", "--json", "--", "test", "{}", "!=", fleet[1])
    report = json.loads(done.stdout)
    assert (done.returncode, report["error"]["code"]) == (1, "CommandFailed")
    assert outcomes(done.stdout) == ["done", "failed", "untouched"] and report["instances"][1]["drained_until"]
    again = json.loads(account.say("roll", "--group", "web", "--json", "--", "true"))
    assert again["instances"][0]["instance"] == fleet[1] and balancer.fewest_healthy == 2


def test_a_command_that_does_not_exist_leaves_the_fleet_serving(account, fleet, balancer):
    done = account.run("roll", "--group", "web", "--", "./no-such-script")
    assert done.returncode == 1 and "no-such-script" in done.stderr and done.stdout.endswith("3 untouched.\n")
    assert len(balancer.healthy()) == 3


@pytest.mark.parametrize(
    ("send", "number", "outcome", "serving"),
    [(os.killpg, signal.SIGINT, "failed", 2), (os.kill, signal.SIGTERM, "unconfirmed", 3)],
    ids=["Ctrl-C, which reaches the command", "a signal to the roll alone"],
)
def test_an_interrupt_stops_it_and_it_says_where_it_stands(account, fleet, balancer, send, number, outcome, serving):
    command = [account.binary, "roll", *fleet, "--json", "--", "sh", "-c", "echo begun; read -r line"]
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


def test_a_plans_batch_gets_one_command_and_the_providers_other_ignored_tags(account, fleet, tmp_path):
    other = {"address": "aws_s3_bucket.logs", "type": "aws_s3_bucket", "change": {"actions": ["create"]}}
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet[:2], other)))
    show = ["sh", "-c", 'printf "%s|" "$TF_AWS_IGNORE_TAGS_KEYS" "$@"', "-"]
    printed = account.say("roll", "--plan", plan, "--batch", "2", "--", *show, TF_AWS_IGNORE_TAGS_KEYS="Owner")
    targets = '-target=aws_instance.web["0 é"]|-target=aws_instance.web["1 é"]|'
    assert printed.startswith(f"Owner,targetsync:drain|{targets}")
    assert printed.endswith("1 change left for a plain apply:\n  aws_s3_bucket.logs\n")


@pytest.mark.parametrize(("encoding", "megabytes"), [("utf-8-sig", 0), ("utf-16", 0), ("utf-8", 100)])
def test_a_plan_reads_however_it_was_saved_and_however_large(account, fleet, tmp_path, encoding, megabytes):
    record = {"before": {"value": "x" * 450}, "after": {"value": "y" * 450}, "actions": ["no-op"]}
    padding = [{"address": "aws_ssm_parameter.p", "type": "aws_ssm_parameter", "change": record}] * (1000 * megabytes)
    text = json.dumps(resize(fleet, *padding), ensure_ascii=False)
    (plan := tmp_path / "plan.json").write_text(text + "\n", encoding=encoding, newline="\r\n")
    assert plan.stat().st_size > megabytes * 1e6
    rolled = json.loads(account.say("roll", "--plan", plan, "--dry-run", "--json", "--", "terraform", "apply"))
    assert [each["instance"] for each in rolled["instances"]] == fleet and rolled["changes_left"] == []
    assert rolled["instances"][0]["address"] == 'aws_instance.web["0 é"]'


def test_a_plan_for_another_region_is_refused(account, fleet, tmp_path):
    (plan := tmp_path / "plan.json").write_text(json.dumps(resize(fleet)))
    done = account.run("roll", "--plan", plan, "--region", "eu-west-1", "--", "true")
    assert done.returncode == 1 and "--region" in done.stderr
