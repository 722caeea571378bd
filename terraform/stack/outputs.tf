output "function_name" {
  description = "For `aws lambda invoke` and aws_lambda_invocation."
  value       = local.function.function_name
}

output "function_arn" {
  description = "The ARN of that function."
  value       = local.function.arn
}

output "gate_function_name" {
  description = "For the gate module. Terraform then creates this stack before the gates, and destroys it after them."
  value       = aws_lambda_function.this["GateFunction"].function_name
}

output "gate_function_arn" {
  description = "The ServiceToken of a gate in a CloudFormation stack."
  value       = aws_lambda_function.this["GateFunction"].arn
}

output "role_arns" {
  description = "Those of the function and the gate, for a lender to trust."
  value       = [aws_iam_role.this["Role"].arn, aws_iam_role.this["GateRole"].arn]
}

output "log_group_name" {
  description = "The log of both functions."
  value       = aws_cloudwatch_log_group.this.name
}

output "arrivals_queue_arn" {
  description = "The queue of launches and tag changes."
  value       = local.queue_arns.ArrivalsQueue
}

output "departures_queue_arn" {
  description = "The queue of stops, terminations and Spot warnings."
  value       = local.queue_arns.DeparturesQueue
}

output "dead_letter_queue_arn" {
  description = "The queue of events that could not be delivered or handled."
  value       = local.dead_letter_arn
}

output "dead_letter_queue_url" {
  description = "The URL of that queue."
  value       = aws_sqs_queue.dead_letter.url
}

output "read_only_policy_json" {
  description = "An IAM policy for the commands that write nothing: check, plan, status, explain, wait and adopt."
  value       = local.policies.read_only
}

output "operator_policy_json" {
  description = "An IAM policy for every command, with sync, drain, undrain and roll."
  value       = local.policies.operator
}

output "gate_caller_policy_json" {
  description = "An IAM policy for a pipeline that uses the gate module, or invokes the gate itself."
  value       = local.policies.gate_caller
}
