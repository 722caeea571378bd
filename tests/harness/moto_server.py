"""moto's server, with the EC2 filter that it lacks."""

from moto.ec2.utils import filter_dict_attribute_mapping
from moto.server import main

if __name__ == "__main__":
    # moto's instances have one address each.
    filter_dict_attribute_mapping["network-interface.addresses.private-ip-address"] = "private_ip"
    main()
