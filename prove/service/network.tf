# A VPC with no gateway and no public address, and an internal load balancer in it.

locals {
  protocol = var.is_nlb ? "TCP" : "HTTP"
}

resource "aws_vpc" "this" {
  cidr_block = "10.0.0.0/24"
  tags       = { Name = var.name }
}

# An Application Load Balancer needs two zones, and a /27 with eight free addresses in each.
resource "aws_subnet" "this" {
  count = 2

  vpc_id            = aws_vpc.this.id
  availability_zone = var.zones[count.index]
  cidr_block        = cidrsubnet(aws_vpc.this.cidr_block, 1, count.index)
}

resource "aws_security_group" "this" {
  name   = var.name
  vpc_id = aws_vpc.this.id

  ingress {
    protocol    = "tcp"
    from_port   = 80
    to_port     = 80
    cidr_blocks = [aws_vpc.this.cidr_block]
  }

  egress {
    protocol    = "tcp"
    from_port   = 80
    to_port     = 80
    cidr_blocks = [aws_vpc.this.cidr_block]
  }
}

resource "aws_lb" "this" {
  name               = var.name
  load_balancer_type = var.is_nlb ? "network" : "application"
  internal           = true
  subnets            = aws_subnet.this[*].id
  security_groups    = [aws_security_group.this.id]

  # Otherwise a Network Load Balancer needs two servers in each zone. The other kind always has it on.
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "web" {
  name     = "${var.name}-web"
  vpc_id   = aws_vpc.this.id
  protocol = local.protocol
  port     = 80

  deregistration_delay = var.is_nlb ? 120 : 30

  health_check {
    protocol            = "HTTP"
    path                = "/"
    interval            = 10
    timeout             = 5
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_lb_listener" "web" {
  load_balancer_arn = aws_lb.this.arn
  protocol          = local.protocol
  port              = 80

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.web.arn
  }
}

# The probes ask ELB their questions in these two groups, which have not opted in and get no traffic.
resource "aws_lb_target_group" "by_id" {
  name     = "${var.name}-id"
  vpc_id   = aws_vpc.this.id
  protocol = local.protocol
  port     = 81
}

resource "aws_lb_target_group" "by_address" {
  name        = "${var.name}-ip"
  vpc_id      = aws_vpc.this.id
  protocol    = local.protocol
  port        = 81
  target_type = "ip"
}

# A target drains only in a group that a listener uses.
resource "aws_lb_listener" "by_address" {
  load_balancer_arn = aws_lb.this.arn
  protocol          = local.protocol
  port              = 81

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.by_address.arn
  }
}
