# One Auto Scaling group whose instances each serve two ports of one target group.
#
# Auto Scaling's own attachment registers an instance on the group's port alone, so `target_group_arns` is left out.

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 8080
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_launch_template" "web" {
  name_prefix   = "web-"
  image_id      = var.ami
  instance_type = "t3.micro"
}

resource "aws_autoscaling_group" "web" {
  name                = "web"
  min_size            = 2
  max_size            = 4
  vpc_zone_identifier = var.subnet_ids

  launch_template {
    id      = aws_launch_template.web.id
    version = aws_launch_template.web.latest_version
  }

  tag {
    key                 = "targetsync:groups"
    value               = "${aws_lb_target_group.web.name}:8080, ${aws_lb_target_group.web.name}:8081"
    propagate_at_launch = true
  }

  # Holds a scale-in until the instance has drained. The time-out must outlast the deregistration delay and two sweeps.
  # A destroy would delete a separate aws_autoscaling_lifecycle_hook first, and then end the fleet undrained.
  initial_lifecycle_hook {
    name                 = "targetsync-drain"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    heartbeat_timeout    = 600
    default_result       = "CONTINUE"
  }
}
