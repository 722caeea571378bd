# Every instance in every group, each group on its own port, with no resource for each pair.

resource "aws_lb_target_group" "service" {
  for_each = { http = 80, https = 443, admin = 9000 }

  name     = each.key
  port     = each.value
  protocol = "TCP"
  vpc_id   = var.vpc_id

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_instance" "node" {
  count = var.size

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  # A name alone takes the group's port; NAME:PORT overrides it.
  tags = { "targetsync:groups" = "http, https, admin:${9001 + count.index}" }
}

output "instance_ids" {
  value = aws_instance.node[*].id
}
