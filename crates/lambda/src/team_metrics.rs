//! `SweepProblems` for each team, as one more line of embedded metric format each.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::Value;

use super::metrics::line;
use targetsync_core::model::Team;
use targetsync_engine::reconcile::Report;

/// Each is billed as another metric, and anyone who can tag an instance can invent one.
const MOST_TEAMS: usize = 50;
const OTHER_TEAMS: &str = "(other)";
const NO_TEAM: &str = "(none)";
/// CloudWatch's limit on the value of a dimension.
const LONGEST_VALUE: usize = 1024;

pub fn documents(report: &Report, function: &str, now: SystemTime) -> Vec<Value> {
    if report.teams.is_empty() {
        return Vec::new();
    }
    let listed = BTreeMap::from_iter(report.teams.iter().take(MOST_TEAMS).map(|team| (team, dimension(team))));
    let mut counts = BTreeMap::from_iter(listed.values().map(|value| (value.as_str(), 0)));
    if let Some(first) = report.teams.iter().nth(MOST_TEAMS) {
        let (teams, first) = (report.teams.len(), first.name());
        let reason = format!("{MOST_TEAMS} of {teams} teams have a count; those from {first:?} on share {OTHER_TEAMS}");
        tracing::warn!(kind = "teams", teams, reason);
        counts.insert(OTHER_TEAMS, 0);
    }
    for problem in report.problems.iter().filter(|problem| !problem.kind.is_routine()) {
        let value = problem.whose.team.as_ref().map(|team| listed.get(team).map_or(OTHER_TEAMS, String::as_str));
        *counts.entry(value.unwrap_or(NO_TEAM)).or_default() += 1;
    }
    let document = |(team, count)| line(function, Some(team), &[("SweepProblems", "Count", Some(count))], now);
    counts.into_iter().map(document).collect()
}

/// CloudWatch drops a metric whose dimension is not printable ASCII.
fn dimension(team: &Team) -> String {
    let spell = |c: char| if (' '..='~').contains(&c) { c.to_string() } else { c.escape_unicode().to_string() };
    let mut value: String = team.name().chars().map(spell).collect();
    value.truncate(LONGEST_VALUE);
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use targetsync_core::model::{FLOOR_KEY, TEAM_KEY};
    use targetsync_engine::reconcile::Trigger;
    use targetsync_sim::{Action, Sim};

    fn counts(report: &Report) -> BTreeMap<String, u64> {
        let count = |line: &Value| (line["Team"].as_str().unwrap().into(), line["SweepProblems"].as_u64().unwrap());
        documents(report, "f", SystemTime::now()).iter().map(count).collect()
    }

    fn instance_of(sim: &Sim, team: &str, groups: &str) {
        let id = sim.world().instance(groups);
        sim.world().retag(&id, TEAM_KEY, team);
    }

    #[tokio::test(start_paused = true)]
    async fn a_problem_counts_for_its_groups_team_or_else_its_instances() {
        let sim = Sim::new();
        let [web, closed, broken] =
            [("web", "shared"), ("closed", ""), ("broken", "shared")].map(|(name, mode)| sim.world().group(name, mode));
        sim.world().instance("wbe");
        assert_eq!(counts(&sim.sweep().await), [].into(), "an account with no team pays for no metric");

        sim.world().tag_group(&web, TEAM_KEY, "quiet");
        sim.world().tag_group(&closed, TEAM_KEY, " Owners ");
        sim.world().tag_group(&broken, TEAM_KEY, "OWNERS");
        sim.world().tag_group(&broken, FLOOR_KEY, "many");
        instance_of(&sim, "guests", "closed web");
        instance_of(&sim, "é\n\"", "nowhere");
        let expected = [("(none)", 1), ("guests", 0), ("owners", 2), ("quiet", 0), ("\\u{e9}\\u{a}\"", 1)];
        let expected = BTreeMap::from(expected.map(|(team, count)| (team.to_owned(), count)));
        assert_eq!(counts(&sim.sweep().await), expected);
        assert_eq!(counts(&sim.run(&[Trigger::Plan]).await), [].into(), "a plan must silence no alarm");

        sim.world().weather.broken = Some((Action::Targets, Some(web), targetsync_core::model::FaultKind::Denied));
        assert_eq!(counts(&sim.sweep().await), expected, "one group's failure hides no team's problem");
    }

    #[tokio::test(start_paused = true)]
    async fn past_fifty_teams_the_rest_count_together() {
        let sim = Sim::new();
        (0..53).for_each(|number| instance_of(&sim, &format!("team-{number:02}"), "nowhere"));
        let counts = counts(&sim.sweep().await);
        assert_eq!((counts.len(), counts["team-49"], counts["(other)"]), (51, 1, 3));
    }
}
