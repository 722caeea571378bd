AWSTemplateFormatVersion: "2010-09-09"
Description: A web service whose instances join their group by a tag, and are replaced with no dropped request.

Parameters:
  GateFunctionArn:
    Type: String
    Description: That output of the targetsync stack.
  VpcId:
    Type: AWS::EC2::VPC::Id
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Two subnets of that VPC, in different zones.
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: An image with Python 3. A new one replaces the instances.

Resources:
  # The load balancer and the instances reach each other, and nothing reaches them from outside.
  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The example service
      VpcId: !Ref VpcId

  Ingress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt SecurityGroup.GroupId
      SourceSecurityGroupId: !GetAtt SecurityGroup.GroupId
      IpProtocol: tcp
      FromPort: 80
      ToPort: 80

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Scheme: internal
      Subnets: !Ref SubnetIds
      SecurityGroups: [!GetAtt SecurityGroup.GroupId]

  # It lists no Targets: the instances' tags fill it.
  Group:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref VpcId
      Protocol: HTTP
      Port: 80
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      TargetGroupAttributes:
        - Key: deregistration_delay.timeout_seconds
          Value: "30"
      Tags:
        - Key: targetsync:mode
          Value: exclusive

  # A group with no listener has no health checks for a gate to wait on, so each gate depends on this.
  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTP
      Port: 80
      DefaultActions:
        - Type: forward
          TargetGroupArn: !Ref Group

  FirstServer:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !Ref ImageId
      InstanceType: t3.micro
      SubnetId: !Select [0, !Ref SubnetIds]
      SecurityGroupIds: [!GetAtt SecurityGroup.GroupId]
      UserData:
        Fn::Base64: |
          #!/bin/sh
          systemd-run python3 -m http.server 80 --directory /srv
      Tags:
        - Key: targetsync:groups
          Value: !GetAtt Group.TargetGroupName

  FirstGate:
    Type: Custom::Gate
    DependsOn: [Listener, Ingress]
    Properties:
      ServiceToken: !Ref GateFunctionArn
      ServiceTimeout: 900
      Instance: !Ref FirstServer

  SecondServer:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: !Ref ImageId
      InstanceType: t3.micro
      SubnetId: !Select [1, !Ref SubnetIds]
      SecurityGroupIds: [!GetAtt SecurityGroup.GroupId]
      UserData:
        Fn::Base64: |
          #!/bin/sh
          systemd-run python3 -m http.server 80 --directory /srv
      Tags:
        - Key: targetsync:groups
          Value: !GetAtt Group.TargetGroupName

  SecondGate:
    Type: Custom::Gate
    DependsOn: [Listener, Ingress]
    Properties:
      ServiceToken: !Ref GateFunctionArn
      ServiceTimeout: 900
      Instance: !Ref SecondServer

Outputs:
  GroupName:
    Value: !GetAtt Group.TargetGroupName
