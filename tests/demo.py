"""Tells targetsync's story with the real binary, against moto on loopback."""

import json
import shlex
import sys
import threading
import time
from pathlib import Path

from harness.account import Account, moto


class Stage:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.groups: dict[str, str] = {}
        self.names: dict[str, str] = {}

    def launch(self, name: str, groups: str) -> str:
        instance = self.account.instance(groups, name)
        self.names[instance] = name
        return instance

    def event(self, sample: str, instance: str | None = None) -> None:
        """Does the part of EventBridge or Terraform, and shows the function's answer."""
        words = ["invoke", f"events/{sample}.json", *(["--instance", instance] if instance else [])]
        print("   $ targetsync", *words)
        for change in json.loads(self.account.say(*words))["changes"]:
            sign = "+" if change["action"] == "register" else "-"
            print(
                f"     {sign} {change['group']} {self.names[change['instance']]}:{change['port']}: {change['reason']}"
            )

    def command(self, *words: str, status: int = 0) -> None:
        print("   $ targetsync", shlex.join(words))
        done = self.account.run(*words)
        if done.returncode != status:
            sys.exit(f"it exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
        print(*(f"   {line}".rstrip() for line in done.stdout.splitlines() + errors), sep="\n")

    def show(self, **expected: str) -> None:
        """Reads the groups back from moto, and stops if they are not as the story says."""
        for group in self.groups:
            found = " ".join(sorted(f"{self.names[host]}:{port}" for host, port in self.account.targets(group)))
            print(f"   {group:<6} [ {found} ]")
            if found != expected[group]:
                sys.exit(f"expected [ {expected[group]} ]")


def ring_once_it_is_back(account: Account, alarm: str, instance: str) -> None:
    """Does the part of CloudWatch, for an instance that a roll takes out and puts back with a faulty release."""
    for is_listed in (False, True):
        while ((instance, 80) in account.targets("web")) != is_listed:
            time.sleep(0.1)
    account.alarm(alarm, "ALARM")


def tell(account: Account) -> None:
    stage = Stage(account)
    print("Two target groups opt in with the tag targetsync:mode.")
    stage.groups = {"web": account.group("web", "exclusive"), "admin": account.group("admin", port=443)}
    stage.show(web="", admin="")

    print('\n1. Two instances launch, tagged targetsync:groups = "web, admin:8443" and "web:8080, admin".')
    first, second = stage.launch("app-1", "web, admin:8443"), stage.launch("app-2", "web:8080, admin")
    stage.event("running", first)
    stage.event("running", second)
    admin = "app-1:8443 app-2:443"
    stage.show(web="app-1:80 app-2:8080", admin=admin)

    print('\n2. A Spot request tagged "web" is fulfilled. Its instance has no tags of its own.')
    spot = account.spot("web")
    stage.names[spot] = "spot-1"
    stage.event("spot-fulfilled", spot)
    stage.show(web="app-1:80 app-2:8080 spot-1:80", admin=admin)

    print("\n3. EC2 warns that it will reclaim the Spot instance in two minutes.")
    stage.event("spot-warning", spot)
    stage.show(web="app-1:80 app-2:8080", admin=admin)
    account.ec2.terminate_instances(InstanceIds=[spot])

    print("\n4. Someone deregisters app-1 by hand.")
    account.elbv2.deregister_targets(TargetGroupArn=stage.groups["web"], Targets=[{"Id": first, "Port": 80}])
    stage.show(web="app-2:8080", admin=admin)
    print("   Within a minute, the sweep puts it back.")
    stage.event("schedule")
    stage.show(web="app-1:80 app-2:8080", admin=admin)

    print("\n5. app-2 stops.")
    account.ec2.stop_instances(InstanceIds=[second])
    stage.event("stopped", second)
    stage.show(web="app-1:80", admin="app-1:8443")

    print("\n6. Terraform replaces app-1. Its gate waits until the new instance serves, then drains the old.")
    replacement = stage.launch("app-3", "web, admin:8443")
    stage.event("ready", replacement)
    stage.show(web="app-1:80 app-3:80", admin="app-1:8443 app-3:8443")
    stage.event("drain", first)
    stage.show(web="app-3:80", admin="app-3:8443")
    account.ec2.terminate_instances(InstanceIds=[first])

    print("\n7. A roll patches the fleet, one instance at a time. Each is out of its groups while its command runs.")
    fourth = stage.launch("app-4", "web, admin:8443")
    stage.event("running", fourth)
    stage.command("roll", "app-3", "app-4", "--bake", "2s", "--", "echo", "patching", "{name}")
    stage.show(web="app-3:80 app-4:80", admin="app-3:8443 app-4:8443")

    print("\n8. The next release passes its health check, and answers with errors. An alarm stops it at the canary.")
    account.alarm("web-5xx", "OK")
    threading.Thread(target=ring_once_it_is_back, args=(account, "web-5xx", replacement), daemon=True).start()
    brakes = ["--batch", "1,50%", "--bake", "1m", "--alarm", "web-5xx"]
    stage.command(
        "roll", "app-3", "app-4", *brakes, "--", "sh", "-c", 'echo "releasing on $1"; sleep 1', "sh", "{name}", status=1
    )
    stage.show(web="app-4:80", admin="app-4:8443")

    print('\n9. An instance is tagged "wbe", and does not serve. Why not?')
    stage.command("explain", stage.launch("app-5", "wbe"))


if __name__ == "__main__":
    print("Starting moto, an AWS emulator, on loopback. Nothing here reaches AWS.\n", flush=True)
    with moto() as url:
        tell(Account(url, Path(sys.argv[1]).resolve()))
