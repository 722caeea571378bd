AWSTemplateFormatVersion: "2010-09-09"
Description: A Systems Manager runbook that drains an instance, patches or reboots it, and waits until it serves again.

Resources:
  Runbook:
    Type: AWS::SSM::Document
    Properties:
      DocumentType: Automation
      DocumentFormat: YAML
      UpdateMethod: NewVersion
      TargetType: /AWS::EC2::Instance
      Content:
        schemaVersion: "0.3"
        description: Drains an instance, patches or reboots it, and waits until it serves again. It may be in no group.
        assumeRole: "{{ AutomationAssumeRole }}"
        parameters:
          InstanceId:
            type: String
          Operation:
            type: String
            default: Patch
            allowedValues: [Patch, Reboot]
          GateFunction:
            type: String
            default: targetsync-gate
          DrainSeconds:
            type: String
            default: "7200"
            description: It must cover the deregistration delay and the work. After a failure, the instance returns then.
          CallSeconds:
            type: String
            default: "240"
            description: How long one call of the gate waits. Automation gives a function 300 seconds at most.
          AllowOtherGroups:
            type: String
            default: "false"
            allowedValues: ["false", "true"]
            description: Go on though another manager's group lists the instance, and will drop requests.
          AutomationAssumeRole:
            type: String
            default: ""
            description: A role that may invoke the gate, run commands and reboot. The default is the caller's own rights.

        # A function's error may or may not fail its step. If it does, maxAttempts repeats the call. If it does not, the
        # loop does, and the branch after it goes on only with a reply that no error has.
        mainSteps:
          - name: WaitUntilDrained
            action: aws:loop
            inputs:
              MaxIterations: 16
              LoopCondition:
                Variable: "{{ Drain.Payload }}"
                Contains: GateTimedOut
              Steps:
                - name: Drain
                  action: aws:invokeLambdaFunction
                  timeoutSeconds: 290
                  maxAttempts: 16
                  inputs:
                    FunctionName: "{{ GateFunction }}"
                    InputPayload:
                      action: drain
                      instances: ["{{ InstanceId }}"]
                      for: "{{ DrainSeconds }}"
                      allow_other_groups: "{{ AllowOtherGroups }}"
                      timeout: "{{ CallSeconds }}"

          - name: CheckDrained
            action: aws:branch
            inputs:
              Choices:
                - Variable: "{{ Drain.Payload }}"
                  Contains: '"changes":'
                  NextStep: ChooseOperation
              Default: Fail

          - name: ChooseOperation
            action: aws:branch
            inputs:
              Choices:
                - Variable: "{{ Operation }}"
                  StringEquals: Reboot
                  NextStep: Reboot
              Default: Patch

          - name: Patch
            action: aws:runCommand
            timeoutSeconds: 3600
            nextStep: WaitUntilReady
            inputs:
              DocumentName: AWS-RunPatchBaseline
              InstanceIds: ["{{ InstanceId }}"]
              Parameters:
                Operation: Install
                RebootOption: RebootIfNeeded

          - name: Reboot
            action: aws:executeAwsApi
            inputs:
              Service: ec2
              Api: RebootInstances
              InstanceIds: ["{{ InstanceId }}"]

          # EC2 does not say when a reboot has begun.
          - name: LetTheRebootBegin
            action: aws:sleep
            inputs:
              Duration: PT60S

          - name: WaitUntilReady
            action: aws:loop
            inputs:
              MaxIterations: 4
              LoopCondition:
                Variable: "{{ Ready.Payload }}"
                Contains: GateTimedOut
              Steps:
                - name: Ready
                  action: aws:invokeLambdaFunction
                  timeoutSeconds: 290
                  maxAttempts: 4
                  inputs:
                    FunctionName: "{{ GateFunction }}"
                    InputPayload:
                      action: ready
                      instances: ["{{ InstanceId }}"]
                      allow_no_group: true
                      timeout: "{{ CallSeconds }}"

          - name: CheckReady
            action: aws:branch
            inputs:
              Choices:
                - Variable: "{{ Ready.Payload }}"
                  Contains: '"changes":'
                  NextStep: Done
              Default: Fail

          - name: Done
            action: aws:sleep
            isEnd: true
            inputs:
              Duration: PT1S

          # Automation has no step that only fails. This assertion always does, and unlike a script it needs no role.
          - name: Fail
            action: aws:assertAwsResourceProperty
            isEnd: true
            inputs:
              Service: sts
              Api: GetCallerIdentity
              PropertySelector: $.Account
              DesiredValues: ["The gate did not open. The last Drain or Ready step has its reason, in Payload."]

Outputs:
  RunbookName:
    Value:
      Ref: Runbook
