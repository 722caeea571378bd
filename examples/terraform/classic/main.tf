# Instances behind a Classic Load Balancer, replaced whenever the image changes.
#
# The balancer lists no instances, so it has nothing that a replacement could outdate. Needs the stack parameter
# Classic=true.

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

resource "aws_elb" "site" {
  name                = "site"
  internal            = true
  subnets             = var.subnet_ids
  connection_draining = true

  listener {
    lb_port           = 80
    lb_protocol       = "http"
    instance_port     = 80
    instance_protocol = "http"
  }

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_instance" "site" {
  count = 2

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = aws_elb.site.name }
}

# Each new instance serves before the old one drains and ends.
module "gate" {
  source    = "../../../terraform/gate"
  instances = aws_instance.site
}
