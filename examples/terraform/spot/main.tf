# Spot instances that join once they run.
#
# A load balancer refuses a pending instance, so an attachment resource fails here. EC2 does not copy a request's
# tags to its instance either; targetsync reads them from the request.

resource "aws_lb_target_group" "workers" {
  name     = "workers"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  # Shorter than the two minutes that a Spot warning gives.
  deregistration_delay = 90

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_spot_instance_request" "worker" {
  count = 2

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[count.index]

  tags = { "targetsync:groups" = aws_lb_target_group.workers.name }
}
