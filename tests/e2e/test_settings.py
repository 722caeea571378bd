"""The command line judges by the settings of the deployed stack."""

import json

import pytest

from harness.local import ROOT


@pytest.fixture
def deploy(account):
    """Stands in for a stack's gate, which is all that the command line reads of it."""

    def deploy(stack, **settings):
        role = account.client("iam").create_role(RoleName=stack, AssumeRolePolicyDocument="{}")["Role"]["Arn"]
        account.client("lambda").create_function(
            FunctionName=f"{stack}-gate",
            Role=role,
            Runtime="provided.al2023",
            Handler="bootstrap",
            Code={"ZipFile": b"unused"},
            Environment={"Variables": settings},
        )

    account.group("web")
    account.instance("web", key="pool")
    return deploy


def changes(account, *words, **env):
    return len(json.loads(account.say("plan", "--json", *words, **env))["changes"])


def test_without_a_stack_it_says_so_and_uses_local_settings(account, deploy):
    assert "cannot read the function targetsync-gate" in account.run("plan").stderr
    assert (changes(account), changes(account, TARGETSYNC_TAG_KEY="pool")) == (0, 1)


def test_the_default_stack_gives_the_tag_key_and_the_environment_wins(account, deploy):
    deploy("targetsync", TARGETSYNC_TAG_KEY="pool")
    assert account.run("plan").stderr == ""
    assert (changes(account), changes(account, TARGETSYNC_TAG_KEY="other")) == (1, 0)


def test_another_stack_is_named_by_a_flag_or_a_variable(account, deploy):
    deploy("edge", TARGETSYNC_TAG_KEY="pool")
    assert (changes(account, "--stack", "edge"), changes(account, TARGETSYNC_STACK="edge")) == (1, 1)


def test_a_named_stack_that_is_not_there_changes_nothing(account, deploy):
    done = account.run("sync", "--stack", "egde", TARGETSYNC_TAG_KEY="pool")
    assert (done.returncode, account.targets("web")) == (1, set()) and "egde-gate" in done.stderr


def test_a_stacks_dry_run_is_pointed_out_and_not_inherited(account, deploy):
    deploy("targetsync", TARGETSYNC_TAG_KEY="pool", TARGETSYNC_DRY_RUN="true")
    assert "is in a dry run" in account.say("status")
    account.say("sync")
    assert len(account.targets("web")) == 1


def test_invoke_takes_events_though_the_stacks_gate_does_not(account, deploy):
    deploy("targetsync", TARGETSYNC_TAG_KEY="pool", TARGETSYNC_EVENTS="false")
    account.say("invoke", str(ROOT / "events/schedule.json"))
    assert len(account.targets("web")) == 1


def test_a_roll_refuses_a_stack_that_cannot_read_its_drain(account, deploy):
    deploy("targetsync", TARGETSYNC_TAG_KEY="pool")
    done = account.run("roll", "--group", "web", "--", "true", "{}")
    assert done.returncode == 1 and "upgrade" in done.stderr


def test_only_a_command_that_reads_goes_on_without_the_stacks_settings(account, deploy, relay):
    relay.denies_settings, instance = True, account.instance("web")
    for words in (["sync"], ["drain", instance], ["undrain", instance], ["roll", instance, "--", "true"]):
        done = account.run(*words)
        assert done.returncode == 1 and "lambda:GetFunctionConfiguration" in done.stderr, words
    assert (changes(account), account.targets("web"), relay.made("CreateTags")) == (1, set(), [])
