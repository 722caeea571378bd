//! What a roll leaves behind, and the commands for going on and for taking its change back.

use std::collections::BTreeMap;

use humantime::format_duration;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::{Drain, DrainNote, InstanceId};
use targetsync_core::roll::{Outcome, Roll, Skip, Standing};
use targetsync_engine::cloud::Operator;

use super::print::Report;
use crate::args::Check;
use crate::{Context, far_deadline};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeftBy {
    /// The tag could not be read, or it is still this roll's mark. Only `undrain --force` is sure to end it.
    ThisRoll,
    AnotherRoll,
    /// The next roll takes such an instance first, and a plain `undrain` ends the drain.
    AFailure,
}

/// Those that this roll may have left, and those of other rolls, if they can be read.
pub async fn drains_left<C: Operator>(
    context: &Context<'_, C>,
    roll: &Roll<'_>,
    own_mark: &DrainNote,
) -> BTreeMap<InstanceId, (Drain, LeftBy)> {
    let Standing { outcomes, drains, .. } = roll.standing();
    let mut drains = BTreeMap::from_iter(drains.into_iter().map(|(id, drain)| (id, (drain, LeftBy::ThisRoll))));
    let unfinished = outcomes.iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Done | Outcome::Gone));
    let ids = Vec::from_iter(unfinished.map(|(id, _)| roll.current(id).clone()));
    let read = context.reconciler.with_reads(far_deadline(), async |reads| reads.candidates(&ids).await).await;
    for each in read.into_iter().flatten() {
        if each.is_ending() || (each.has_anothers_drain() && each.roll_mark().is_none()) {
            drains.remove(each.id());
        } else if let Some(mark) = each.roll_mark() {
            let by = if mark.roll == *own_mark { LeftBy::ThisRoll } else { LeftBy::AnotherRoll };
            drains.insert(each.id().clone(), (mark.lasts, by));
        } else if each.failed_mark().is_some() {
            drains.insert(each.id().clone(), (each.drain(), LeftBy::AFailure));
        }
    }
    drains
}

impl<C: Operator> Report<'_, C> {
    /// The instances whose command has run, or their successors.
    pub fn changed(&self) -> Vec<&InstanceId> {
        self.those(|outcome| matches!(outcome, Outcome::Done | Outcome::Unconfirmed | Outcome::Failed(_)))
    }

    /// The command for what is left. With a plan or a named change it is the same one, since that skips what is done.
    pub fn resume(&self) -> Option<String> {
        let (args, fleet) = (self.command.args, self.command.fleet());
        let left = self.those(|outcome| match outcome {
            Outcome::Untouched | Outcome::Failed(_) => true,
            Outcome::Unconfirmed => args.change.is_some(),
            Outcome::Done | Outcome::Gone | Outcome::Skipped => false,
        });
        let line = if args.plan.is_some() || (args.change.is_some() && !args.groups.is_empty()) {
            let groups = args.groups.iter().map(|group| ("--group", Some(group.text.clone())));
            let skips = fleet.skipped_as(Skip::Asked).map(|id| ("--skip", Some(id.to_string())));
            self.roll_of(&args.instances).with(groups.chain(skips))
        } else if left.is_empty() {
            return None;
        } else {
            self.roll_of(&left)
        };
        let alarms = args.alarms.iter().map(|alarm| ("--alarm", Some(alarm.name.clone())));
        let checks = args.checks.iter().map(|Check { text, .. }| ("--check", Some(text.clone())));
        let line = line.with([("--change", args.change.clone())]).with(alarms.chain(checks));
        Some(self.command.print(line.and(["--"]).and(&args.command).words()))
    }

    /// It has no alarm and no check, since the change may be what trips them. Without a plan, the user must add the command.
    pub fn take_back(&self) -> Option<String> {
        let (args, fleet) = (self.command.args, self.command.fleet());
        let changed = Vec::from_iter(self.changed().into_iter().chain(fleet.skipped_as(Skip::HasTheChange)));
        // A new name replaces the old, which would make a later roll skip an instance that lacks the change.
        let name = args.change.as_ref().map(|_| format!("undo-{}", self.id));
        let line = self.roll_of(&changed).with([("--change", name)]).and(["--"]);
        let line = line.and(args.command.iter().filter(|_| args.plan.is_some()));
        (!self.changed().is_empty()).then(|| self.command.print(line.words()))
    }

    fn those(&self, is_one: impl Fn(&Outcome) -> bool) -> Vec<&InstanceId> {
        let Standing { batches, outcomes, .. } = &self.standing;
        batches.iter().flatten().filter(|id| is_one(&outcomes[*id])).map(|id| self.roll.current(id)).collect()
    }

    fn roll_of(&self, instances: &[impl ToString]) -> CommandLine {
        let args = self.command.args;
        let words = std::iter::once("roll".into()).chain(instances.iter().map(ToString::to_string));
        // The next roll cannot know that this one has ended, and would wait for its marks to run out.
        let has_left_marks = self.drains.values().any(|(_, by)| *by == LeftBy::ThisRoll);
        CommandLine::targetsync(words)
            .and(args.plan.iter().flat_map(|plan| ["--plan".as_ref(), plan.as_os_str()]))
            .with([
                ("--resume", has_left_marks.then(|| self.id.into())),
                ("--batch", Some(args.batch.to_string())),
                ("--timeout", Some(format_duration(args.timeout).to_string())),
                ("--bake", args.bake.map(|bake| format_duration(bake).to_string())),
            ])
            .and(args.allow_other_groups.then_some("--allow-other-groups"))
            .and(self.is_json.then_some("--json"))
    }
}
