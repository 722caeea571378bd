"""Counts the requests that fail while examples/terraform/replace-group moves a listener, in one apply."""

import re
import time

import pytest

from harness.local import ROOT
from harness.region import WARM_UP
from harness.traffic import traffic

ATTACHMENTS = """
resource "aws_lb_target_group_attachment" "web" {
  for_each = { for pair in setproduct(keys(var.groups), range(3)) : join("-", pair) => pair }

  target_group_arn = aws_lb_target_group.web[each.value[0]].arn
  target_id        = aws_instance.web[each.value[1]].id
  port             = var.groups[each.value[0]].port

  lifecycle {
    create_before_destroy = true
  }
}

resource "time_sleep" "warm_up" {
  triggers        = { for key, attachment in aws_lb_target_group_attachment.web : key => attachment.id }
  create_duration = "%ds"
  depends_on      = [aws_lb_listener.web]

  lifecycle {
    create_before_destroy = true
  }
}
"""


def with_attachments(main, seconds):
    """The same listener and rule, with a sleep where the gate was."""
    text, count = re.subn(r'module "gate" \{.*?\n\}\n', ATTACHMENTS % seconds, main.read_text(), flags=re.S)
    assert count == 1
    main.write_text(text.replace("[module.gate]", "[time_sleep.warm_up]").replace("targetsync:", "other:"))


@pytest.mark.parametrize("way", ["attachment", "sleep", "gate"])
def test_only_a_wait_moves_the_traffic_with_no_dropped_request(terraform, network, region, way, capsys):
    example = terraform(ROOT / "examples/terraform/replace-group")
    if way != "gate":
        with_attachments(example.folder / "main.tf", WARM_UP + 2 if way == "sleep" else 0)
    example.apply(**network)
    region.settle(3)
    with traffic(region.balancer) as count:
        time.sleep(3)
        arns = example.apply(groups={"green": {"port": 8080, "weight": 100}})["group_arns"]
        region.settle(3)
    with capsys.disabled():
        print(f"\nA new target group, {way}: {count}")
    assert region.balancer.weights == {arns["green"]: 100} and region.balancer.ended == {}
    assert count.sent > 100 and (count.dropped == 0) == (way != "attachment")
