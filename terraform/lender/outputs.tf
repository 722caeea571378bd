output "role_arn" {
  description = "For group_roles of the borrower's stack. A plan knows it, and whatever uses it is destroyed while the role still works."
  value       = "arn:${local.partition}:iam::${local.account}:role/${aws_iam_role_policy.this.role}"
}
