# Deploys targetsync as one CloudFormation stack. For native resources and no SAM, use terraform/stack instead.
#
#   sam build && sam package --resolve-s3 --output-template-file packaged.yaml

resource "aws_cloudformation_stack" "targetsync" {
  name          = "targetsync"
  template_body = file(var.packaged_template)
  capabilities  = ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"]

  # CloudFormation reports every parameter back, so the defaults are passed too, or each plan would show a change.
  parameters = merge(
    { for name, parameter in yamldecode(file(var.packaged_template)).Parameters : name => tostring(parameter.Default) },
    var.parameters,
  )
}

output "function_name" {
  value = aws_cloudformation_stack.targetsync.outputs["FunctionName"]
}
