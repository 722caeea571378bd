"""Counts the requests that fail for a release that passes its health check, and answers every request with an error."""

import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.region import DELAY, FAULTY_IMAGE, WARM_UP
from harness.traffic import traffic

SERVICE = Path(__file__).parent / "rolled"
ALARM_RINGS_AFTER = 20
COUNTED_FOR = 360
BRAKES = {"canary": ["--batch", "1,2", "--bake", "1m", "--alarm", "web-5xx"], "alarm": ["--alarm", "web-5xx"]}


@contextmanager
def watched_by_an_alarm(account, balancer):
    def watch():
        while not done.wait(0.2):
            if time.monotonic() > balancer.first_error + ALARM_RINGS_AFTER:
                return account.alarm("web-5xx", "ALARM")

    account.alarm("web-5xx", "OK")
    done, watcher = threading.Event(), threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@pytest.mark.parametrize("way", ["attachment", "roll", "canary", "alarm"])
def test_only_an_alarm_keeps_it_from_the_fleet(account, terraform, network, region, way, capsys):
    fleet, balancer = terraform(SERVICE), region.balancer
    fleet.bakes, is_stopped = way != "attachment", way in BRAKES
    if way == "attachment":
        main = fleet.folder / "main.tf"
        main.write_text(main.read_text().partition('module "gate"')[0])
    fleet.apply(**network, way="roll" if fleet.bakes else way, deregistration_delay=DELAY, warm_up=WARM_UP)
    region.settle(3)
    with traffic(balancer) as count, watched_by_an_alarm(account, balancer):
        end = time.monotonic() + COUNTED_FOR
        if way == "attachment":
            fleet.apply(ami=FAULTY_IMAGE)
        elif way == "roll":
            fleet.roll(ami=FAULTY_IMAGE)
        else:
            with pytest.raises(RuntimeError, match="AlarmRings"):
                fleet.roll(*BRAKES[way], ami=FAULTY_IMAGE)
        time.sleep(max(0, end - time.monotonic()))
    serving = {instance for instance, _ in balancer.healthy()}
    with capsys.disabled():
        print(f"\nA faulty release, {way}: {count}, and {len(serving - balancer.faulty)} good hosts are left")
    assert (len(balancer.faulty), len(serving - balancer.faulty)) == ((1, 2) if is_stopped else (3, 0))
    assert count.dropped > 0 and serving.isdisjoint(balancer.faulty) == is_stopped
