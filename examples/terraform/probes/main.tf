# What ask.sh needs to put its questions to AWS. Nothing here opts in to targetsync, or takes traffic.

locals {
  name = "targetsync-probe"

  groups = {
    instance = { type = "instance", balancer = "application", protocol = "HTTP", port = 80 }
    alb-ip   = { type = "ip", balancer = "application", protocol = "HTTP", port = 81 }
    nlb-ip   = { type = "ip", balancer = "network", protocol = "TCP", port = 80 }
  }
}

resource "aws_lb" "this" {
  for_each = toset(["application", "network"])

  name               = "${local.name}-${each.key}"
  load_balancer_type = each.key
  internal           = true
  subnets            = var.subnet_ids
}

resource "aws_lb_target_group" "this" {
  for_each = local.groups

  name        = "${local.name}-${each.key}"
  target_type = each.value.type
  protocol    = each.value.protocol
  port        = 80
  vpc_id      = var.vpc_id
}

resource "aws_lb_listener" "this" {
  for_each = local.groups

  load_balancer_arn = aws_lb.this[each.value.balancer].arn
  protocol          = each.value.protocol
  port              = each.value.port

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this[each.key].arn
  }
}

resource "aws_instance" "this" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]
  tags          = { (local.name) = "at launch" }

  depends_on = [aws_cloudwatch_event_target.events]
}

resource "aws_launch_template" "this" {
  name          = local.name
  image_id      = var.ami
  instance_type = "t3.micro"
}

# One instance in service, and one in the warm pool.
resource "aws_autoscaling_group" "this" {
  name                   = local.name
  min_size               = 0
  desired_capacity       = 1
  max_size               = 2
  vpc_zone_identifier    = var.subnet_ids
  force_delete           = true
  force_delete_warm_pool = true

  launch_template {
    id = aws_launch_template.this.id
  }

  warm_pool {
    pool_state = "Running"
  }
}

output "instance" {
  value = aws_instance.this.id
}

output "address" {
  value = aws_instance.this.private_ip
}
