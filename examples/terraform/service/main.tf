# targetsync, a service and its gate, in one apply.
#
# The gate depends on the stack and on the listener. So a destroy drains the instances first, while both still work.

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

module "targetsync" {
  source       = "../../../terraform/stack"
  package_file = var.package_file
}

module "gate" {
  source        = "../../../terraform/gate"
  function_name = module.targetsync.gate_function_name
  instances     = aws_instance.web

  # A group with no listener has no health checks for the gate to wait on.
  after = aws_lb_listener.web.arn
}

resource "aws_instance" "web" {
  count = 2

  ami                    = var.ami
  instance_type          = "t3.micro"
  subnet_id              = element(var.subnet_ids, count.index)
  vpc_security_group_ids = [aws_security_group.web.id]

  # Without the second line, a change would restart the instance in place, and so need a roll.
  user_data                   = "#!/bin/sh\nsystemd-run python3 -m http.server ${var.server_port} --directory /srv\n"
  user_data_replace_on_change = true

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

resource "aws_lb_target_group" "web" {
  name                 = "targetsync-example"
  port                 = 80
  protocol             = "HTTP"
  vpc_id               = var.vpc_id
  deregistration_delay = 30

  health_check {
    interval          = 10
    healthy_threshold = 2
  }

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_lb" "web" {
  name            = "targetsync-example"
  internal        = true
  subnets         = var.subnet_ids
  security_groups = [aws_security_group.web.id]
}

resource "aws_lb_listener" "web" {
  load_balancer_arn = aws_lb.web.arn
  port              = 80
  protocol          = "HTTP"

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.web.arn
  }
}

# The load balancer and the instances reach each other, and nothing else.
resource "aws_security_group" "web" {
  name   = "targetsync-example"
  vpc_id = var.vpc_id

  ingress {
    protocol  = "tcp"
    from_port = 80
    to_port   = 80
    self      = true
  }

  egress {
    protocol  = "tcp"
    from_port = 80
    to_port   = 80
    self      = true
  }
}

output "instance_ids" {
  value = aws_instance.web[*].id
}
