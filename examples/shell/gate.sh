# shellcheck shell=bash
# Source this in a script whose only right is to invoke the gate.

# gate drain|ready INSTANCE_ID
#
# The AWS CLI exits with 0 even when the function fails, so this reads FunctionError. It repeats short calls,
# because a NAT gateway drops a connection after 350 silent seconds.
gate() {
  local reply error
  reply=$(mktemp)
  printf '{"action": "%s", "instances": ["%s"], "timeout": %d}' "$1" "$2" "${CALL_SECONDS:-240}" >"$reply.in"
  for _ in 1 2 3 4 5; do
    error=$(aws lambda invoke --function-name targetsync-gate --cli-read-timeout 0 \
      --payload "fileb://$reply.in" --query FunctionError --output text "$reply")
    grep -q '"GateTimedOut"' "$reply" || break
  done
  [ "$error" = None ] || cat "$reply" >&2
  rm -f "$reply" "$reply.in"
  [ "$error" = None ]
}

reboot_one() {
  gate drain "$1" &&
    aws ec2 reboot-instances --instance-ids "$1" &&
    sleep "${REBOOT_SECONDS:-60}" &&
    gate ready "$1"
}
