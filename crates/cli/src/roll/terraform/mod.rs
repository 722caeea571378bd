//! A roll of a Terraform plan. It never guesses what `-target` does: each batch is planned, checked, and applied as planned.

mod check;
mod plan;
mod program;
mod targets;
#[cfg(test)]
mod tests;
mod values;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use targetsync_core::model::InstanceId;
use targetsync_core::roll::WorkResult;
use tempfile::TempDir;

pub use self::plan::{Plan, Resource};
use self::program::Program;
use self::targets::Belongings;
use super::process::{Runner, quoted};
use crate::args::RollArgs;
use crate::output::Error;
use crate::text_file::TextFile;

const LARGEST_PLAN: usize = 1 << 30;

/// The file that `--plan` names.
pub fn read_file(path: &Path) -> Result<TextFile, Error> {
    TextFile::read(path, LARGEST_PLAN, "the plan is over the limit of 1 GB")
}

pub struct Terraform<'a> {
    pub approved: Plan,
    belongings: Belongings,
    planner: Planner<'a>,
    /// For each instance of the roll, its address in the plans.
    pub addresses: BTreeMap<InstanceId, String>,
    /// What is at each address, by the latest plan. `None` if there is no instance.
    current: RefCell<BTreeMap<String, Option<InstanceId>>>,
    latest: RefCell<Rc<Plan>>,
    /// The addresses whose changes have been applied.
    applied: RefCell<BTreeSet<String>>,
}

/// Runs Terraform. Plan files hold secrets, so they lie in a private folder that goes when this is dropped.
struct Planner<'a> {
    program: Program,
    runner: &'a Runner,
    folder: TempDir,
}

impl<'a> Terraform<'a> {
    pub async fn open(file: TextFile, path: &Path, args: &RollArgs, runner: &'a Runner) -> Result<Self, Error> {
        let program = Program::new(&args.command, |name| std::env::var(name).ok(), args.timeout);
        let planner =
            Planner { program: program.map_err(|why| Error::new("BadUsage", why))?, runner, folder: private_folder()? };
        let is_saved = file.is_a_saved_plan() || file.is_a_bookmark();
        let approved = if is_saved { planner.show_saved(&file).await } else { Plan::parse(&file.text()) };
        let approved = approved.map_err(|what| {
            let advice = match file.is_a_bookmark() {
                true => {
                    "It points to a remote run of HCP Terraform, whose plan only an admin of the workspace may read"
                }
                false => "Make a plan with `terraform plan -out=plan`",
            };
            Error::bad_payload(format!("{} {what}. {advice}", path.display()))
        })?;
        let (addresses, current, latest, applied) = Default::default();
        Ok(Self { belongings: Belongings::of(&approved), approved, planner, addresses, current, latest, applied })
    }

    /// Asks Terraform which instances are at these addresses now.
    pub async fn instances_at(&self, addresses: &[&str]) -> Result<BTreeMap<String, Option<InstanceId>>, String> {
        if !addresses.is_empty() {
            self.plan(addresses.iter().map(|address| format!("-target={address}")).collect()).await?;
        }
        Ok(self.current.borrow().clone())
    }

    /// Plans the batch, and checks that. Returns its instances that need nothing more, and the plan.
    pub async fn prepare(&self, batch: &[InstanceId]) -> Result<(BTreeSet<InstanceId>, Rc<Plan>), String> {
        let planned = self.plan(self.options(batch)).await?;
        Ok((self.check(batch, &planned)?, planned))
    }

    /// Returns the batch's instances that need nothing more, or else how the plan differs from the approved one.
    pub fn check(&self, batch: &[InstanceId], planned: &Plan) -> Result<BTreeSet<InstanceId>, String> {
        let addresses = self.addresses_of(batch);
        let changed = check::check(&self.approved, planned, &addresses).map_err(|what| {
            let advice = "give the command the variables of the approved plan, or approve a new one";
            format!("the plan for {} {what}: {advice}", Vec::from_iter(addresses.iter().copied()).join(", "))
        })?;
        let pending = BTreeSet::from_iter(
            planned
                .changes()
                .filter(|each| !each.is_an_instance() || each.is_interrupted())
                .map(|each| each.address.as_str()),
        );
        let needs_nothing = |id: &&InstanceId| {
            let address = self.addresses[*id].as_str();
            changed.contains(address)
                && !pending.contains(address)
                && self.belongings.of_one(address, &addresses).is_disjoint(&pending)
        };
        Ok(batch.iter().filter(needs_nothing).cloned().collect())
    }

    /// Applies the latest plan.
    pub async fn apply(&self) -> WorkResult {
        let (Planner { program, runner, .. }, plan) = (&self.planner, self.latest.borrow().clone());
        let launch = program.apply(&self.planner.file(), plan.is_applied_with_variables);
        let result = runner.run(&launch, &self.print(&launch.words), None).await;
        if result == WorkResult::Succeeded {
            self.applied.borrow_mut().extend(plan.changes().map(|each| each.address.clone()));
        }
        result
    }

    /// After an apply that has failed. Returns the instances that it has not touched, and the new plan.
    ///
    /// Whoever has made that apply fail may still hold the lock. A plan needs none to be safe, since it would go stale.
    pub async fn plan_again(&self, batch: &[InstanceId]) -> Result<(BTreeSet<InstanceId>, Rc<Plan>), String> {
        let (failed, addresses) = (self.latest.borrow().clone(), self.addresses_of(batch));
        let again = self.plan([self.options(batch), vec!["-lock=false".into()]].concat()).await?;
        let is_as_it_was = |address: &str| match (failed.at(address, None), again.at(address, None)) {
            (Some(before), Some(now)) => before.is_still_pending_in(now),
            (before, now) => before.is_none() && now.is_none(),
        };
        let is_untouched = |id: &&InstanceId| {
            let address = self.addresses[*id].as_str();
            is_as_it_was(address) && self.belongings.of_one(address, &addresses).into_iter().all(is_as_it_was)
        };
        Ok((batch.iter().filter(is_untouched).cloned().collect(), again.clone()))
    }

    /// The batch's addresses at which the plan that `prepare` has made launches an instance.
    pub fn to_be_launched(&self, batch: &[InstanceId]) -> Vec<&str> {
        let latest = self.latest.borrow();
        let launches =
            |address: &&str| latest.at(address, None).is_some_and(|each| each.is_replaced() || each.instance.is_none());
        self.addresses_of(batch).into_iter().filter(launches).collect()
    }

    /// Asks Terraform which instances an apply has launched.
    pub async fn find_successors(&self, addresses: &[&str]) -> Result<(), String> {
        let current = self.instances_at(addresses).await?;
        let empty = addresses.iter().find(|address| current.get(**address).is_none_or(Option::is_none));
        empty.map_or(Ok(()), |address| Err(format!("{address} has no instance after the apply")))
    }

    pub fn successor_of(&self, id: &InstanceId) -> Option<InstanceId> {
        self.current.borrow().get(&self.addresses[id]).cloned().flatten().filter(|current| current != id)
    }

    /// A word of a command as it may be printed: without the value of a sensitive variable.
    fn without_secret(&self, word: &OsString) -> OsString {
        let text = word.to_string_lossy();
        let setting = text.trim_start_matches('-').strip_prefix("var=").unwrap_or(&text);
        match setting.split_once('=') {
            Some((name, value)) if self.approved.sensitive_variables.iter().any(|each| each == name) => {
                format!("{}HIDDEN", &text[..text.len() - value.len()]).into()
            }
            _ => word.clone(),
        }
    }

    /// What is run for a batch.
    pub fn lines(&self, batch: &[InstanceId]) -> Vec<Vec<OsString>> {
        let (program, file) = (&self.planner.program, Path::new("FILE"));
        vec![
            program.plan(file, self.options(batch)).words,
            program.apply(file, self.approved.is_applied_with_variables).words,
        ]
    }

    pub fn print(&self, line: &[OsString]) -> String {
        quoted(&Vec::from_iter(line.iter().map(|word| self.without_secret(word))))
    }

    /// The plain apply that has the gate module remember anew what the roll changes, if it remembers any of that.
    pub fn next_apply(&self, command: &[OsString]) -> Option<String> {
        let options =
            Vec::from_iter(self.approved.outdated_memories().map(|address| format!("-replace={address}").into()));
        (!options.is_empty()).then(|| self.print(&[command, &options].concat()))
    }

    /// The approved changes that have not been applied, and that belong to none of these batches.
    pub fn left_by(&self, batches: &[Vec<InstanceId>]) -> Vec<&str> {
        let (targeted, applied) =
            (BTreeSet::from_iter(batches.iter().flat_map(|batch| self.targets(batch))), self.applied.borrow());
        let addresses = self.approved.changes().map(|each| each.address.as_str());
        addresses.filter(|address| !targeted.contains(address) && !applied.contains(*address)).collect()
    }

    fn addresses_of(&self, batch: &[InstanceId]) -> BTreeSet<&str> {
        batch.iter().map(|id| self.addresses[id].as_str()).collect()
    }

    fn targets(&self, batch: &[InstanceId]) -> BTreeSet<&str> {
        let addresses = self.addresses_of(batch);
        addresses
            .iter()
            .flat_map(|address| self.belongings.of_one(address, &addresses))
            .chain(addresses.iter().copied())
            .collect()
    }

    /// A trigger for a replacement is used up by the first batch, and `-replace` is forgotten with its plan.
    fn options(&self, batch: &[InstanceId]) -> Vec<String> {
        let is_still_to_replace = |id: &&InstanceId| {
            let approved = self.approved.at(&self.addresses[*id], None);
            approved.is_some_and(|each| each.is_replaced() && each.instance.as_ref() == Some(id))
                && self.successor_of(id).is_none()
        };
        let replace = batch.iter().filter(is_still_to_replace).map(|id| format!("-replace={}", self.addresses[id]));
        self.targets(batch).into_iter().map(|address| format!("-target={address}")).chain(replace).collect()
    }

    async fn plan(&self, options: Vec<String>) -> Result<Rc<Plan>, String> {
        let Planner { program, runner, .. } = &self.planner;
        // A command that succeeds and writes no plan must not get the last batch's.
        _ = std::fs::remove_file(self.planner.file());
        runner
            .capture(&program.plan(&self.planner.file(), options))
            .await
            .map_err(|why| format!("the plan for the batch {why}"))?;
        let plan = self.planner.show().await.map_err(|what| format!("the plan for the batch {what}"))?;
        let instances = plan.resources.iter().filter(|each| each.is_an_instance() && each.deposed.is_none());
        self.current.borrow_mut().extend(instances.map(|each| (each.address.clone(), each.instance.clone())));
        self.latest.replace(plan.into());
        Ok(self.latest.borrow().clone())
    }
}

impl Planner<'_> {
    fn file(&self) -> PathBuf {
        self.folder.path().join("plan")
    }

    /// It is copied, since it may have come through a pipe.
    async fn show_saved(&self, saved: &TextFile) -> Result<Plan, String> {
        std::fs::write(self.file(), saved.bytes()).map_err(|error| format!("cannot be copied: {error}"))?;
        self.show().await
    }

    async fn show(&self) -> Result<Plan, String> {
        let show = async |with_variables| self.runner.capture(&self.program.show(&self.file(), with_variables)).await;
        // Only a release that has constant variables takes any here, and only the plan would tell which release this is.
        let printed = match show(false).await {
            Err(_) if self.program.has_variables() => show(true).await,
            printed => printed,
        };
        let printed = printed.map_err(|why| format!("cannot be shown: that {why}"))?;
        Plan::parse(&encoding_rs::UTF_8.decode(&printed).0)
    }
}

fn private_folder() -> Result<TempDir, Error> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder
        .prefix("targetsync-")
        .tempdir()
        .map_err(|error| Error::bad_setup(format!("cannot make a folder for the plans: {error}")))
}
