# The nodes of an EKS managed node group, behind a target group of your own.
#
# EKS does not pass a node group's tags on to its instances, but it gives each the two tags below. Deploy the stack with
# SelectKeys=eks:cluster-name,eks:nodegroup-name.

locals {
  # A key that is given twice matches either value, so an old and a new node group can serve side by side.
  node_groups = [for name in var.node_groups : "eks:nodegroup-name=${name}"]
}

resource "aws_lb_target_group" "ingress" {
  name     = "ingress"
  port     = 30080 # a NodePort
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  tags = {
    "targetsync:mode"   = "exclusive"
    "targetsync:select" = join(" ", ["eks:cluster-name=${var.cluster}"], local.node_groups)

    # Anyone who may tag an instance can copy those tags. A profile takes iam:PassRole.
    "targetsync:admit" = join(" ", var.instance_profiles)
  }
}
