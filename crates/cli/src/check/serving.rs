//! `check`'s questions about members that get no traffic, though no tag or target has a problem.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::SystemTime;

use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Directory, Drain, Health, Readiness, Registration, State};
use targetsync_core::plan::{Candidate, Decision, Ruling};
use targetsync_engine::reconcile::View;

use super::answer::{Answer, Question};

const SERVING: Question = Question("serving");
const DRAINS: Question = Question("drains");

pub fn groups(directory: &Directory, views: &[View]) -> Vec<Answer> {
    let findings = views.iter().filter_map(|view| Some(shortfall(directory, view)?.about(view.read.group.name())));
    SERVING.sum_up(findings, "in each group that must be healthy, at least half of the running members serve")
}

fn shortfall(directory: &Directory, View { read, decisions, .. }: &View) -> Option<Answer> {
    let needs_no_health = directory.policy(&read.group.id).is_some_and(|it| it.ready == Ok(Readiness::Registered));
    if !read.group.has_balancer() || needs_no_health {
        return None;
    }
    let is_a_member = |each: &&Rc<Candidate>| !each.is_departing() && !each.ports_in(&read.group, directory).is_empty();
    let running = read.candidates.iter().filter(is_a_member).filter(|each| each.instance.state == State::Running);
    let running = BTreeSet::from_iter(running.map(|each| each.id()));
    let count = |counts: fn(&Registration) -> bool| {
        let endpoints = BTreeSet::from_iter(read.targets.iter().filter(|it| counts(it)).map(|it| &it.target.endpoint));
        let instances = |are_in: bool| {
            let is_such = |each: &&Decision| each.endpoint().is_some_and(|it| endpoints.contains(it)) == are_in;
            let wanted = decisions.iter().filter(|each| are_in || each.ruling == Ruling::Member);
            BTreeSet::from_iter(wanted.filter(is_such).flat_map(|each| &each.instance))
        };
        // A member that fails on one of its ports does not serve.
        instances(true).difference(&instances(false)).filter(|id| running.contains(*id)).count()
    };
    let serving = count(Registration::serves_in_good_health);
    let reason = format!("only {serving} of its {} running members serve", running.len());
    let status = CommandLine::targetsync(["status", read.group.id.in_full()]);
    if 2 * serving >= running.len() {
        None
    } else if 2 * count(|listed| listed.serves_in_good_health() || listed.health == Health::Initial) >= running.len() {
        Some(
            SERVING
                .warn(format!("{reason}, and others await their first health checks"), "check again in a few minutes"),
        )
    } else {
        Some(SERVING.fail(reason, format!("see why with `{status}`")))
    }
}

/// Nothing ends these for weeks, or ever.
pub fn drains(directory: &Directory, fleet: &[Rc<Candidate>], now: SystemTime) -> Vec<Answer> {
    let running = fleet.iter().filter(|each| each.instance.state == State::Running && each.asks_for_a_group(directory));
    let findings = running.filter_map(|each| {
        let reason = match each.drain() {
            until if each.failed_mark().is_some() => format!("it has failed in a roll, and is drained until {until}"),
            Drain::Indefinite => "it is drained, with no end".into(),
            until if until > Drain::until(now + Drain::LONGEST) => format!("it is drained until {until}"),
            _ => return None,
        };
        let undrain = CommandLine::about(each.id(), "undrain", &["--wait"]);
        let who = each.instance.name().map_or(each.id().to_string(), |name| format!("{} ({name})", each.id()));
        Some(DRAINS.warn(reason, format!("end the instance or, once it is fit to serve, run `{undrain}`")).about(who))
    });
    DRAINS.sum_up(findings, "no drain is left without an end, or by a roll that has failed")
}
