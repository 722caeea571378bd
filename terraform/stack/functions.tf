# The function and the gate: the same binary, the same rules, and one log.

locals {
  functions = {
    Function = {
      name        = var.name
      description = "Keeps tagged EC2 instances in their target groups."
      role        = "Role"
      settings    = {}
      # Under a minute, so that sweeps never overlap and a failed Spot warning returns within its two minutes.
      timeout = 55
    }
    GateFunction = {
      name        = "${var.name}-gate"
      description = "Waits until instances serve, or have drained."
      role        = "GateRole"
      timeout     = 900
      settings = {
        # For `targetsync check`, which knows only the gate's name.
        TARGETSYNC_FUNCTION = var.name
        # A forged event passes no floor, so the right to invoke the gate must not cover events.
        TARGETSYNC_EVENTS = false
      }
    }
  }

  function = aws_lambda_function.this["Function"]

  # `make dist` puts a zip for each architecture inside the module.
  zip = var.package_s3 == null ? coalesce(var.package_file, "${path.module}/lambda-${var.architecture}.zip") : null
}

resource "aws_lambda_function" "this" {
  for_each = local.functions

  region        = var.region
  function_name = each.value.name
  description   = each.value.description
  role          = aws_iam_role.this[each.value.role].arn
  timeout       = each.value.timeout
  memory_size   = var.memory_size
  architectures = [var.architecture]
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  tags          = var.tags

  filename          = local.zip
  source_code_hash  = try(filebase64sha256(local.zip), null)
  s3_bucket         = try(var.package_s3.bucket, null)
  s3_key            = try(var.package_s3.key, null)
  s3_object_version = try(var.package_s3.version, null)

  environment {
    variables = merge(each.value.settings, {
      TARGETSYNC_DRY_RUN          = var.dry_run
      TARGETSYNC_TAG_KEY          = var.tag_key
      TARGETSYNC_CLASSIC          = var.classic
      TARGETSYNC_SELECT_KEYS      = join(",", var.select_keys)
      TARGETSYNC_MAINTENANCE_LEAD = var.maintenance_lead
      TARGETSYNC_GROUP_ROLES      = join(",", var.group_roles)
      TARGETSYNC_VERSION          = "0.5.0"
    })
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.this.name
  }

  # Whatever depends on the gate's name is then destroyed while the gate still has its rights.
  depends_on = [aws_iam_role_policy.this]

  lifecycle {
    precondition {
      condition     = var.package_file == null || var.package_s3 == null
      error_message = "Set package_file or package_s3, not both."
    }

    precondition {
      condition     = var.package_s3 != null || try(fileexists(local.zip), false)
      error_message = <<-TEXT
        The function's zip is not at ${jsonencode(local.zip)}. A checkout of targetsync holds none. Run `make dist`
        there, and take this module from dist/targetsync-VERSION-terraform.zip, which has the zips inside. Or set
        package_file or package_s3 to dist/targetsync-VERSION-lambda-${var.architecture}.zip.
      TEXT
    }
  }
}

# CloudFormation's requests are asynchronous. A throttled Delete must not drain a live instance hours later.
resource "aws_lambda_function_event_invoke_config" "gate" {
  region                       = var.region
  function_name                = aws_lambda_function.this["GateFunction"].function_name
  maximum_retry_attempts       = 2
  maximum_event_age_in_seconds = 300
}

resource "aws_cloudwatch_log_group" "this" {
  region            = var.region
  name              = "/aws/lambda/${var.name}"
  retention_in_days = var.log_retention_days
  kms_key_id        = var.log_kms_key_arn == "" ? null : var.log_kms_key_arn
  tags              = var.tags

  lifecycle {
    precondition {
      condition     = var.log_kms_key_arn == "" || strcontains(var.log_kms_key_arn, ":kms:${local.region}:")
      error_message = "log_kms_key_arn must be a key in ${local.region}. Each region needs its own."
    }
  }
}
