# Moves a live listener to a new target group, by weights.
#
# Add the new group to `groups`, shift the weights, and take the old one out. Do that in one apply or in several:
# the rule that carries the traffic changes only once every instance is healthy in every group.

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

resource "aws_lb_target_group" "web" {
  for_each = var.groups

  name_prefix = "web-"
  port        = each.value.port
  protocol    = "HTTP"
  vpc_id      = var.vpc_id

  tags = {
    "targetsync:mode"   = "exclusive"
    "targetsync:labels" = "web"
  }
}

# The label covers a new group too, so the instances are not touched.
resource "aws_instance" "web" {
  count = 3

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = "@web" }
}

resource "aws_lb" "web" {
  name_prefix = "web-"
  internal    = true
  subnets     = var.subnet_ids
}

# No request reaches this default action, since the rule below takes them all. It makes ELB check every group's health.
resource "aws_lb_listener" "web" {
  load_balancer_arn = aws_lb.web.arn
  port              = 80
  protocol          = "HTTP"

  default_action {
    type = "forward"

    forward {
      dynamic "target_group" {
        for_each = aws_lb_target_group.web
        content {
          arn = target_group.value.arn
        }
      }
    }
  }
}

module "gate" {
  source    = "../../../terraform/gate"
  instances = aws_instance.web
  groups    = [for group in aws_lb_target_group.web : group.arn]

  after = aws_lb_listener.web.arn
}

resource "aws_lb_listener_rule" "traffic" {
  listener_arn = aws_lb_listener.web.arn
  priority     = 50000 # the last, so that other rules still apply

  condition {
    path_pattern {
      values = ["*"]
    }
  }

  action {
    type = "forward"

    forward {
      dynamic "target_group" {
        for_each = var.groups
        content {
          arn    = aws_lb_target_group.web[target_group.key].arn
          weight = target_group.value.weight
        }
      }
    }
  }

  depends_on = [module.gate]
}

output "group_arns" {
  value = { for key, group in aws_lb_target_group.web : key => group.arn }
}
