# A module that outputs an ID, and not its instance.

variable "ami" { type = string }
variable "instance_type" { type = string }
variable "subnet_id" { type = string }
variable "group" { type = string }

resource "aws_instance" "this" {
  ami           = var.ami
  instance_type = var.instance_type
  subnet_id     = var.subnet_id

  tags = { "targetsync:groups" = var.group }
}

output "id" { value = try(aws_instance.this.id, null) }
