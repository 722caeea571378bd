"""Proves an install of targetsync with real traffic, in a small service that it builds and destroys."""

import argparse
import secrets
import signal
import sys
import time
from pathlib import Path
from types import FrameType

from botocore.exceptions import BotoCoreError, ClientError

from prove.account import TYPES, Account, Stack
from prove.basics import PREFIX, ProofError, say
from prove.clean import clean_up, expect_rights_to_list, kinds_of
from prove.probes import Probes
from prove.report import report
from prove.steps import FIRST_SERVERS, Proof
from prove.workspace import Workspace

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
HOSTS_LIVE, SLOW_SECONDS = 2 * 60 * 60, 10

OFFER = """\
In account {account.id} and region {account.region}, this makes:

  - a VPC with no way to the internet, and an internal {kind} Load Balancer in it
  - three to six small servers and a client, which end themselves within two hours
  - {stack}

It takes about 40 minutes and costs about 10 US cents. Then it destroys them all.
Its state is in {folder}. If it is killed, run `make prove-clean`."""


def deaf() -> None:
    for each in SIGNALS:
        signal.signal(each, signal.SIG_IGN)


def interrupt(_signal: int, _frame: FrameType | None) -> None:
    """Only the first signal counts, so that no second one cuts the clean-up short."""
    deaf()
    say("Interrupted. The clean-up begins once the running program has ended.")
    raise KeyboardInterrupt


def types_yes() -> bool:
    if not sys.stdin.isatty():
        return False
    say("Type yes to go on:")
    return sys.stdin.readline().strip().lower() == "yes"


def agree(args: argparse.Namespace, account: Account, stack: Stack | None) -> None:
    if not stack and (groups := account.opted_in_groups()):
        raise ProofError(
            f"the region has no stack, and the proof's own would also manage {', '.join(groups)}: "
            "deploy yours first, or use another region"
        )
    uses = (
        f"nothing else: it uses your stack {stack.name}" if stack else "a targetsync stack, since the region has none"
    )
    say(OFFER.format(account=account, kind="Network" if args.nlb else "Application", stack=uses, folder=args.folder))
    if not args.yes and not types_yes():
        raise ProofError("nothing was made; to go on without the question, set YES=1")


def prove(args: argparse.Namespace, workspace: Workspace) -> bool:
    if workspace.settings.exists():
        raise ProofError("an earlier proof has not been cleaned up: run `make prove-clean` first")
    account, name = Account(), PREFIX + secrets.token_hex(4)
    stack, zones, image = account.stack(), account.two_zones(), account.image()
    expect_rights_to_list(kinds_of(account, name, has_own_stack=not stack))
    agree(args, account, stack)
    workspace.unpack(args.dist)
    used = stack or Stack(name, "targetsync:groups")
    proof, probes = Proof(account, workspace, args.pace), Probes(account)
    for each in SIGNALS:
        signal.signal(each, interrupt)
    try:
        workspace.set(
            name=name,
            account=account.id,
            region=account.region,
            zones=zones,
            ami=image,
            is_nlb=args.nlb,
            has_own_stack=not stack,
            stack=used.name,
            tag_key=used.tag_key,
            servers=FIRST_SERVERS,
            server_type=TYPES[0],
            has_gates=False,
            slow_seconds=SLOW_SECONDS * args.pace,
            ends_at=time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(account.now() + HOSTS_LIVE)),
        )
        proof.run(once_built=lambda: probes.begin_the_long_wait(used.name, args.pace))
        if proof.results[-1].count:
            probes.ask(proof.made)
    finally:
        deaf()
        text = report(proof.results, probes.answers, args.nlb)
        say(f"\n{text}")
        try:
            (args.folder / "report.txt").write_text(text)
        finally:
            clean_up(workspace, args.pace)
    return all(result.verdict == "passed" for result in proof.results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make prove", description=__doc__)
    parser.add_argument(
        "--folder", type=lambda text: Path(text).resolve(), required=True, help="for its state, log and report"
    )
    parser.add_argument("--dist", type=Path, default=Path("dist"), help="what `make dist` has written")
    parser.add_argument("--nlb", action="store_true", help="use a Network Load Balancer")
    parser.add_argument("--yes", action="store_true", help="do not ask")
    parser.add_argument("--clean", action="store_true", help="only destroy what a killed proof has left")
    parser.add_argument("--pace", type=float, default=1, help="multiplies the waits, for an emulator")
    args = parser.parse_args()
    try:
        workspace = Workspace(args.folder)
        if args.clean and workspace.settings.exists():
            clean_up(workspace, args.pace)
        elif args.clean:
            say(f"{args.folder} holds no proof that is still to be cleaned up.")
        elif prove(args, workspace):
            say(f"The install is proved. The report is in {args.folder / 'report.txt'}.")
            say("No step has tried a sweep, Spot or Auto Scaling. `targetsync check` asks about those.")
        else:
            raise ProofError(f"the install is not proved; the report and the programs' log are in {args.folder}")
    except (ProofError, BotoCoreError, ClientError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")


main()
