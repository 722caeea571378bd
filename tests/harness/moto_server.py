"""moto's server, made more like AWS where the tests need it."""

import json
import re
from typing import Any

from moto.awslambda.models import LambdaFunction
from moto.ec2.models.instances import Instance
from moto.ec2.responses import EC2Response
from moto.ec2.utils import filter_dict_attribute_mapping
from moto.elbv2.models import ELBv2Backend
from moto.server import main
from moto.sqs.models import Queue

INSTANCE = r"<instanceId>(i-[0-9a-f]+)</instanceId>"
OPTIONS = """<cpuOptions>
<coreCount>{CoreCount}</coreCount><threadsPerCore>{ThreadsPerCore}</threadsPerCore></cpuOptions>
<capacityReservationSpecification>
<capacityReservationPreference>{CapacityReservationPreference}</capacityReservationPreference>
</capacityReservationSpecification>"""


def keep_logging_config() -> None:
    """moto forgets a function's log group, which Terraform would then set again in every plan."""
    create, describe = LambdaFunction.__init__, LambdaFunction.get_configuration

    def create_and_keep(self: Any, account_id: str, spec: dict[str, Any], *more: Any, **named: Any) -> None:
        create(self, account_id, spec, *more, **named)
        self.kept = {key: spec[key] for key in spec.keys() & {"LoggingConfig"}}

    def describe_with_it(self: Any, on_create: bool = False) -> Any:
        return describe(self, on_create) | self.kept

    for name, method in {"__init__": create_and_keep, "get_configuration": describe_with_it}.items():
        setattr(LambdaFunction, name, method)


def compact_redrive_policy() -> None:
    """moto puts spaces in this JSON, and AWS does not. Terraform would take them out in every plan."""
    spaced = vars(Queue)["attributes"].fget

    def attributes(self: Any) -> Any:
        compact = json.dumps(self.redrive_policy, separators=(",", ":"))
        return spaced(self) | ({"RedrivePolicy": compact} if self.redrive_policy else {})

    Queue.attributes = property(attributes)  # type: ignore[method-assign, assignment]


def release_addresses() -> None:
    """moto keeps a terminated instance's address in use, so no replacement could take it."""
    terminate = Instance.terminate

    def terminate_and_release(self: Any) -> Any:
        for interface in self.nics.values():
            vars(interface.subnet)["_subnet_ips"].pop(interface.private_ip_address, None)
        return terminate(self)

    Instance.terminate = terminate_and_release  # type: ignore[method-assign]


def name_network_balancers() -> None:
    """moto gives every load balancer the ARN of an Application Load Balancer."""
    create = ELBv2Backend.create_load_balancer

    def create_and_rename(self: Any, *more: Any, **named: Any) -> Any:
        made = create(self, *more, **named)
        if named.get("loadbalancer_type") == "network":
            del self.load_balancers[made.arn]
            made.arn = made.arn.replace(":loadbalancer/app/", ":loadbalancer/net/")
            self.load_balancers[made.arn] = made
        return made

    ELBv2Backend.create_load_balancer = create_and_rename  # type: ignore[method-assign]


def keep_options() -> None:
    """moto knows neither an instance's CPU options nor its preference for Capacity Reservations."""
    kept: dict[str, dict[str, str]] = {}
    act = EC2Response.call_action

    def options_in(call: Any) -> dict[str, str]:
        return {key.split(".")[-1]: value[0] for key, value in call.querystring.items()}

    def with_options(found: re.Match[str]) -> str:
        options = {"CoreCount": "1", "ThreadsPerCore": "2", "CapacityReservationPreference": "open"}
        return found[0] + OPTIONS.format_map(options | kept.get(found[1], {}))

    def act_and_keep(self: Any) -> Any:
        call = options_in(self)
        if call.get("Action") == "ModifyInstanceCpuOptions":
            kept[call["InstanceId"]] |= call
            return 200, {}, "<ModifyInstanceCpuOptionsResponse/>"
        reply: tuple[int, Any, Any] = act(self)
        status, headers, body = reply
        if call.get("Action") == "RunInstances":
            kept.update(dict.fromkeys(re.findall(INSTANCE, body), call))
        return (
            status,
            headers,
            re.sub(INSTANCE, with_options, body) if call.get("Action") == "DescribeInstances" else body,
        )

    EC2Response.call_action = act_and_keep  # type: ignore[method-assign]


if __name__ == "__main__":
    # moto's instances have one address each.
    filter_dict_attribute_mapping["network-interface.addresses.private-ip-address"] = "private_ip"
    keep_logging_config()
    compact_redrive_policy()
    release_addresses()
    name_network_balancers()
    keep_options()
    main()
