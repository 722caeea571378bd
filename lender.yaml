AWSTemplateFormatVersion: "2010-09-09"
Description: Lets one other account's targetsync fill the target groups that this account lends it.

Parameters:
  BorrowerAccount:
    Type: String
    AllowedPattern: '^[0-9]{12}$'
    ConstraintDescription: must be the 12 digits of an account's ID
    Description: The account that has the instances. Lend it a group by the tag targetsync:account with this value.
  StackRoleArns:
    Type: String
    AllowedPattern: '^ *arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+ *(, *arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+ *)*$'
    ConstraintDescription: must be ARNs of IAM roles, separated by commas
    Description: The output RoleArns of the borrower's stack. With a stack in each of several regions, those of all.
  OperatorArns:
    Type: String
    Default: ""
    AllowedPattern: '^( *arn:[a-z-]+:iam::[0-9]{12}:(role|user)/[A-Za-z0-9/_+=.@-]+ *(, *arn:[a-z-]+:iam::[0-9]{12}:(role|user)/[A-Za-z0-9/_+=.@-]+ *)*)?$'
    ConstraintDescription: must be empty or ARNs of IAM roles or users, separated by commas
    Description: Who else may run targetsync's commands on the lent groups. They can write to them as the stack can.

Conditions:
  WithOperators: !Not [!Equals [!Ref OperatorArns, ""]]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      # A fixed name, so that the borrower's stack can be given its ARN before it exists.
      RoleName: !Sub targetsync-${BorrowerAccount}
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              AWS: !Split
                - ","
                - !Join ["", !Split [" ", !If [WithOperators, !Sub "${StackRoleArns},${OperatorArns}", !Ref StackRoleArns]]]
            Action: sts:AssumeRole
      Policies:
        - PolicyName: targetsync
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # These actions cannot be limited to resources.
              - Sid: Read
                Effect: Allow
                Action:
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # ELB makes these reads with the rights of whoever registers a target.
              - Sid: ReadForElb
                Effect: Allow
                Action: ["ec2:DescribeInstances", "ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"]
                Resource: "*"
              - Sid: WriteLentGroups
                Effect: Allow
                Action:
                  - elasticloadbalancing:DeregisterTargets
                  - elasticloadbalancing:RegisterTargets
                Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:*:${AWS::AccountId}:targetgroup/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/targetsync:account: !Ref BorrowerAccount
                  "Null":
                    aws:ResourceTag/targetsync:mode: "false"
                  StringNotEqualsIgnoreCase:
                    aws:ResourceTag/targetsync:mode: "off"

Outputs:
  RoleArn:
    Description: For the parameter GroupRoles of the borrower's stack.
    Value: !GetAtt Role.Arn
