"""What docs/gate.md says about a fleet that must stay as it is."""

import re

from harness.local import ROOT
from harness.manual import blocks

EXAMPLE = ROOT / "examples/terraform/scaling"
*_, REMOVED = blocks(ROOT / "docs/gate.md", "hcl")


def test_a_new_name_a_new_key_and_taking_the_gates_off_drain_nothing(account, terraform, network, relay):
    example = terraform(EXAMPLE)
    fleet = example.apply(**network, size=2)["instance_ids"]
    main = example.folder / "main.tf"
    original = main.read_text()
    module = re.search(r'module "gate" \{.*?\n\}\n', original, re.S)[0]
    renamed = module.replace(
        "aws_instance.web", '{ for key, vm in aws_instance.web : (key == 0 ? "blue" : key) => vm }'
    )
    for replacement in (module.replace("{\n", '{\n  function_name = "other-gate"\n', 1), renamed, REMOVED):
        main.write_text(original.replace(module, replacement))
        example.apply()
    assert "gate" not in example.run("state", "list")
    assert account.targets("web") == {(instance, 80) for instance in fleet} and relay.made("DeregisterTargets") == []


def test_the_floor_does_not_block_a_destroy(account, terraform, network):
    example = terraform(EXAMPLE)
    example.apply(**network, size=2)
    example.run("destroy", "-auto-approve")
    assert example.run("state", "list") == ""
