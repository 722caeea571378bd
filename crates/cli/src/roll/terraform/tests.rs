//! Tables of plans, and what a roll makes of them.

use serde_json::{Value, json};

use super::*;

const REPLACE: &[&str] = &["delete", "create"];
const UPDATE: &[&str] = &["update"];
const NO_OP: &[&str] = &["no-op"];

fn vm(number: u8) -> Value {
    json!({"id": format!("i-0000000{number}"), "ami": "old", "type": "small", "private_ip": format!("10.0.0.{number}"), "tags": {}})
}

fn with(mut values: Value, edits: &Value) -> Value {
    edits.as_object().unwrap().iter().for_each(|(key, value)| values[key] = value.clone());
    values
}

/// An edit to `"?"` makes the attribute unknown.
fn change(address: &str, actions: &[&str], before: &Value, edits: Value) -> Value {
    let (mut after, mut unknown) = (with(before.clone(), &edits), json!({}));
    if actions.contains(&"create") {
        after["id"] = "?".into();
    }
    after.as_object_mut().into_iter().for_each(|all| {
        all.retain(|key, value| {
            *value != "?" || {
                unknown[key] = true.into();
                false
            }
        })
    });
    let change = json!({"actions": actions, "before": before, "after": after, "after_unknown": unknown});
    json!({"address": address, "type": address.rsplit('.').nth(1).unwrap(), "change": change})
}

fn plan(changes: &[Value]) -> Plan {
    Plan::parse(&json!({"format_version": "1.2", "resource_changes": changes}).to_string()).unwrap()
}

fn web(actions: &[&str], before: &Value, edits: Value) -> Value {
    change("aws_instance.web", actions, before, edits)
}

#[track_caller]
fn expect(approved: &[Value], planned: &[Value], expected: &str) {
    let said = match check::check(&plan(approved), &plan(planned), &["aws_instance.web"].into()) {
        Ok(changed) if changed.is_empty() => "to do".to_owned(),
        Ok(_) => "done".to_owned(),
        Err(what) => what,
    };
    assert!(said.starts_with(expected), "expected {expected:?}, and got {said:?}");
}

#[test]
fn a_batchs_plan_must_make_the_approved_change_or_show_it_made() {
    let (old, large, new_image) = (&vm(1), || json!({"type": "large"}), || json!({"ami": "new", "private_ip": "?"}));
    let (resize, replace) = (web(UPDATE, old, large()), web(REPLACE, old, new_image()));
    let successor = &with(vm(2), &json!({"ami": "new"}));
    let marked = &with(vm(1), &json!({"tags": {"targetsync:drain": "true"}}));
    let unknown_script = web(UPDATE, old, json!({"user_data": "?"}));
    for (approved, planned, expected) in [
        (&resize, resize.clone(), "to do"),
        (&resize, web(UPDATE, &with(vm(1), &json!({"private_ip": "10.9.9.9"})), large()), "to do"),
        (&resize, web(NO_OP, &with(vm(1), &large()), json!({})), "done"),
        (
            &resize,
            web(NO_OP, old, json!({})),
            r#"gives aws_instance.web the type "small", and the approved plan "large""#,
        ),
        (&resize, web(UPDATE, old, json!({"type": "huge"})), r#"gives aws_instance.web the type "huge""#),
        (
            &resize,
            web(UPDATE, old, json!({"type": "large", "monitoring": true})),
            "gives aws_instance.web the monitoring true",
        ),
        (&resize, web(REPLACE, old, large()), "would replace aws_instance.web, and the approved plan would update it"),
        (&resize, web(&["create"], &Value::Null, large()), "would create"),
        (&resize, web(UPDATE, marked, json!({"type": "large", "tags": {}})), "would delete targetsync:drain"),
        (&resize, change("aws_instance.other", NO_OP, old, json!({})), "has no aws_instance.web"),
        (&unknown_script, web(UPDATE, old, json!({"user_data": "x"})), "to do"),
        (&unknown_script, web(NO_OP, old, json!({})), "would not change"),
        (&unknown_script, web(NO_OP, &with(vm(1), &json!({"user_data": "x"})), json!({})), "done"),
        (&replace, web(&["create", "delete"], old, json!({"ami": "new"})), "to do"),
        (&replace, web(&["create"], &Value::Null, json!({"ami": "new", "type": "small"})), "to do"),
        (&replace, web(REPLACE, old, json!({})), r#"gives aws_instance.web the ami "old""#),
        (&replace, web(NO_OP, successor, json!({})), "done"),
        (&replace, web(NO_OP, &vm(2), json!({})), r#"gives aws_instance.web the ami "old""#),
        (&replace, web(REPLACE, successor, json!({})), "would replace aws_instance.web once more"),
        (&web(REPLACE, old, json!({})), web(NO_OP, old, json!({})), "would not change"),
    ] {
        expect(std::slice::from_ref(approved), &[planned], expected);
    }
}

#[test]
fn any_other_change_must_have_been_approved_too() {
    let (resize, rules) = (web(UPDATE, &vm(1), json!({"type": "large"})), &json!({"id": "sg-1", "ports": [80]}));
    let group = |actions, ports: Value| change("aws_security_group.web", actions, rules, json!({"ports": ports}));
    let half_known =
        with(group(UPDATE, json!([null, 443]))["change"].clone(), &json!({"after_unknown": {"ports": [true, false]}}));
    let half_known = with(group(UPDATE, json!([])), &json!({"change": half_known}));
    let deposed = with(group(&["delete"], json!([])), &json!({"deposed": "00000001"}));
    for (approved, planned, expected) in [
        (group(UPDATE, json!([443])), group(UPDATE, json!([443])), "to do"),
        (group(UPDATE, json!([443])), group(NO_OP, json!([80])), "to do"),
        (group(UPDATE, json!("?")), group(UPDATE, json!([22])), "to do"),
        (half_known.clone(), group(UPDATE, json!([443, 8080])), "to do"),
        (half_known, group(UPDATE, json!([22, 8080])), "gives aws_security_group.web another ports"),
        (group(UPDATE, json!([443])), group(UPDATE, json!([443, 22])), "gives aws_security_group.web another ports"),
        (
            group(NO_OP, json!([80])),
            group(UPDATE, json!([22])),
            "would update aws_security_group.web, and the approved plan would not",
        ),
        (group(UPDATE, json!([443])), group(REPLACE, json!([443])), "would replace"),
        (group(REPLACE, json!([443])), group(&["delete"], json!([])), "would destroy"),
        (group(REPLACE, json!([443])), deposed.clone(), "to do"),
        (group(UPDATE, json!([443])), deposed, "would destroy"),
    ] {
        expect(&[resize.clone(), approved], &[resize.clone(), planned], expected);
    }
}

#[test]
fn no_sensitive_value_is_printed() {
    for (key, marked_in) in [("password", 0), ("password", 1), ("user_data", 2)] {
        let mut plans = ["s3cret", "0ther"].map(|value| web(UPDATE, &vm(1), json!({key: value})));
        plans
            .get_mut(marked_in)
            .into_iter()
            .for_each(|each| each["change"]["after_sensitive"] = json!({"elsewhere": true}));
        expect(&plans[..1], &plans[1..], &format!("gives aws_instance.web another {key} than the approved plan"));
    }
}

#[test]
fn a_batch_takes_what_holds_its_instances_and_no_others() {
    let holder = |address, value: Value| change(address, REPLACE, &json!({"value": value}), json!({}));
    let plan = plan(&[
        change("aws_instance.a", REPLACE, &with(vm(1), &json!({"ipv6_addresses": ["2001:db8::1"]})), json!({})),
        change("aws_instance.b", NO_OP, &vm(2), json!({})),
        change("aws_instance.bastion", UPDATE, &vm(3), json!({"user_data": "10.0.0.1"})),
        holder("aws_volume_attachment.id", json!("i-00000001")),
        holder("aws_route53_record.address", json!(["10.0.0.1"])),
        holder("aws_route53_record.ipv6", json!(["2001:db8::1"])),
        holder("null_resource.script", json!("#!/bin/sh\n10.0.0.1:22 <x>")),
        holder("aws_route53_record.another", json!(["10.0.0.10"])),
        holder("aws_route53_record.both", json!(["10.0.0.1", "10.0.0.2"])),
        holder("module.gate.aws_lambda_invocation.gate", json!("i-00000001")),
        change("aws_eip.unchanged", NO_OP, &json!({"instance": "i-00000001"}), json!({})),
    ]);
    let belongings = Belongings::of(&plan);
    let own =
        ["aws_route53_record.address", "aws_route53_record.ipv6", "aws_volume_attachment.id", "null_resource.script"];
    assert_eq!(belongings.of_one("aws_instance.a", &["aws_instance.a"].into()), own.into());
    assert_eq!(
        belongings.of_one("aws_instance.b", &["aws_instance.a", "aws_instance.b"].into()),
        ["aws_route53_record.both"].into()
    );
}

#[test]
fn only_a_change_that_interrupts_an_instance_and_brings_it_back_is_rolled() {
    for (actions, edits, expected) in [
        (UPDATE, json!({"type": "large"}), (true, true)),
        (UPDATE, json!({"user_data": "?"}), (true, true)),
        (UPDATE, json!({"tags": {"a": "b"}, "tags_all": "?"}), (false, false)),
        (UPDATE, json!({"tags": {"a": "b"}, "public_ip": "?", "public_dns": "?"}), (false, false)),
        (REPLACE, json!({}), (true, true)),
        (&["delete"], json!({}), (true, false)),
        (NO_OP, json!({}), (false, false)),
    ] {
        let resource = plan(&[web(actions, &vm(1), edits.clone())]).resources.remove(0);
        assert_eq!((resource.is_interrupted(), resource.is_to_roll()), expected, "{actions:?} {edits}");
    }
}

fn program(words: &str, settings: &[(&str, &str)]) -> Result<Program, String> {
    let setting = |name: &str| settings.iter().find(|(each, _)| *each == name).map(|(_, value)| value.to_string());
    Program::new(&Vec::from_iter(words.split(' ').map(OsString::from)), setting, std::time::Duration::from_secs(9))
}

#[test]
fn each_option_reaches_the_commands_that_take_it() {
    let file = Path::new("FILE");
    for (words, with_variables, expected) in [
        (
            "tofu -chdir=x apply -auto-approve -var a=apply --var-file=f -parallelism 3 -json -lock-timeout=1m",
            false,
            [
                "tofu -chdir=x plan -out=FILE -var a=apply --var-file=f -parallelism 3 -lock-timeout=1m -target=t",
                "tofu -chdir=x show -json FILE",
                "tofu -chdir=x apply -parallelism 3 -json -lock-timeout=1m FILE",
            ],
        ),
        (
            "terragrunt apply --working-dir web --non-interactive -var=a=b -refresh=false",
            true,
            [
                "terragrunt plan -out=FILE --working-dir web --non-interactive -var=a=b -refresh=false -lock-timeout=9s -target=t",
                "terragrunt show -json --working-dir web --non-interactive -var=a=b FILE",
                "terragrunt apply --working-dir web --non-interactive -var=a=b -lock-timeout=9s FILE",
            ],
        ),
    ] {
        let it = program(words, &[]).unwrap();
        let lines =
            [it.plan(file, ["-target=t".into()]), it.show(file, with_variables), it.apply(file, with_variables)];
        assert_eq!(lines.map(|line| line.words.join(" ".as_ref())), expected);
    }
    for (words, expected) in [
        ("apply", "the word apply"),
        ("terraform plan", "the word apply"),
        ("terraform apply -auto-approve saved.plan", "leave \"saved.plan\" out"),
        ("terragrunt run --all apply", "one Terragrunt unit"),
    ] {
        assert!(program(words, &[]).err().unwrap().contains(expected), "{words}");
    }
}

#[test]
fn options_in_the_environment_stay_there_and_reach_the_same_commands() {
    let settings = [
        ("TF_CLI_ARGS", "-input=false -lock-timeout=5s"),
        ("TF_CLI_ARGS_plan", "-detailed-exitcode -out x -lock=false -var 'a=b c'"),
        ("TF_CLI_ARGS_apply", "-auto-approve -var-file=f"),
    ];
    let (it, file) = (program("terraform apply", &settings).unwrap(), Path::new("FILE"));
    for (launch, expected) in [
        (it.plan(file, []), "-lock=false|-var|a=b c|-var-file=f|-input=false|-lock-timeout=5s"),
        (it.show(file, false), ""),
        (it.apply(file, true), "-var|a=b c|-var-file=f|-input=false|-lock-timeout=5s"),
    ] {
        assert_eq!(launch.settings[0], ("TF_CLI_ARGS".into(), String::new()));
        assert_eq!(shlex::split(&launch.settings[1].1).unwrap().join("|"), expected);
        assert!(launch.words.len() <= 4);
    }
}

#[test]
fn an_instance_is_untouched_only_if_all_of_its_change_is_still_pending() {
    let (old, both) =
        (&with(vm(1), &json!({"instance_state": "running"})), || json!({"type": "large", "user_data": "x"}));
    let failed = plan(&[web(UPDATE, old, both())]).resources.remove(0);
    for (later, expected) in [
        (web(UPDATE, old, both()), true),
        (web(UPDATE, &with(old.clone(), &json!({"tags": {"a": "b"}})), both()), true),
        (web(UPDATE, &with(old.clone(), &json!({"instance_state": "stopped"})), both()), false),
        (web(UPDATE, &with(old.clone(), &json!({"type": "large"})), both()), false),
        (web(UPDATE, &with(old.clone(), &json!({"id": "i-00000002"})), both()), false),
        (web(&["create"], &Value::Null, both()), false),
    ] {
        assert_eq!(failed.is_still_pending_in(&plan(std::slice::from_ref(&later)).resources[0]), expected, "{later}");
    }
}

#[test]
fn a_plan_that_is_cut_short_knows_the_instances_that_it_lacks() {
    let stored = |address, number| json!({"address": address, "type": "aws_instance", "values": vm(number)});
    let child =
        json!({"resources": [stored("module.api.aws_instance.this", 2), {"address": "other.x", "values": {"id": 1}}]});
    for (errored, version, expected) in [(true, "1.9.8", (1, false)), (false, "1.10.0-rc1", (0, true))] {
        let plan = json!({
            "format_version": "1.2", "terraform_version": version, "errored": errored,
            "checks": [{"address": {"type": "aws_lambda_invocation"}, "status": "fail"}],
            "resource_changes": [web(NO_OP, &vm(1), json!({}))],
            "prior_state": {"values": {"root_module": {"resources": [stored("aws_instance.web", 1)], "child_modules": [child]}}},
        });
        let plan = Plan::parse(&plan.to_string()).unwrap();
        assert_eq!((plan.lacking.len(), plan.is_applied_with_variables), expected);
    }
}

#[test]
fn what_is_no_plan_is_told_for_what_it_is() {
    let of = |change: Value| json!({"format_version": "1.2", "resource_changes": [change]}).to_string();
    let no_values =
        json!({"address": "aws_instance.web", "type": "aws_instance", "change": {"actions": UPDATE, "before": vm(1)}});
    for (text, expected) in [
        (" ", "is empty"),
        ("{\"@level\":\"info\"}\n{\"@level\":\"info\"}", "terraform plan -json"),
        ("Terraform will perform", "not a plan in JSON"),
        ("[command]/bin/terraform-bin show -json plan\n{}\n::debug::exitcode: 0", "terraform_wrapper"),
        (r#"{"format_version": "1.2", "resource_changes": [{"#, "not a plan in JSON"),
        (r#"{"version": 4, "resources": []}"#, "not what `terraform show -json` prints"),
        (r#"{"format_version": "1.0", "values": {}}"#, "is a state"),
        (r#"{"format_version": "2.0", "planned_values": {}}"#, "only 1.x"),
        (r#"{"format_version": "1.2", "planned_values": {}, "errored": true}"#, "ended in an error"),
        (&of(web(REPLACE, &json!({"id": "web"}), json!({}))), "no readable instance ID for aws_instance.web"),
        (&of(no_values), "no readable values for aws_instance.web"),
        (&of(json!({"address": 1})), "a change that cannot be read"),
    ] {
        assert!(Plan::parse(text).unwrap_err().contains(expected), "{text}");
    }
    assert!(Plan::parse(r#"{"format_version": "1.2", "planned_values": {}}"#).unwrap().resources.is_empty());
}

#[test]
fn a_plan_that_has_failed_is_taken_only_if_gates_alone_have_failed_it() {
    let (gate, other) = ("aws_lambda_invocation", "aws_instance");
    for (checks, is_taken) in [
        (&[(gate, "fail"), (other, "pass")][..], true),
        (&[(gate, "fail"), (other, "fail")], false),
        (&[(gate, "unknown")], false),
    ] {
        let checks =
            Vec::from_iter(checks.iter().map(|(kind, status)| json!({"address": {"type": kind}, "status": status})));
        let plan = json!({"format_version": "1.2", "planned_values": {}, "errored": true, "checks": checks});
        assert_eq!(Plan::parse(&plan.to_string()).is_ok(), is_taken, "{plan}");
    }
}
