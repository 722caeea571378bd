AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: targetsync keeps tagged EC2 instances in their load balancer target groups.

Parameters:
  DryRun:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Plan and report, but write nothing.
  TagKey:
    Type: String
    Default: targetsync:groups
    AllowedPattern: '^(?![Aa][Ww][Ss]:|targetsync$|targetsync:drain$)[A-Za-z0-9_.:/=+@-]([A-Za-z0-9 _.:/=+@-]{0,126}[A-Za-z0-9_.:/=+@-])?$'
    ConstraintDescription: "must be an unreserved tag key of up to 128 letters, digits, inner spaces and _ . : / = + - @"
    Description: The instance tag that lists its groups.
  Classic:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Include Classic Load Balancers.
  SelectKeys:
    # Not a CommaDelimitedList, whose pattern sees one key at a time and so cannot count them.
    Type: String
    Default: ""
    AllowedPattern: '^[ ,]*([A-Za-z0-9_.:/+@-]{1,128} *(,[ ,]*[A-Za-z0-9_.:/+@-]{1,128} *){0,19}(,[ ,]*)?)?$'
    ConstraintDescription: "must be at most 20 tag keys of letters, digits and _ . : / + - @, separated by commas"
    Description: Up to 20 instance tag keys that a group's targetsync:select may use, separated by commas.
  MaintenanceLead:
    Type: Number
    Default: 15
    MinValue: 0
    MaxValue: 1440
    Description: How many whole minutes before EC2's scheduled reboot, stop or retirement an instance is drained. 0 is off.
  GroupRoles:
    # Not a CommaDelimitedList, for the same reason.
    Type: String
    Default: ""
    AllowedPattern: '^(?!.*::([0-9]{12}):.*::\1:)( *arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+ *(, *arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+ *){0,9})?$'
    ConstraintDescription: must be at most 10 ARNs of IAM roles, each in another account, separated by commas
    Description: The role to assume in each account that lends this one target groups, separated by commas.
  SweepSchedule:
    Type: String
    Default: rate(1 minute)
    AllowedPattern: '^(rate|cron)\(.+\)$'
    ConstraintDescription: must be a rate(...) or cron(...) expression
    Description: How often every opted-in group is checked.
  SweepAlarmMinutes:
    Type: Number
    Default: 15
    MinValue: 5
    MaxValue: 1440
    Description: How long sweeps may be missing, or keep finding problems, before an alarm. Cover at least three sweeps.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: Must be the value that `sam build` was given.
  MemorySize:
    Type: Number
    Default: 256
    MinValue: 128
    MaxValue: 10240
    Description: In MB. It also sets the function's share of a core, and so how many instances a sweep can read.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    Description: How long the function's log is kept.
  LogKmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?$'
    ConstraintDescription: must be empty or the ARN of a KMS key, not its ID or an alias
    Description: A KMS key that encrypts the log, or empty for none.
  PermissionsBoundary:
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:iam::([0-9]{12}|aws):policy/.+)?$'
    ConstraintDescription: must be empty or the ARN of an IAM policy
    Description: A policy that bounds both roles, or empty for none.
  AlarmTopicArn:
    Type: String
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?$'
    ConstraintDescription: must be empty or the ARN of a standard SNS topic
    Description: An SNS topic that the alarms notify, or empty for none.
  CreateProblemsAlarm:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: One alarm for all problems. Turn it off once each team has its own.
  CreateDashboard:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Add a CloudWatch dashboard.

Conditions:
  WithClassic: !Equals [!Ref Classic, "true"]
  WithSelectKeys: !Not [!Equals [!Ref SelectKeys, ""]]
  WithMaintenance: !Not [!Equals [!Ref MaintenanceLead, 0]]
  WithLenders: !Not [!Equals [!Ref GroupRoles, ""]]
  WithLogKey: !Not [!Equals [!Ref LogKmsKeyArn, ""]]
  WithBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  WithTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  WithProblemsAlarm: !Equals [!Ref CreateProblemsAlarm, "true"]
  WithDashboard: !Equals [!Ref CreateDashboard, "true"]

Resources:
  # The function

  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
    Properties:
      Description: Keeps tagged EC2 instances in their target groups.
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      # Under a minute, so that sweeps never overlap and a failed Spot warning returns within its two minutes.
      Timeout: 55
      Role: !GetAtt Role.Arn
      LoggingConfig:
        LogGroup: !Ref LogGroup
      Environment:
        Variables:
          TARGETSYNC_DRY_RUN: !Ref DryRun
          TARGETSYNC_TAG_KEY: !Ref TagKey
          TARGETSYNC_CLASSIC: !Ref Classic
          TARGETSYNC_SELECT_KEYS: !Ref SelectKeys
          TARGETSYNC_MAINTENANCE_LEAD: !Ref MaintenanceLead
          TARGETSYNC_GROUP_ROLES: !Ref GroupRoles
          TARGETSYNC_VERSION: 0.5.0
      # Only sweeps are invoked asynchronously, and the next one is a better retry.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Departures:
          Type: SQS
          Properties:
            Queue: !GetAtt DeparturesQueue.Arn
            # No batching window: on a quiet queue, any window can hold a message for 20 seconds.
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: 4
        Arrivals:
          Type: SQS
          Properties:
            Queue: !GetAtt ArrivalsQueue.Arn
            BatchSize: 1000
            MaximumBatchingWindowInSeconds: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: 2

  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [WithLogKey, !Ref LogKmsKeyArn, !Ref AWS::NoValue]

  Role:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [WithBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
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
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeLifecycleHooks
                  - ec2:DescribeInstances
                  - ec2:DescribeSpotInstanceRequests
                  - ec2:DescribeTags
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # ELB makes these reads with the rights of whoever registers a target.
              - Sid: ReadForElb
                Effect: Allow
                Action: ["ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"]
                Resource: "*"
              - Sid: WriteOptedInGroups
                Effect: Allow
                Action:
                  - elasticloadbalancing:DeregisterTargets
                  - elasticloadbalancing:RegisterTargets
                Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                Condition:
                  "Null":
                    aws:ResourceTag/targetsync:mode: "false"
                  StringNotEqualsIgnoreCase:
                    aws:ResourceTag/targetsync:mode: "off"
              - !If
                - WithClassic
                - Sid: ReadClassic
                  Effect: Allow
                  Action:
                    - elasticloadbalancing:DescribeInstanceHealth
                    - elasticloadbalancing:DescribeLoadBalancers
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithClassic
                - Sid: ReadForClassicElb
                  Effect: Allow
                  Action:
                    - ec2:DescribeAccountAttributes
                    - ec2:DescribeClassicLinkInstances
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeVpcClassicLink
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithClassic
                - Sid: WriteOptedInClassic
                  Effect: Allow
                  Action:
                    - elasticloadbalancing:DeregisterInstancesFromLoadBalancer
                    - elasticloadbalancing:RegisterInstancesWithLoadBalancer
                  Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*
                  Condition:
                    "Null":
                      aws:ResourceTag/targetsync:mode: "false"
                    StringNotEqualsIgnoreCase:
                      aws:ResourceTag/targetsync:mode: "off"
                - !Ref AWS::NoValue
              - !If
                - WithMaintenance
                - Sid: ReadScheduledEvents
                  Effect: Allow
                  Action: ["ec2:DescribeInstanceStatus"]
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithLenders
                - Sid: AssumeLendersRoles
                  Effect: Allow
                  Action: ["sts:AssumeRole"]
                  Resource: !Split [",", !Join ["", !Split [" ", !Ref GroupRoles]]]
                - !Ref AWS::NoValue
              - Sid: CompleteDrainHooks
                Effect: Allow
                Action: ["autoscaling:CompleteLifecycleAction"]
                # IAM cannot limit this to one hook's name.
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*
              - Sid: Queues
                Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: [!GetAtt ArrivalsQueue.Arn, !GetAtt DeparturesQueue.Arn]
              - Sid: Log
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt LogGroup.Arn
              # Whoever writes to an encrypted log needs its key, but only by way of CloudWatch Logs.
              - !If
                - WithLogKey
                - Sid: LogKey
                  Effect: Allow
                  Action: ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"]
                  Resource: !Ref LogKmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub logs.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  # The gate: the same binary, for callers who wait. It has no trigger and no alarm, since they get its errors.

  GateFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
    Properties:
      FunctionName: !Sub ${AWS::StackName}-gate
      Description: Waits until instances serve, or have drained.
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: 900
      Role: !GetAtt GateRole.Arn
      LoggingConfig:
        LogGroup: !Ref LogGroup
      Environment:
        Variables:
          TARGETSYNC_DRY_RUN: !Ref DryRun
          TARGETSYNC_TAG_KEY: !Ref TagKey
          TARGETSYNC_CLASSIC: !Ref Classic
          TARGETSYNC_SELECT_KEYS: !Ref SelectKeys
          TARGETSYNC_MAINTENANCE_LEAD: !Ref MaintenanceLead
          TARGETSYNC_GROUP_ROLES: !Ref GroupRoles
          TARGETSYNC_VERSION: 0.5.0
          # For `targetsync check`, which knows only the gate's name.
          TARGETSYNC_FUNCTION: !Ref Function
          # A forged event passes no floor, so the right to invoke the gate must not cover events.
          TARGETSYNC_EVENTS: "false"
      # CloudFormation's requests are asynchronous. A throttled Delete must not drain a live instance hours later.
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        MaximumEventAgeInSeconds: 300

  GateRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [WithBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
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
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - ec2:DescribeInstances
                  - ec2:DescribeSpotInstanceRequests
                  - ec2:DescribeTags
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # ELB makes these reads with the rights of whoever registers a target.
              - Sid: ReadForElb
                Effect: Allow
                Action: ["ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"]
                Resource: "*"
              - Sid: WriteOptedInGroups
                Effect: Allow
                Action:
                  - elasticloadbalancing:DeregisterTargets
                  - elasticloadbalancing:RegisterTargets
                Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                Condition:
                  "Null":
                    aws:ResourceTag/targetsync:mode: "false"
                  StringNotEqualsIgnoreCase:
                    aws:ResourceTag/targetsync:mode: "off"
              - !If
                - WithClassic
                - Sid: ReadClassic
                  Effect: Allow
                  Action:
                    - elasticloadbalancing:DescribeInstanceHealth
                    - elasticloadbalancing:DescribeLoadBalancers
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithClassic
                - Sid: ReadForClassicElb
                  Effect: Allow
                  Action:
                    - ec2:DescribeAccountAttributes
                    - ec2:DescribeClassicLinkInstances
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeVpcClassicLink
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithClassic
                - Sid: WriteOptedInClassic
                  Effect: Allow
                  Action:
                    - elasticloadbalancing:DeregisterInstancesFromLoadBalancer
                    - elasticloadbalancing:RegisterInstancesWithLoadBalancer
                  Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*
                  Condition:
                    "Null":
                      aws:ResourceTag/targetsync:mode: "false"
                    StringNotEqualsIgnoreCase:
                      aws:ResourceTag/targetsync:mode: "off"
                - !Ref AWS::NoValue
              - !If
                - WithMaintenance
                - Sid: ReadScheduledEvents
                  Effect: Allow
                  Action: ["ec2:DescribeInstanceStatus"]
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - WithLenders
                - Sid: AssumeLendersRoles
                  Effect: Allow
                  Action: ["sts:AssumeRole"]
                  Resource: !Split [",", !Join ["", !Split [" ", !Ref GroupRoles]]]
                - !Ref AWS::NoValue
              - Sid: WriteTheDrainTag
                Effect: Allow
                Action: ["ec2:CreateTags", "ec2:DeleteTags"]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  ForAllValues:StringEquals:
                    aws:TagKeys: ["targetsync:drain"]
                  # DeleteTags with no key deletes every tag, and would pass the condition above.
                  "Null":
                    aws:TagKeys: "false"
              - Sid: Log
                Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt LogGroup.Arn
              # Whoever writes to an encrypted log needs its key, but only by way of CloudWatch Logs.
              - !If
                - WithLogKey
                - Sid: LogKey
                  Effect: Allow
                  Action: ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"]
                  Resource: !Ref LogKmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub logs.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue

  # The queues

  DeparturesQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # Just above the function's timeout, so that a failed message comes back soon.
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  ArrivalsQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # Short enough that a failed `running` event returns twice while it still counts as new.
      VisibilityTimeout: 120
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  DeparturesQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeparturesQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt DeparturesQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt DownRule.Arn, !GetAtt SpotWarningRule.Arn, !GetAtt ScaleInRule.Arn]

  ArrivalsQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref ArrivalsQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt ArrivalsQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt RunningRule.Arn
                  - !GetAtt InServiceRule.Arn
                  - !GetAtt SpotFulfilledRule.Arn
                  - !GetAtt InstanceTagRule.Arn
                  - !If [WithSelectKeys, !GetAtt SelectTagRule.Arn, !Ref AWS::NoValue]
                  - !GetAtt GroupTagRule.Arn
                  - !If [WithClassic, !GetAtt ClassicTagRule.Arn, !Ref AWS::NoValue]

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt DownRule.Arn
                  - !GetAtt SpotWarningRule.Arn
                  - !GetAtt ScaleInRule.Arn
                  - !GetAtt RunningRule.Arn
                  - !GetAtt InServiceRule.Arn
                  - !GetAtt SpotFulfilledRule.Arn
                  - !GetAtt InstanceTagRule.Arn
                  - !If [WithSelectKeys, !GetAtt SelectTagRule.Arn, !Ref AWS::NoValue]
                  - !GetAtt GroupTagRule.Arn
                  - !If [WithClassic, !GetAtt ClassicTagRule.Arn, !Ref AWS::NoValue]

  # The rules. Each names this account and region, since a bus may carry events that others forward to it.

  DownRule:
    Type: AWS::Events::Rule
    Properties:
      Description: An instance stops or ends.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets:
        - Id: Departures
          Arn: !GetAtt DeparturesQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  SpotWarningRule:
    Type: AWS::Events::Rule
    Properties:
      Description: EC2 is about to reclaim an instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets:
        - Id: Departures
          Arn: !GetAtt DeparturesQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  ScaleInRule:
    Type: AWS::Events::Rule
    Properties:
      Description: A termination hook holds an instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - Id: Departures
          Arn: !GetAtt DeparturesQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  RunningRule:
    Type: AWS::Events::Rule
    Properties:
      Description: An instance runs.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [running]
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  InServiceRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Auto Scaling has launched an instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.autoscaling]
        detail-type: [EC2 Instance Launch Successful]
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  SpotFulfilledRule:
    Type: AWS::Events::Rule
    Properties:
      Description: A Spot request gets its instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.ec2]
        detail-type: [EC2 Spot Instance Request Fulfillment]
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  InstanceTagRule:
    Type: AWS::Events::Rule
    Properties:
      Description: One of targetsync's tags changes on an instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.tag]
        detail-type: [Tag Change on Resource]
        detail:
          service: [ec2]
          resource-type: [instance]
          changed-tag-keys:
            - !Ref TagKey
            - prefix: !Sub "${TagKey}:"
            - targetsync:drain
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  SelectTagRule:
    Type: AWS::Events::Rule
    Condition: WithSelectKeys
    Properties:
      Description: A tag by which groups may select changes on an instance.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.tag]
        detail-type: [Tag Change on Resource]
        detail:
          service: [ec2]
          resource-type: [instance]
          # People type a space after a comma, and no key holds one.
          changed-tag-keys: !Split [",", !Join ["", !Split [" ", !Ref SelectKeys]]]
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  GroupTagRule:
    Type: AWS::Events::Rule
    Properties:
      Description: One of targetsync's tags changes on a target group.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.tag]
        detail-type: [Tag Change on Resource]
        detail:
          service: [elasticloadbalancing]
          resource-type: [targetgroup]
          changed-tag-keys:
            - targetsync:mode
            - targetsync:labels
            - targetsync:min-healthy
            - targetsync:min-healthy-per-zone
            - targetsync:interface
            - targetsync:select
            - targetsync:admit
            - targetsync:rejoin
            - targetsync:ignore
            - targetsync:account
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  ClassicTagRule:
    Type: AWS::Events::Rule
    Condition: WithClassic
    Properties:
      Description: One of targetsync's tags changes on a Classic Load Balancer.
      State: ENABLED
      EventPattern:
        account: [!Ref AWS::AccountId]
        region: [!Ref AWS::Region]
        source: [aws.tag]
        detail-type: [Tag Change on Resource]
        detail:
          service: [elasticloadbalancing]
          resource-type: [loadbalancer]
          changed-tag-keys:
            - targetsync:mode
            - targetsync:labels
            - targetsync:min-healthy
            - targetsync:min-healthy-per-zone
            - targetsync:interface
            - targetsync:select
            - targetsync:admit
            - targetsync:rejoin
            - targetsync:ignore
            - targetsync:account
      Targets:
        - Id: Arrivals
          Arn: !GetAtt ArrivalsQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  SweepRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Repairs what lost events and manual changes have left.
      State: ENABLED
      ScheduleExpression: !Ref SweepSchedule
      Targets:
        - Id: Sweep
          Arn: !GetAtt Function.Arn
          RetryPolicy:
            MaximumRetryAttempts: 0
            MaximumEventAgeInSeconds: 60

  SweepPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Function
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt SweepRule.Arn

  # The alarms. docs/operations.md says what to do for each.

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event could not be delivered or handled, and is in the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt DeadLetterQueue.QueueName
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Invocations end in an error, a crash or a time-out.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # Lambda counts a batch with failed messages as a success, so this one has its own metric.
  FailuresAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Calls to AWS keep failing, or messages are not understood.
      Namespace: targetsync
      MetricName: Failures
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ProblemsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: WithProblemsAlarm
    Properties:
      AlarmDescription: No sweep has been free of problems that need a person. Run targetsync plan.
      Namespace: targetsync
      MetricName: SweepProblems
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      Statistic: Minimum
      Period: 60
      EvaluationPeriods: !Ref SweepAlarmMinutes
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # With a slower schedule most minutes have no sweep. Only a sweep with no problem keeps this alarm quiet.
      TreatMissingData: breaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # Where sweeps take the groups in turns, the clean turns would silence the other alarms. So one sighting is enough.
  PartialSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A sweep that could not reach every group met a fault in one. Run targetsync plan.
      Namespace: targetsync
      MetricName: PartialSweepFaults
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SweepAlarmMinutes
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeparturesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A departure has waited over 90 seconds, of the 120 that a Spot warning gives.
      # SQS leaves a message out of its age once it has been received three times, so the function reports those.
      Metrics:
        - Id: failed
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Maximum
            Metric:
              Namespace: targetsync
              MetricName: FailedDepartureAge
              Dimensions:
                - Name: FunctionName
                  Value: !Ref Function
        - Id: queued
          ReturnData: false
          MetricStat:
            Period: 60
            Stat: Maximum
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions:
                - Name: QueueName
                  Value: !GetAtt DeparturesQueue.QueueName
        - Id: age
          Expression: MAX([FILL(queued, 0), FILL(failed, 0)])
          ReturnData: true
      # Two deliveries of one message can be more than a minute apart.
      EvaluationPeriods: 3
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 90
      TreatMissingData: notBreaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NoSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has succeeded, so lost events are not being repaired.
      Namespace: targetsync
      MetricName: SweepCompleted
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SweepAlarmMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [WithTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: WithDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Changes and sweeps", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["targetsync", "Changes", "FunctionName", "${Function}"],
              ["targetsync", "DryRun", "FunctionName", "${Function}"],
              ["targetsync", "SweepCompleted", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Problems and holds in a run", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["targetsync", "Problems", "FunctionName", "${Function}"],
              ["targetsync", "SweepProblems", "FunctionName", "${Function}"],
              ["targetsync", "Holds", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "From event to write", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["targetsync", "EventToWrite", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Failures", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["targetsync", "Failures", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Oldest waiting event", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["targetsync", "FailedDepartureAge", "FunctionName", "${Function}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${DeparturesQueue.QueueName}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${ArrivalsQueue.QueueName}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Dead letters", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetterQueue.QueueName}"]]}}
        ]}

Outputs:
  FunctionName:
    Description: For `aws lambda invoke` and Terraform's aws_lambda_invocation.
    Value: !Ref Function
  FunctionArn:
    Value: !GetAtt Function.Arn
  GateFunctionName:
    Description: For the Terraform module terraform/gate, and for runbooks.
    Value: !Ref GateFunction
  GateFunctionArn:
    Description: The ServiceToken of a gate in a CloudFormation stack.
    Value: !GetAtt GateFunction.Arn
  RoleArns:
    Description: Those of the function and the gate, separated by a comma, for a lender to trust.
    Value: !Sub ${Role.Arn},${GateRole.Arn}
  LogGroupName:
    Value: !Ref LogGroup
  ArrivalsQueueArn:
    Value: !GetAtt ArrivalsQueue.Arn
  DeparturesQueueArn:
    Value: !GetAtt DeparturesQueue.Arn
  DeadLetterQueueArn:
    Value: !GetAtt DeadLetterQueue.Arn
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
