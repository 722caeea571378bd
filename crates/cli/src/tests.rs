//! Golden files of each command's output. `EXPECTORATE=overwrite make test-quick` rewrites them.

use std::collections::BTreeSet;

use super::*;
use targetsync_core::model::{
    CHANGE_KEY, DRAIN_KEY, Endpoint, Family, FaultKind, GROUPS_KEY, Host, Kind, LABELS_KEY, MODE_KEY, State, TEAM_KEY,
    Target, Write, ZONE_FLOOR_KEY, tags,
};
use targetsync_sim::{Action, LENDER, Request, Sim, ZONES};

async fn command(sim: &Sim, line: &str) -> Output {
    let cli = Cli::try_parse_from(["targetsync"].into_iter().chain(line.split(' '))).unwrap();
    origin(&cli, "us-east-1").enter();
    fastrand::seed(1);
    run(&sim.function, &Stack::default(), &cli).await.unwrap_or_else(Output::from)
}

async fn golden(sim: &Sim, name: &str, lines: &[&str]) {
    let mut transcript = String::new();
    for line in lines {
        let line = &line.replace("i-", "i-0000000000000000");
        let output = command(sim, line).await;
        let printed = anstream::adapter::strip_str(output.printed(line.contains("--json"))).to_string();
        let error = output.error.map(|error| format!("error: {error}\n")).unwrap_or_default();
        let status = if output.status == 0 { String::new() } else { format!("[exit {}]\n", output.status) };
        transcript += &format!("$ targetsync {line}\n{printed}{error}{status}\n");
        for advice in commands_in(&(printed + &error)) {
            follow(&sim.fork(), line, advice).await;
        }
    }
    expectorate::assert_contents(format!("../../tests/golden/{name}.txt"), &transcript);
}

/// Each command of ours that stands in backticks, without the program's name.
fn commands_in(text: &str) -> BTreeSet<&str> {
    text.split('`').skip(1).step_by(2).filter_map(|quoted| quoted.strip_prefix("targetsync ")).collect()
}

/// Runs a piece of advice, and then the command that gave it, which must have no more cause to.
async fn follow(sim: &Sim, line: &str, advice: &str) {
    // The advice about maintenance is for the time after EC2's work.
    sim.world().schedule.values_mut().for_each(|event| event.not_before -= Duration::from_secs(600));
    let followed = command(sim, advice).await;
    assert!(followed.error.is_none(), "`{advice}`, from `{line}`: {}", followed.error.unwrap());
    if advice.starts_with("adopt") {
        apply_tags(sim, followed);
    }
    let again = command(sim, line).await;
    let said = again.text + &again.error.map(|error| error.to_string()).unwrap_or_default();
    // This one only shows more.
    assert!(advice.starts_with("plan") || !said.contains(advice), "`{advice}` has not cured `{line}`:\n{said}");
}

/// Instances 1 to 9, each in another situation.
fn account() -> Sim {
    let sim = Sim::new();
    let mut world = sim.world();
    let lists = [
        Some("@edge, admin:8443"),
        None,
        Some("wbe"),
        Some("web"),
        Some("web legacy"),
        None,
        Some("web"),
        None,
        Some("web"),
    ];
    let [one, two, three, four, five, six, seven, eight, _nine] = lists.map(|list| world.instance(list));
    let (web, admin, legacy) =
        (world.group("web", "exclusive"), world.group("admin", "shared"), world.group("legacy", ""));
    world.tag_group(&web, LABELS_KEY, "edge");
    world.pool(&admin).group.balancer = None;
    world.edit(&two).request = Request::fulfilled(&[(GROUPS_KEY, "web")]);
    world.edit(&four).state = State::Stopped;
    world.edit(&five).sick = true;
    world.edit(&six).tags.extend(tags(&[("TargetSync:Groups", "web"), ("Name", "it's\x1b[2J\n${odd}")]));
    world.retag(&seven, DRAIN_KEY, "true");
    [&one, &two, &three, &four, &five].iter().for_each(|id| _ = world.seat(&web, id, None));
    [&two, &four, &five, &six, &eight].iter().for_each(|id| _ = world.seat(&legacy, id, None));
    world.seat(&legacy, &eight, 8080);
    world.seat(&admin, &one, 8443);
    world.seat(&admin, &eight, 9000);
    drop(world);
    sim
}

#[tokio::test(start_paused = true)]
async fn plan_and_sync() {
    golden(&account(), "plan", &["plan --detailed-exitcode", "plan --json", "sync", "plan --detailed-exitcode"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_team_sees_its_own() {
    let sim = Sim::new();
    let [payer, searcher, lost] = ["pay common", "common", "serach"].map(|list| sim.world().instance(list));
    let (pay, _) = {
        let mut world = sim.world();
        (world.group("pay", "shared"), world.group("common", "shared"))
    };
    sim.world().tag_group(&pay, TEAM_KEY, "Payments");
    for (id, team) in [(payer, "odd\x1b[2J"), (searcher, "search"), (lost, "search")] {
        sim.world().retag(&id, TEAM_KEY, team);
    }
    let plans = ["plan --team PAYMENTS --strict", "plan --team search --strict", "plan --team paymets"];
    golden(&sim, "teams", &[&plans[..], &["status --team payments", "status --team search"]].concat()).await;
}

#[tokio::test(start_paused = true)]
async fn lent_groups_show_their_account_and_an_unread_lender_fails_only_what_may_concern_it() {
    let sim = Sim::new().borrowing(&[LENDER]);
    let [both, local] = ["web edge", "web"].map(|list| sim.world().instance(list));
    let web = sim.world().group("web", "shared");
    let edge = sim.world().lent_group(LENDER, "edge");
    [(&web, &both), (&web, &local), (&edge, &both)].iter().for_each(|(at, id)| _ = sim.world().seat(at, id, None));
    golden(&sim, "lent", &["status", "explain i-1", "plan edge", "wait edge --healthy 1"]).await;
    sim.world().weather.lenders_down.insert(LENDER.into(), FaultKind::Denied);
    let lines = [
        "status",
        "status web",
        "status edge",
        "explain i-1",
        "plan",
        "plan web",
        "roll --group @all --dry-run -- true {}",
    ];
    golden(&sim.cold(), "lent-unread", &lines).await;
}

#[tokio::test(start_paused = true)]
async fn status() {
    golden(&account(), "status", &["status", "status LEGACY", "status admin --json", "status wbe", "status edge"])
        .await;
    golden(&Sim::new(), "status-empty", &["status"]).await;
}

#[tokio::test(start_paused = true)]
async fn status_points_out_an_empty_zone_only_where_traffic_cannot_cross() {
    let sim = Sim::new();
    for (name, is_cross_zone, zones) in
        [("crossing", true, &ZONES[..1]), ("lopsided", false, &ZONES[..1]), ("shifted", false, &ZONES)]
    {
        let mut world = sim.world();
        let group = world.group(name, "shared");
        world.pool(&group).is_cross_zone = is_cross_zone;
        world.tag_group(&group, ZONE_FLOOR_KEY, if is_cross_zone { "0" } else { "1" });
        for (id, zone) in world.serving(&group, zones.len(), name).iter().zip(zones) {
            world.edit(id).zone = zone;
        }
    }
    sim.world().shifted = Some(ZONES[1]);
    golden(&sim, "status-zones", &["status lopsided", "status crossing", "status shifted"]).await;
}

#[tokio::test(start_paused = true)]
async fn explain() {
    let lines = ["i-1", "i-2", "i-3", "i-4", "i-5", "i-6", "i-7", "i-9", "i-f", "i-3 --json"]
        .map(|rest| format!("explain {rest}"));
    golden(&account(), "explain", &lines.each_ref().map(String::as_str)).await;
}

#[tokio::test(start_paused = true)]
async fn explain_names_a_scheduled_event_and_its_window() {
    let (sim, hour) = (Sim::new().with_maintenance(), std::time::Duration::from_secs(3600));
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    sim.world().plan_maintenance(&fleet[0], hour / 60, Some(2 * hour));
    sim.world().plan_maintenance(&fleet[1], 48 * hour, None);
    golden(&sim, "maintenance", &["sync", "explain i-2", "explain i-3"]).await;
}

#[tokio::test(start_paused = true)]
async fn drain_and_undrain() {
    let lines = [
        "drain i-1 i-8",
        "drain i-1 --wait --timeout 10s",
        "drain i-1 --wait",
        "undrain i-1",
        "undrain i-7 --wait",
        "drain i-5 --wait",
        "drain i-2 --wait --force",
        "drain i-2 --wait --allow-other-groups --reason disk",
        "explain i-2",
        "undrain i-4 --wait",
    ];
    golden(&account(), "drain", &lines).await;
}

#[tokio::test(start_paused = true)]
async fn a_timed_drain_and_a_dry_run() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().serving(&web, 2, "web");
    let lines = [
        "drain i-2 i-3",
        "drain i-2 i-3 --dry-run",
        "drain i-2 i-3 --dry-run --force",
        "drain i-2 i-3 --for 30m --dry-run",
        "drain i-2 --for 30m",
        "drain i-3 --for 30m --timeout 20s",
        "explain i-2",
        "undrain i-2 --wait",
        "drain i-3 --for 1m --wait",
    ];
    golden(&sim, "drain-timed", &lines).await;
}

#[tokio::test(start_paused = true)]
async fn a_roll_shows_its_batches_or_is_refused_before_anything_is_written() {
    let sim = Sim::new();
    let (web, pair) = {
        let mut world = sim.world();
        let web = world.group("web", "shared");
        let fleet = world.serving(&web, 4, "web");
        world.tag_group(&web, ZONE_FLOOR_KEY, "1");
        fleet[2..].iter().for_each(|id| world.edit(id).zone = ZONES[1]);
        (web, world.group("pair", "shared"))
    };
    golden(&sim, "roll", &["roll --group web --batch 2 --dry-run -- sh patch.sh {}"]).await;
    sim.world().serving(&pair, 1, "pair");
    sim.world().serving(&web, 1, None);
    sim.world().serving(&web, 1, "web wbe");
    sim.world().edit(&"i-00000000000000009".parse().unwrap()).sick = true;
    sim.world().retag(&"i-00000000000000005".parse().unwrap(), DRAIN_KEY, "2027-01-15T09:00:00Z");
    let lines = [
        "roll i-3 i-4 i-5 --dry-run -- echo {}.internal reboot;halt",
        "roll i-3 --dry-run --json -- true",
        "roll i-4 i-5 --batch 2 -- true {}",
        "roll i-3 i-4 -- true site.yml",
        "roll i-4 i-5 -- true {zone}",
        "roll --group pair -- true",
        "roll i-2 i-8 -- true {}",
        "roll --group web -- true {}",
        "roll i-3 -- ./no-such-script",
        "roll i-3 --timeout 5m -- true",
        "roll --plan Cargo.toml -- true",
        "roll --plan Cargo.toml -- true apply",
        "roll --plan Cargo.toml -- true {}",
    ];
    golden(&sim, "roll-refused", &lines).await;
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn undrain_waits_for_a_pending_instance() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(1, "web");
    sim.world().edit(&fleet[0]).state = State::Pending;
    let starts = async {
        tokio::time::sleep(std::time::Duration::from_secs(40)).await;
        sim.world().edit(&fleet[0]).state = State::Running;
    };
    let line = format!("undrain {} --wait", fleet[0]);
    let (output, ()) = tokio::join!(command(&sim, &line), starts);
    assert!(output.text.ends_with("1 instance ready.\n") && sim.world().members(&web) == fleet, "{output:?}");
}

#[tokio::test(start_paused = true)]
async fn undrain_overrides_a_drain_tag_on_the_spot_request() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().fleet(1, "web");
    sim.world().edit(&fleet[0]).request = Request::fulfilled(&[(DRAIN_KEY, "true")]);
    assert!(command(&sim, &format!("undrain {} --wait", fleet[0])).await.error.is_none());
    assert_eq!(sim.world().members(&web), fleet);
}

#[tokio::test(start_paused = true)]
async fn auto_scaling() {
    let sim = Sim::new();
    let [web, own] = ["web", "own"].map(|name| sim.world().group(name, "shared"));
    sim.world().attached = Some(own.clone());
    for (list, state) in
        [(Some("web"), "InService"), (Some("web"), "Standby"), (Some("web"), "Pending:Wait"), (None, "InService")]
    {
        let mut world = sim.world();
        let id = world.instance(list);
        world.scale(&id, state);
        if state != "Pending:Wait" {
            [&web, &own].iter().for_each(|group| _ = world.seat(group, &id, None));
        }
    }
    golden(&sim, "auto-scaling", &["status", "explain i-4", "explain i-5", "explain i-6", "adopt web own"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_plan_of_some_groups_and_a_strict_one() {
    let lines = [
        "plan admin --strict",
        "plan legacy",
        "plan legacy --as exclusive --strict --detailed-exitcode",
        "plan wbe --json",
    ];
    let sim = account();
    golden(&sim, "plan-groups", &lines).await;
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_found_by_what_a_person_knows() {
    let sim = Sim::new();
    let [web, legacy] = [("web", "shared"), ("legacy", "")].map(|(name, mode)| sim.world().group(name, mode));
    let fleet = sim.world().serving(&web, 4, "web");
    sim.world().seat(&legacy, &fleet[0], None);
    fleet[1..].iter().for_each(|id| _ = sim.world().retag(id, "Name", "twin"));
    sim.world().edit(&fleet[3]).state = State::Terminated;
    sim.world().instance("");
    let lines = [
        "drain twin",
        "drain host-* --json",
        "drain 10.0.0.3 ip-10-0-0-3.ec2.internal --dry-run",
        "explain host-3",
        "drain host-3 --wait",
        "drain i-4 --wait --timeout 1s --json",
        "undrain host-7 --wait",
    ];
    golden(&sim, "lookup", &lines).await;
}

#[tokio::test(start_paused = true)]
async fn a_groups_own_rules() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    for (key, value) in [("select", "Role=web"), ("admit", "blue"), ("rejoin", "manual"), ("min-healthy", "2")] {
        sim.world().tag_group(&web, &format!("targetsync:{key}"), value);
    }
    let fleet = ["blue", "blue", "green"].map(|profile| {
        let mut world = sim.world();
        let id = world.instance(None);
        world.retag(&id, "Role", "web");
        world.edit(&id).profile = Some(profile);
        id
    });
    sim.world().seat(&web, &fleet[0], None);
    golden(&sim, "group-rules", &["status", "explain i-2", "explain i-3", "explain i-4", "undrain i-3 --wait"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_drain_names_a_shared_group_that_keeps_the_instance_as_a_stranger() {
    let sim = Sim::new();
    let groups = ["web", "other"].map(|name| sim.world().group(name, "shared"));
    let id = sim.world().instance(None);
    sim.world().tag_group(&groups[0], "targetsync:select", "Role=web");
    sim.world().retag(&id, "Role", "web");
    groups.iter().for_each(|group| _ = sim.world().seat(group, &id, None));
    let said = command(&sim, &format!("drain {id} --wait --force --allow-other-groups")).await.text;
    assert!(said.ends_with("1 instance drained, but traffic can still come from other.\n"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_waits_searches_every_group_however_many_there_are() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 2, "web");
    let former = sim.world().former_group_among(120, &fleet[0]);
    let said = command(&sim, &format!("drain {} --wait", fleet[0])).await.text;
    assert!(said.ends_with("1 instance out of every group.\n"), "{said}");
    let world = sim.world();
    assert_eq!(world.listing(&world.pools[&former]), []);
}

#[tokio::test(start_paused = true)]
async fn the_outputs_of_two_adoptions_apply_together() {
    let sim = Sim::new();
    let groups = [("a", ""), ("b", ""), ("both", "shared")].map(|(name, mode)| sim.world().group(name, mode));
    let id = sim.world().instance(None);
    groups.iter().for_each(|group| _ = sim.world().seat(group, &id, None));
    for output in [command(&sim, "adopt a").await, command(&sim, "adopt b").await] {
        apply_tags(&sim, output);
    }
    assert_eq!(command(&sim, "plan a b both --as exclusive").await.text, "No changes.\n");
}

fn apply_tags(sim: &Sim, adoption: Output) {
    let adoption: serde_json::Value = serde_json::from_str(&adoption.json.unwrap()).unwrap();
    for retag in adoption["instances"].as_array().unwrap() {
        for (key, value) in retag["tags"].as_object().unwrap() {
            assert!(value.as_str().unwrap().len() <= 256);
            sim.world().retag(&retag["instance"].as_str().unwrap().parse().unwrap(), key, value.as_str());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn wait() {
    let lines = ["wait web --healthy 4 --timeout 30s", "sync", "wait @edge --healthy 4", "wait web --healthy 1 --json"];
    golden(&account(), "wait", &lines).await;
}

#[tokio::test(start_paused = true)]
async fn adopt() {
    let lines = ["adopt legacy", "adopt legacy --format aws --profile it's", "adopt legacy --json", "adopt web"];
    let sim = account();
    golden(&sim, "adopt", &lines).await;
    assert_eq!(sim.world().count(Action::Write), 0);
}

#[tokio::test(start_paused = true)]
async fn adopt_proposes_ranges_that_spare_the_others_and_shut_out_no_member() {
    let sim = Sim::new();
    let web = sim.world().group_of(Kind::Ip(Family::V4), "web", "exclusive");
    let fleet = [(); 3].map(|()| sim.world().instance(None));
    for id in &fleet {
        sim.world().edit(id).profile = Some("web");
        sim.world().seat(&web, id, None);
    }
    for (address, zone) in [("10.0.0.200", None), ("192.168.4.9", Some("all")), ("192.168.5.1", Some("all"))] {
        let endpoint = Endpoint { host: Host::Address(address.parse().unwrap()), port: Some(80) };
        sim.world().write(Write::Register, &web, &[Target { endpoint, zone: zone.map(Into::into) }]).unwrap();
    }
    golden(&sim, "adopt-shared-ip", &["adopt web --format aws"]).await;

    let adoption = command(&sim, "adopt web").await;
    let proposed: serde_json::Value = serde_json::from_str(adoption.json.as_ref().unwrap()).unwrap();
    for (key, value) in proposed["groups"][0]["tags"].as_object().unwrap() {
        sim.world().tag_group(&web, key, value.as_str().unwrap());
    }
    apply_tags(&sim, adoption);
    assert_eq!(command(&sim, "plan").await.text, "No changes.\n");
}

#[tokio::test(start_paused = true)]
async fn a_roll_skips_whom_it_is_told_to_and_those_that_have_its_change() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 5, "web");
    sim.world().instance(None);
    fleet[..3].iter().for_each(|id| _ = sim.world().retag(id, CHANGE_KEY, "v2"));
    sim.world().retag(&fleet[2], DRAIN_KEY, "2099-01-01T00:00:00Z by roll-1: failed");
    let lines = [
        "roll --group web --change v2 --skip i-5 --dry-run -- echo {}",
        "roll i-2 i-3 --change v2 -- echo {}",
        "roll --group web --skip i-7 -- echo {}",
        "roll i-2 --skip i-2 -- echo {}",
        "status web",
    ];
    golden(&sim, "roll-skips", &lines).await;

    sim.world().retag(&fleet[0], DRAIN_KEY, "2099-01-01T00:00:00Z by roll-00000007");
    sim.sweep().await;
    golden(&sim, "roll-killed", &["explain i-2"]).await;
}

#[tokio::test(start_paused = true)]
async fn adopted_tags_leave_nothing_to_change() {
    let sim = Sim::new();
    let kinds = [(Kind::Instance(Family::V4), "web"), (Kind::Classic, "web"), (Kind::Ip(Family::V4), "by-address")];
    let groups = kinds.map(|(kind, name)| sim.world().group_of(kind, name, ""));
    let other = sim.world().group("other", "shared");
    let fleet = [(); 3].map(|()| sim.world().instance(None));
    sim.world().edit(&fleet[1]).request = Request::fulfilled(&[(GROUPS_KEY, "other")]);
    sim.world().retag(&fleet[2], "targetsync:groups:2", "other");
    for (id, group) in [(0, &groups[1]), (0, &other), (1, &groups[2]), (1, &other), (2, &other)] {
        sim.world().seat(group, &fleet[id], None);
    }
    (1..9).for_each(|port| _ = sim.world().seat(&groups[0], &fleet[2], port));

    apply_tags(&sim, command(&sim, "adopt web by-address").await);
    groups.iter().for_each(|group| sim.world().tag_group(group, MODE_KEY, "exclusive"));
    assert_eq!(command(&sim, "plan").await.text, "No changes.\n");
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_one_line_and_no_claim() {
    let sim = account();
    sim.world().weather.broken = Some((Action::Groups, None, FaultKind::Denied));
    golden(&sim, "denied", &["plan --detailed-exitcode", "status", "status --json"]).await;
}

#[test]
fn a_batch_is_aimed_at_an_instance_and_dated_now() {
    let mut batch = serde_json::from_str(include_str!("../../../events/sqs-batch.json")).unwrap();
    assert!(invoke::aim(&mut batch, &"i-0000abcd".parse().unwrap(), std::time::UNIX_EPOCH));
    let event: serde_json::Value = serde_json::from_str(batch["Records"][1]["body"].as_str().unwrap()).unwrap();
    assert_eq!([&event["detail"]["instance-id"], &event["time"]], ["i-0000abcd", "1970-01-01T00:00:00Z"]);
}

#[test]
fn a_usage_error_shows_control_characters_and_obeys_none() {
    let odd = "a\u{7}\u{9b}\u{202e}\r\nb";
    let flag = format!("--{odd}");
    for words in [&[odd][..], &["status", odd], &["drain", &flag], &["adopt", "web", "--format", odd]] {
        let words = || ["targetsync"].iter().chain(words).map(OsString::from);
        let said = harmless(&Cli::try_parse_from(words()).err().unwrap(), words()).to_string();
        assert!(said.contains(r"a\u{7}\u{9b}\u{202e}\r\nb") && said.is_ascii() && !said.contains('\r'), "{said}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_with_a_comma_is_one_instance_and_a_list_is_several() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 4, "web");
    ["web,blue", "web", "green", "other"]
        .iter()
        .zip(&fleet)
        .for_each(|(name, id)| _ = sim.world().retag(id, "Name", *name));
    let drained = async |words: &str| {
        let output = command(&sim, &format!("drain {words} --dry-run")).await;
        let named = fleet.iter().map(|id| output.text.contains(&id.to_string()));
        output.error.map_or(Ok(Vec::from_iter(named)), |error| Err(error.code))
    };
    assert_eq!(drained("web,blue").await, Ok(vec![true, false, false, false]));
    assert_eq!(drained("web,green").await, Ok(vec![false, true, true, false]));
    assert_eq!(
        drained(format!("{},", fleet[3]).repeat(20).trim_end_matches(',')).await,
        Ok(vec![false, false, false, true])
    );
    assert_eq!(drained(",").await, Err("NotFound".into()));
    sim.world().retag(&fleet[3], "Name", "blue");
    assert_eq!(drained("web,blue").await, Err("Ambiguous".into()));
}

#[tokio::test(start_paused = true)]
async fn status_counts_only_the_targets_that_get_traffic() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 4, "web");
    sim.world().scale(&fleet[0], "Terminating:Wait");
    fleet[1..].iter().for_each(|id| sim.world().edit(id).sick = true);
    assert!(command(&sim, "status").await.text.contains("Serving: 1 in us-east-1a"));
    sim.world().edit(&fleet[0]).sick = true;
    assert!(command(&sim, "status").await.text.contains("Serving: 4 in us-east-1a"), "ELB then sends to all");
}

#[tokio::test(start_paused = true)]
async fn status_advises_a_short_delay_for_spot_only_where_that_helps() {
    for (kind, advice) in [("app", "90 s or less"), ("net", "whatever the delay")] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        sim.world().pool(&web).group.balancer = Some(format!("arn:loadbalancer/{kind}/front/1").into());
        let id = sim.world().serving(&web, 1, "web").remove(0);
        sim.world().edit(&id).request = Request::fulfilled(&[]);
        let said = command(&sim, "status").await.text;
        assert!(said.contains(advice) && said.contains("90 s") == (kind == "app"), "{said}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_fills_in_its_host_and_keeps_a_name_as_text() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    let fleet = sim.world().serving(&web, 6, "web");
    for (id, name) in fleet.iter().zip([Some("{ip}; $(id)"), Some(" -oProxyCommand=x"), None, Some("host-6")]) {
        sim.world().retag(id, "Name", name);
    }
    let lines = [
        "roll i-2 --dry-run -- echo {name} ec2-user@{ip} {zone}/{}/{zone} ${ip}${name}",
        "roll i-2 -- echo --limit={name}",
        "roll i-2 -- {name}",
        "roll i-2 i-3 -- echo {name}",
        "roll i-2 i-4 -- echo {name}",
        "roll i-2 i-5 -- echo {name}",
        "roll --plan Cargo.toml -- true apply -var=host={ip}",
    ];
    golden(&sim, "roll-placeholders", &lines).await;
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_roll_shows_its_brakes_and_is_refused_by_one_that_could_not_work() {
    let sim = Sim::new();
    let web = sim.world().group("web", "shared");
    sim.world().serving(&web, 5, "web");
    sim.world().alarms.insert("web-5xx".into(), None);
    let line = "roll --group web --batch 1,40% --bake 5m --alarm web-5xx --dry-run -- sh patch.sh {name}";
    golden(&sim, "roll-brakes", &[line]).await;
    sim.world().ring("web-5xx");
    let lines = [
        "roll i-2 --alarm web-5xx --check true -- true",
        "roll i-2 --alarm arn:aws:cloudwatch:us-east-1:123456789012:alarm:wbe-5xx --dry-run -- true",
        "roll i-2 --alarm arn:aws:cloudwatch:eu-west-1:123456789012:alarm:web-5xx -- true",
        "roll i-2 --alarm arn:aws:cloudwatch:us-east-1:555555555555:alarm:web-5xx -- true",
        "roll i-2 --check ./no-such-check -- true",
        "roll i-2 --check {ip} -- true",
    ];
    golden(&sim, "roll-brakes-refused", &lines).await;
    assert_eq!([Action::Write, Action::TagWrite].map(|action| sim.world().count(action)), [0, 0]);
    let is_read = |check| Cli::try_parse_from(["targetsync", "roll", "web-1", "--check", check, "--", "true"]).is_ok();
    for check in [
        "",
        "echo 'a",
        "curl -s x | grep ok",
        "a; b",
        "a&&b",
        "a |b",
        "a\nb",
        "a\r\nb",
        "a 2>&1",
        "a $(b)",
        "a `b`",
        "a &",
    ] {
        assert!(!is_read(check), "{check}");
    }
    for check in ["sh -c 'a | b; c\nd'", "curl \"x?a=1&b=(2)\"", "find -exec a \\;", "a \\\n  b\n"] {
        assert!(is_read(check), "{check}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_shows_what_the_safe_defaults_hold_and_drain() {
    let sim = Sim::new();
    let [web, nlb] = ["web", "nlb"].map(|name| sim.world().group(name, "shared"));
    sim.world().pool(&nlb).is_cross_zone = false;
    for (group, list, size) in [(&web, "web", 1), (&web, "", 3), (&nlb, "nlb", 2), (&nlb, "", 1)] {
        sim.world().serving(group, size, list);
    }
    let ids = Vec::from_iter(sim.world().machines.keys().cloned());
    sim.world().retag(&ids[4], DRAIN_KEY, "yes");
    sim.world().edit(&ids[6]).zone = ZONES[1];
    golden(&sim, "plan-defaults", &["plan"]).await;
}

#[tokio::test(start_paused = true)]
async fn explain_calls_a_target_serving_only_if_it_gets_traffic() {
    for (is_sick, is_shifted, expected) in [(false, false, true), (false, true, false), (true, false, true)] {
        let sim = Sim::new();
        let web = sim.world().group("web", "shared");
        let only = sim.world().serving(&web, 1, "web").remove(0);
        sim.world().edit(&only).sick = is_sick;
        sim.world().shifted = is_shifted.then_some(ZONES[0]);
        let json = command(&sim, &format!("explain {only}")).await.json.unwrap();
        assert!(json.contains(&format!(r#""serving": {expected}"#)), "{json}");
        assert_eq!(json.contains("zonal shift"), is_shifted);
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_of_many_groups_takes_one_call_for_each() {
    let sim = Sim::new();
    for number in 0..100 {
        let (mut world, name) = (sim.world(), format!("g{number}"));
        let group = world.group(&name, "shared");
        world.serving(&group, 1, name.as_str());
    }
    let text = command(&sim, "status").await.text;
    assert!(text.contains("are left out") && !text.contains("per-zone"), "{text}");
    assert_eq!([Action::Targets, Action::Attributes].map(|action| sim.world().count(action)), [100, 0]);
    assert!(!command(&sim, "status g1").await.text.contains("are left out"));
    assert!(sim.world().count(Action::Attributes) > 0);
}
