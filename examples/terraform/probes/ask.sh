#!/usr/bin/env bash
# Asks AWS what its documentation leaves open. README.md says what each answer means.
#
# Run it once after an apply. It ends the probe instance, and touches nothing but the probes.
set -euo pipefail
cd "$(dirname "$0")"
export AWS_DEFAULT_OUTPUT=text AWS_PAGER=""

name=targetsync-probe
instance=$("${TERRAFORM:-terraform}" output -raw instance)
address=$("${TERRAFORM:-terraform}" output -raw address)
role=$("${TERRAFORM:-terraform}" output -raw role)

arn_of() { aws elbv2 describe-target-groups --names "$name-$1" --query 'TargetGroups[0].TargetGroupArn'; }
by_id=$(arn_of instance)
behind_alb=$(arn_of alb-ip)
behind_nlb=$(arn_of nlb-ip)

answer() { printf '%-50s %s\n' "$1" "${2:-none}"; }

# Prints "accepted", or the code of AWS's error.
outcome() {
  local reply
  if reply=$("$@" 2>&1); then echo accepted; else sed -n '/./{s/.*error occurred (\([^)]*\)).*/\1/;p;q;}' <<<"$reply"; fi
}

register() { aws elbv2 register-targets --target-group-arn "$1" --targets "${@:2}"; }
deregister() { aws elbv2 deregister-targets --target-group-arn "$1" --targets "${@:2}"; }
states_in() { aws elbv2 describe-target-health --target-group-arn "$1" --query 'TargetHealthDescriptions[].TargetHealth.State'; }

# Prints what a pattern matches in the events that mention an ID, and that were recorded after a time in seconds.
recorded() {
  aws logs filter-log-events --log-group-name "/aws/events/$name" --start-time "${3:-0}000" --query 'events[].[message]' |
    grep -F "$2" | grep -oE "$1" | sort -u | paste -s -d ' ' - || true
}

deregister_from_a_deleted_group() (
  read -r AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN < <(
    aws sts assume-role --role-arn "$role" --role-session-name probe \
      --query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]'
  ) || exit
  export AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN
  deregister "${by_id%/*}/0000000000000000" "Id=$instance"
)

answer "1. An unknown instance in a batch" "$(outcome register "$by_id" "Id=$instance" Id=i-0123456789abcdef0)"
answer "2. The targets that this batch left" "$(states_in "$by_id")"

register "$by_id" "Id=$instance"
for group in "$behind_alb" "$behind_nlb"; do
  register "$group" "Id=$address"
  deregister "$group" "Id=$address"
  register "$group" "Id=$address"
done
answer "3. A draining address, registered again (ALB, NLB)" "$(states_in "$behind_alb"), $(states_in "$behind_nlb")"
answer "4. A group's name in capitals" "$(outcome arn_of INSTANCE)"
answer "5. A deleted group, under a tag condition" "$(outcome deregister_from_a_deleted_group)"

in_service=$(aws autoscaling describe-auto-scaling-groups --auto-scaling-group-names "$name" \
  --query 'AutoScalingGroups[0].Instances[0].InstanceId')
warm=$(aws autoscaling describe-warm-pool --auto-scaling-group-name "$name" --query 'Instances[0].InstanceId')
answer "6. A warm instance, asked for by its ID" \
  "$(aws autoscaling describe-auto-scaling-instances --instance-ids "$warm" --query 'AutoScalingInstances[].LifecycleState')"

echo "The rest take two minutes." >&2
began=$(date +%s)
aws elbv2 add-tags --resource-arns "$by_id" --tags "Key=$name,Value=edited"
aws ec2 terminate-instances --instance-ids "$instance" >/dev/null
aws autoscaling enter-standby --auto-scaling-group-name "$name" --instance-ids "$in_service" \
  --should-decrement-desired-capacity >/dev/null
sleep "${PAUSE_SECONDS:-60}"
after_one_minute=$(states_in "$by_id")
aws autoscaling exit-standby --auto-scaling-group-name "$name" --instance-ids "$in_service" >/dev/null
aws autoscaling set-desired-capacity --auto-scaling-group-name "$name" --desired-capacity 2
sleep "${PAUSE_SECONDS:-60}"

answer "7. An ended instance's target, after 1 and 2 min" "${after_one_minute:-none}, $(states_in "$by_id" | grep . || echo none)"
answer "8. Its address" "$(states_in "$behind_alb")"
answer "9. Tagging it" "$(outcome aws ec2 create-tags --resources "$instance" --tags Key=probe,Value=late)"
answer "10. The event for tags given at launch" "$(recorded '"version": ?[0-9]+' "$instance")"
answer "11. The event for a target group's tag" "$(recorded '"resource-type": ?"[^"]*"' "$by_id")"
answer "12. The event for leaving Standby" "$(recorded 'Launch Successful' "$in_service" "$began")"
answer "13. The event for leaving the warm pool" "$(recorded '"Destination": ?"[^"]*"' "$warm" "$began")"
