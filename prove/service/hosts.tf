# The servers and the client. Each runs one program of Python's standard library, and ends itself at `ends_at`.

locals {
  programs = merge(
    { for key in var.servers : key => { file = "server.py", arguments = "0.0.0.0:80 ${key} ${var.slow_seconds}" } },
    { client = { file = "client.py", arguments = "${aws_lb.this.dns_name}:80 /dev/console ${var.slow_seconds}" } },
  )

  # These are units, and no commands, since user data does not run again after the roll's stop and start.
  units = {
    for key, program in local.programs : key => {
      "proof.service"     = "[Service]\nExecStart=/usr/bin/python3 /opt/proof.py ${program.arguments}\n[Install]\nWantedBy=multi-user.target\n"
      "proof-end.timer"   = "[Timer]\nOnCalendar=${var.ends_at}\nOnBootSec=2h\n[Install]\nWantedBy=timers.target\n"
      "proof-end.service" = "[Service]\nType=oneshot\nExecStart=/usr/bin/systemctl poweroff\n"
    }
  }

  # JSON is YAML too.
  user_data = {
    for key, program in local.programs : key => "#cloud-config\n${jsonencode({
      write_files = concat(
        [{ path = "/opt/proof.py", content = file("${path.module}/${program.file}") }],
        [for name, content in local.units[key] : { path = "/etc/systemd/system/${name}", content = content }],
      )
      runcmd = ["systemctl daemon-reload", "systemctl enable --now --no-block proof-end.timer proof.service"]
    })}"
  }
}

resource "aws_instance" "server" {
  for_each = var.servers

  ami                    = var.ami
  instance_type          = var.server_type
  subnet_id              = aws_subnet.this[parseint(each.key, 36) % 2].id
  vpc_security_group_ids = [aws_security_group.this.id]
  user_data              = local.user_data[each.key]

  instance_initiated_shutdown_behavior = "terminate"

  tags = { Name = "${var.name}-${each.key}", (var.tag_key) = aws_lb_target_group.web.name }

  # A launch before the stack's rules would raise no event that anyone hears.
  depends_on = [module.stack, aws_lb_listener.web]
}

resource "aws_instance" "client" {
  ami                    = var.ami
  instance_type          = "t3.micro"
  subnet_id              = aws_subnet.this[0].id
  vpc_security_group_ids = [aws_security_group.this.id]
  user_data              = local.user_data.client

  instance_initiated_shutdown_behavior = "terminate"

  tags = { Name = "${var.name}-client" }
}
