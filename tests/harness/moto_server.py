"""moto's server, made more like AWS where the tests need it."""

import json
from typing import Any

from moto.awslambda.models import LambdaFunction
from moto.ec2.models.instances import Instance
from moto.ec2.utils import filter_dict_attribute_mapping
from moto.elbv2.models import ELBv2Backend
from moto.server import main
from moto.sqs.models import Queue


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


if __name__ == "__main__":
    # moto's instances have one address each.
    filter_dict_attribute_mapping["network-interface.addresses.private-ip-address"] = "private_ip"
    keep_logging_config()
    compact_redrive_policy()
    release_addresses()
    name_network_balancers()
    main()
