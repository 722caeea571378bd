//! Reads a plan, as `terraform show -json` prints it. Values stay as text, so memory grows in step with the plan.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use targetsync_core::model::InstanceId;

use super::values::Value;

const GATE: &str = "aws_lambda_invocation";
/// How the names of the gate module's other resources begin.
const OF_THE_GATE_MODULE: &str = "targetsync_";
/// The one that remembers an instance's values of `REMEMBERED`, since no data source shows them.
const MEMORY: &str = "targetsync_options";
const REMEMBERED: [&str; 2] = ["cpu_options", "capacity_reservation_specification"];
/// The provider leaves these unknown in some updates that stop nothing. They cannot be set.
const ONLY_READ: [&str; 2] = ["public_ip", "public_dns"];
/// A change to these alone interrupts nothing.
const TAGS: [&str; 3] = ["tags", "tags_all", "volume_tags"];

/// Every instance, and every other resource that would change.
#[derive(Debug, Default)]
pub struct Plan {
    pub resources: Vec<Resource>,
    /// The names of the variables that are declared so.
    pub sensitive_variables: Vec<String>,
    /// Before 1.10, `apply` refuses variables beside a saved plan.
    pub is_applied_with_variables: bool,
    /// The gate module has failed it, so it lacks whatever depends on the gates.
    pub is_cut_short: bool,
    /// The instances that it lacks for that reason, with their addresses.
    pub lacking: BTreeMap<InstanceId, String>,
    /// For each instance, the address of the gate module's memory of it.
    memories: BTreeMap<InstanceId, String>,
    by_address: BTreeMap<(String, Option<String>), usize>,
}

#[derive(Debug, Deserialize)]
pub struct Resource {
    pub address: String,
    /// The key of an object that a failed replacement has left behind.
    pub deposed: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    mode: Option<String>,
    action_reason: Option<String>,
    change: Change,
    /// The instance that it is now, if it is one.
    #[serde(skip)]
    pub instance: Option<InstanceId>,
    /// How many resources it depends on, directly or not. `-target` takes those along, so they must be rolled first.
    #[serde(skip)]
    pub dependencies: usize,
}

#[derive(Debug, Deserialize)]
struct Change {
    actions: Vec<String>,
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
    after_unknown: Option<Box<RawValue>>,
    before_sensitive: Option<Box<RawValue>>,
    after_sensitive: Option<Box<RawValue>>,
}

/// Only the fields that are used. The rest, which is most of a large plan, is skipped.
#[derive(Deserialize)]
struct Document<'a> {
    format_version: Option<String>,
    terraform_version: Option<String>,
    #[serde(borrow)]
    resource_changes: Option<Vec<&'a RawValue>>,
    planned_values: Option<IgnoredAny>,
    prior_state: Option<State>,
    #[serde(default)]
    configuration: Configuration,
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    checks: Vec<Check>,
}

/// The conditions of one block.
#[derive(Deserialize)]
struct Check {
    address: CheckedBlock,
    status: String,
}

#[derive(Deserialize)]
struct CheckedBlock {
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: Declarations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declarations {
    variables: BTreeMap<String, Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    sensitive: bool,
    ephemeral: bool,
}

#[derive(Deserialize)]
struct State {
    values: Option<StateValues>,
}

#[derive(Deserialize)]
struct StateValues {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Stored>,
    child_modules: Vec<Module>,
}

#[derive(Deserialize)]
struct Stored {
    address: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    name: Option<String>,
    mode: Option<String>,
    values: Option<StoredIds>,
    #[serde(default)]
    depends_on: Vec<IgnoredAny>,
}

/// Another provider's `id` need not be text.
#[derive(Deserialize)]
struct StoredIds {
    id: Option<serde_json::Value>,
    spot_instance_id: Option<serde_json::Value>,
    triggers_replace: Option<serde_json::Value>,
}

impl Stored {
    fn remembered_instance(&self) -> Option<InstanceId> {
        let triggers =
            self.values.as_ref().filter(|_| self.name.as_deref() == Some(MEMORY))?.triggers_replace.as_ref()?;
        triggers["instance"].as_str()?.parse().ok()
    }
}

impl Plan {
    /// An error says what the text is instead of a plan.
    pub fn parse(text: &str) -> Result<Self, String> {
        let document = checked(text)?;
        let state = document.prior_state.iter().flat_map(|state| &state.values);
        let stored = Vec::from_iter(state.flat_map(|values| values.root_module.all_resources()));
        let dependencies =
            BTreeMap::from_iter(stored.iter().map(|each| (each.address.as_str(), each.depends_on.len())));

        let variables = document.configuration.root_module.variables.iter();
        let version = document
            .terraform_version
            .iter()
            .flat_map(|text| text.split('.').map_while(|part| part.parse::<u32>().ok()));
        let mut plan = Self {
            sensitive_variables: variables
                .filter(|(_, each)| each.sensitive || each.ephemeral)
                .map(|(name, _)| name.clone())
                .collect(),
            is_applied_with_variables: version.ge([1, 10]),
            is_cut_short: document.errored,
            // A plan with -target has them only in its state.
            memories: stored
                .iter()
                .filter_map(|each| Some((each.remembered_instance()?, each.address.clone())))
                .collect(),
            ..Self::default()
        };
        for (number, json) in (1..).zip(document.resource_changes.iter().flatten()) {
            // serde's message could quote a value.
            let mut resource: Resource = serde_json::from_str(json.get())
                .map_err(|_| format!("has a change that cannot be read, number {number}"))?;
            if resource.is_an_instance() || resource.is_changed() {
                resource.instance = resource.read_instance()?;
                resource.dependencies = dependencies.get(resource.address.as_str()).copied().unwrap_or_default();
                plan.by_address.insert((resource.address.clone(), resource.deposed.clone()), plan.resources.len());
                plan.resources.push(resource);
            }
        }
        let unplanned = stored.iter().filter(|each| document.errored && plan.at(&each.address, None).is_none());
        let lacking = unplanned.filter_map(|each| Some((each.instance()?, each.address.clone()))).collect();
        Ok(Self { lacking, ..plan })
    }

    /// The gate module's memories that are out of date once this plan's instances have been changed.
    pub fn outdated_memories(&self) -> impl Iterator<Item = &str> {
        let changes_one = |each: &&Resource| each.touched().iter().any(|key| REMEMBERED.contains(&key.as_str()));
        let updated = self.changes().filter(|each| each.is_an_instance() && each.does("update")).filter(changes_one);
        updated.filter_map(|each| self.memories.get(each.instance.as_ref()?)).map(String::as_str)
    }

    pub fn at(&self, address: &str, deposed: Option<&String>) -> Option<&Resource> {
        self.by_address.get(&(address.to_owned(), deposed.cloned())).map(|index| &self.resources[*index])
    }

    pub fn changes(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| resource.is_changed())
    }
}

fn checked(text: &str) -> Result<Document<'_>, String> {
    let is_a_wrappers = |line: &str| line.starts_with("[command]") || line.starts_with("::");
    let document: Document = serde_json::from_str(text).map_err(|error| match text.trim_start() {
        "" => "is empty".into(),
        text if text.starts_with(r#"{"@level""#) => "is the log that `terraform plan -json` prints".into(),
        text if text.lines().any(is_a_wrappers) => {
            "has lines that the wrapper of GitHub's setup-terraform or setup-opentofu adds: set terraform_wrapper or tofu_wrapper to false".into()
        }
        _ => format!("is not a plan in JSON, from line {} column {}", error.line(), error.column()),
    })?;
    let has_changes = document.resource_changes.is_some() || document.planned_values.is_some();
    match document.format_version.as_deref() {
        None => Err("is not what `terraform show -json` prints".into()),
        Some(_) if !has_changes => Err("is a state, which `terraform show -json` prints if it is given no plan".into()),
        Some(version) if !["0.", "1."].iter().any(|major| version.starts_with(major)) => {
            Err(format!("has the format {version:?}, and only 1.x is known"))
        }
        Some(_) if document.errored && !document.was_stopped_by_gates_alone() => {
            Err("is a plan that ended in an error, so it may lack changes".into())
        }
        Some(_) => Ok(document),
    }
}

impl Document<'_> {
    /// The gate module fails a plan that needs a roll. Its instances have been planned by then.
    fn was_stopped_by_gates_alone(&self) -> bool {
        let mut failed =
            self.checks.iter().filter(|check| ["fail", "error"].contains(&check.status.as_str())).peekable();
        failed.peek().is_some() && failed.all(|check| check.address.kind.as_deref() == Some(GATE))
    }
}

impl Resource {
    pub fn does(&self, action: &str) -> bool {
        self.change.actions.iter().any(|each| each == action)
    }

    pub fn is_changed(&self) -> bool {
        !self.does("no-op") && !self.does("read")
    }

    pub fn is_replaced(&self) -> bool {
        self.does("create") && self.does("delete")
    }

    pub fn is_tainted(&self) -> bool {
        self.action_reason.as_deref() == Some("replace_because_tainted")
    }

    pub fn is_a_gate(&self) -> bool {
        self.kind == GATE
            || self
                .name
                .as_ref()
                .is_some_and(|name| self.kind == "terraform_data" && name.starts_with(OF_THE_GATE_MODULE))
    }

    /// Whether a later plan shows that none of this change has been made, nor begun.
    pub fn is_still_pending_in(&self, later: &Self) -> bool {
        let is_as_it_was = |key| self.before().attribute(key).agrees_with(later.before().attribute(key));
        let still_touched = later.touched();
        (self.verb(), self.is_tainted()) == (later.verb(), later.is_tainted())
            && ["id", "instance_state"].into_iter().all(is_as_it_was)
            && self.touched().iter().all(|key| still_touched.contains(key) || is_harmless(key))
    }

    pub fn is_an_instance(&self) -> bool {
        self.key_of_its_id().is_some()
    }

    /// Whether it is an instance that would be ended, or updated in more than its tags.
    pub fn is_interrupted(&self) -> bool {
        self.instance.is_some()
            && (self.does("delete") || (self.does("update") && self.touched().iter().any(|key| !is_harmless(key))))
    }

    /// Whether a roll can take it. One that is only destroyed does not come back.
    pub fn is_to_roll(&self) -> bool {
        self.is_interrupted() && (self.does("create") || self.does("update"))
    }

    /// The attributes that would change, or that are not known yet.
    pub fn touched(&self) -> Vec<String> {
        let pairs = self.before().attributes_beside(self.after()).into_iter();
        pairs
            .filter(|(_, (before, after))| after.has_unknowns() || !before.agrees_with(*after))
            .map(|(key, _)| key)
            .collect()
    }

    pub fn before(&self) -> Value<'_> {
        Value::new(self.change.before.as_deref(), None)
    }

    pub fn after(&self) -> Value<'_> {
        Value::new(self.change.after.as_deref(), self.change.after_unknown.as_deref())
    }

    /// A secret can flow into another attribute that is not marked, so one mark covers them all.
    pub fn has_secrets(&self) -> bool {
        [&self.change.before_sensitive, &self.change.after_sensitive]
            .into_iter()
            .flatten()
            .any(|marks| marks.get().contains("true"))
    }

    /// As in "the plan would replace it".
    pub fn verb(&self) -> &str {
        match self.change.actions.first().map(String::as_str) {
            _ if self.is_replaced() => "replace",
            Some("delete") => "destroy",
            Some("no-op" | "read") | None => "not change",
            Some(action) => action,
        }
    }

    fn key_of_its_id(&self) -> Option<&'static str> {
        match self.kind.as_str() {
            _ if self.mode.as_deref() == Some("data") => None,
            "aws_instance" => Some("id"),
            "aws_spot_instance_request" => Some("spot_instance_id"),
            _ => None,
        }
    }

    /// One that was skipped here would be changed undrained.
    fn read_instance(&self) -> Result<Option<InstanceId>, String> {
        let Some(key) = self.key_of_its_id() else { return Ok(None) };
        let id = self.before().attribute(key).text().and_then(|id| id.parse().ok());
        let (exists, will_exist) =
            (self.does("update") || self.does("delete"), self.does("update") || self.does("create"));
        match id {
            None if exists => Err(format!("has no readable instance ID for {}", self.address)),
            _ if will_exist && !self.after().is_an_object() => {
                Err(format!("has no readable values for {}", self.address))
            }
            id => Ok(id),
        }
    }
}

/// Whether a change to this attribute leaves an instance running.
pub fn is_harmless(attribute: &str) -> bool {
    TAGS.contains(&attribute) || ONLY_READ.contains(&attribute)
}

impl Module {
    fn all_resources(&self) -> Vec<&Stored> {
        self.resources.iter().chain(self.child_modules.iter().flat_map(Self::all_resources)).collect()
    }
}

impl Stored {
    fn instance(&self) -> Option<InstanceId> {
        let id = match self.kind.as_deref()? {
            _ if self.mode.as_deref() == Some("data") => return None,
            "aws_instance" => &self.values.as_ref()?.id,
            "aws_spot_instance_request" => &self.values.as_ref()?.spot_instance_id,
            _ => return None,
        };
        id.as_ref()?.as_str()?.parse().ok()
    }
}
