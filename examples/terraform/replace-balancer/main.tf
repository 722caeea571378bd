# Replaces a load balancer without TargetGroupAssociationLimit.
#
# A target group serves one balancer at a time, and no registration changes that. So the new balancer gets a new
# group, a label fills it, and only then does the listener point at it.

# Stands in for whatever forces a new balancer, such as a change of scheme or type.
resource "terraform_data" "generation" {
  triggers_replace = var.generation
}

resource "aws_lb" "web" {
  name_prefix        = "web-"
  load_balancer_type = "network"
  internal           = true
  subnets            = var.subnet_ids

  lifecycle {
    create_before_destroy = true
    replace_triggered_by  = [terraform_data.generation]
  }
}

resource "aws_lb_target_group" "web" {
  name_prefix = "web-"
  port        = 80
  protocol    = "TCP"
  vpc_id      = var.vpc_id

  tags = {
    "targetsync:mode"   = "exclusive"
    "targetsync:labels" = "web"
  }

  lifecycle {
    create_before_destroy = true
    replace_triggered_by  = [aws_lb.web.arn]
  }
}

# The label does not change when the group does, so the instances are not touched.
resource "aws_instance" "web" {
  count = 2

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = "@web" }
}

# Returns when the sweep has filled the new group.
resource "aws_lambda_invocation" "fill" {
  function_name = var.function_name
  input         = jsonencode({ action = "sync" })
  triggers      = { group = aws_lb_target_group.web.arn }

  depends_on = [aws_instance.web]
}

resource "aws_lb_listener" "web" {
  load_balancer_arn = aws_lb.web.arn
  port              = 80
  protocol          = "TCP"

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.web.arn
  }

  depends_on = [aws_lambda_invocation.fill]

  lifecycle {
    create_before_destroy = true
  }
}

output "group_name" {
  value = aws_lb_target_group.web.name
}

output "instance_ids" {
  value = aws_instance.web[*].id
}
