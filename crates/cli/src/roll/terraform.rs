//! Reads a plan, as `terraform show -json` prints it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::output::Error;
use crate::text_file::TextFile;
use targetsync_core::model::InstanceId;

const LARGEST_PLAN: usize = 1 << 30;
const HOW_TO_MAKE_ONE: &str = "terraform plan -out=plan && terraform show -json plan > plan.json";
/// A change to these alone interrupts nothing.
const TAGS: [&str; 3] = ["tags", "tags_all", "volume_tags"];

#[derive(Debug, Default)]
pub struct TerraformPlan {
    /// The instances that it would replace, or update in more than their tags.
    pub instances: Vec<PlannedInstance>,
    /// The address of every resource that it would change.
    pub changes: Vec<String>,
}

#[derive(Debug)]
pub struct PlannedInstance {
    pub id: InstanceId,
    pub address: String,
    /// The changed resources that were attached to it.
    pub attached: Vec<String>,
    /// The plan was made with `-replace` for it. A later apply knows nothing of that.
    pub is_replaced_on_request: bool,
    /// How many resources it depends on, directly or not. `-target` takes those along, so they must be rolled first.
    pub dependencies: usize,
}

/// Only the fields that are used. The rest, which is most of a large plan, is skipped.
#[derive(Deserialize)]
struct Document<'a> {
    format_version: Option<String>,
    #[serde(borrow)]
    resource_changes: Option<Vec<Resource<'a>>>,
    planned_values: Option<IgnoredAny>,
    prior_state: Option<State>,
    #[serde(default)]
    errored: bool,
}

#[derive(Deserialize)]
struct Resource<'a> {
    address: String,
    #[serde(rename = "type")]
    kind: String,
    action_reason: Option<String>,
    #[serde(borrow)]
    change: Change<'a>,
}

#[derive(Deserialize)]
struct Change<'a> {
    actions: Vec<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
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
    #[serde(default)]
    depends_on: Vec<IgnoredAny>,
}

impl TerraformPlan {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = TextFile::read(path, LARGEST_PLAN, "the plan is over the limit of 1 GB")?;
        Self::parse(&file.text()).map_err(|what| {
            Error::bad_payload(format!("{} {what}. Make a plan with `{HOW_TO_MAKE_ONE}`", path.display()))
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let document = checked(text)?;
        let mut dependencies = BTreeMap::new();
        document
            .prior_state
            .iter()
            .flat_map(|state| &state.values)
            .for_each(|values| values.root_module.count(&mut dependencies));

        let (mut plan, mut attached) = (Self::default(), BTreeMap::<InstanceId, Vec<String>>::new());
        for resource in document.resource_changes.into_iter().flatten().filter(Resource::is_changed) {
            let before = attributes(resource.change.before);
            if let Some(id) = resource.interrupted_instance(&before) {
                plan.instances.push(PlannedInstance {
                    id,
                    address: resource.address.clone(),
                    attached: Vec::new(),
                    is_replaced_on_request: resource.action_reason.as_deref() == Some("replace_by_request"),
                    dependencies: dependencies.get(resource.address.as_str()).copied().unwrap_or_default(),
                });
            } else if let Some(id) = resource.attached_to(&before) {
                attached.entry(id).or_default().push(resource.address.clone());
            }
            plan.changes.push(resource.address);
        }
        for instance in &mut plan.instances {
            instance.attached = attached.remove(&instance.id).unwrap_or_default();
        }
        Ok(plan)
    }

    /// The changes that a roll of these instances does not target.
    pub fn left_by(&self, rolled: &BTreeSet<&InstanceId>) -> Vec<&str> {
        let rolled = self.instances.iter().filter(|instance| rolled.contains(&instance.id));
        let targeted: BTreeSet<&String> = rolled.flat_map(PlannedInstance::targets).collect();
        self.changes.iter().filter(|address| !targeted.contains(address)).map(String::as_str).collect()
    }
}

impl PlannedInstance {
    fn targets(&self) -> impl Iterator<Item = &String> {
        [&self.address].into_iter().chain(&self.attached)
    }

    /// What makes an apply change this instance, and no other.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let replace = self.is_replaced_on_request.then(|| format!("-replace={}", self.address));
        self.targets().map(|address| format!("-target={address}")).chain(replace)
    }
}

/// An error says what the text is instead of a plan.
fn checked(text: &str) -> Result<Document<'_>, String> {
    let document: Document = serde_json::from_str(text).map_err(|error| match text.trim_start() {
        "" => "is empty".into(),
        text if text.starts_with("PK") => "is a binary plan file, and a roll needs its JSON".into(),
        text if text.starts_with(r#"{"@level""#) => "is the log that `terraform plan -json` prints".into(),
        _ => format!("is not a plan in JSON: {error}"),
    })?;
    let has_changes = document.resource_changes.is_some() || document.planned_values.is_some();
    match document.format_version.as_deref() {
        None => Err("is not what `terraform show -json` prints".into()),
        Some(_) if !has_changes => Err("is a state, which `terraform show -json` prints if it is given no plan".into()),
        Some(version) if !["0.", "1."].iter().any(|major| version.starts_with(major)) => {
            Err(format!("has the format {version:?}, and only 1.x is known"))
        }
        Some(_) if document.errored => Err("is a plan that ended in an error, so it may lack changes".into()),
        Some(_) => Ok(document),
    }
}

fn attributes(json: Option<&RawValue>) -> Map<String, Value> {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

fn id_in(attributes: &Map<String, Value>, key: &str) -> Option<InstanceId> {
    attributes.get(key)?.as_str()?.parse().ok()
}

impl Resource<'_> {
    fn does(&self, action: &str) -> bool {
        self.change.actions.iter().any(|each| each == action)
    }

    fn is_changed(&self) -> bool {
        !self.does("no-op") && !self.does("read")
    }

    /// One that is only destroyed does not come back, and is left to the gate module.
    fn interrupted_instance(&self, before: &Map<String, Value>) -> Option<InstanceId> {
        let id = match self.kind.as_str() {
            "aws_instance" => id_in(before, "id")?,
            "aws_spot_instance_request" => id_in(before, "spot_instance_id")?,
            _ => return None,
        };
        let without_tags = |mut attributes: Map<String, Value>| {
            attributes.retain(|key, _| !TAGS.contains(&key.as_str()));
            attributes
        };
        let is_replaced = self.does("create") && self.does("delete");
        let is_updated =
            self.does("update") && without_tags(before.clone()) != without_tags(attributes(self.change.after));
        (is_replaced || is_updated).then_some(id)
    }

    /// A replacement needs its `aws_ec2_tag` resources too, if its groups are in one.
    fn attached_to(&self, before: &Map<String, Value>) -> Option<InstanceId> {
        let keys: &[&str] = if self.kind == "aws_ec2_tag" { &["resource_id"] } else { &["instance_id", "instance"] };
        keys.iter().find_map(|key| id_in(before, key))
    }
}

impl Module {
    fn count<'a>(&'a self, dependencies: &mut BTreeMap<&'a str, usize>) {
        dependencies.extend(self.resources.iter().map(|each| (each.address.as_str(), each.depends_on.len())));
        self.child_modules.iter().for_each(|child| child.count(dependencies));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn change(address: &str, actions: &[&str], before: Value, edits: Value) -> Value {
        let mut after = before.clone();
        edits.as_object().unwrap().iter().for_each(|(key, value)| after[key] = value.clone());
        let kind = address.rsplit('.').nth(1).unwrap();
        json!({"address": address, "type": kind, "change": {"actions": actions, "before": before, "after": after}})
    }

    #[test]
    fn only_a_change_that_interrupts_an_instance_is_rolled_with_what_was_attached_to_it() {
        let vm = |number: u8| json!({"id": format!("i-0000000{number}"), "instance_type": "t3.micro", "tags": {}});
        let (replace, none) = (&["delete", "create"][..], json!({}));
        let mut on_request = change("aws_instance.asked", replace, vm(6), none.clone());
        on_request["action_reason"] = "replace_by_request".into();
        let changes = [
            change("module.a.aws_instance.resized", &["update"], vm(1), json!({"instance_type": "t3.small"})),
            change("aws_instance.replaced", &["create", "delete"], vm(2), none.clone()),
            change("aws_volume_attachment.data", replace, json!({"instance_id": "i-00000002"}), none.clone()),
            change("aws_eip.moved", &["update"], json!({"instance": "i-00000002"}), none.clone()),
            change("aws_ec2_tag.groups", replace, json!({"resource_id": "i-00000002"}), none.clone()),
            change("aws_eip.same", &["no-op"], json!({"instance": "i-00000001"}), none.clone()),
            change("aws_instance.retagged", &["update"], vm(3), json!({"tags": {"a": "b"}, "tags_all": {"a": "b"}})),
            change("aws_instance.destroyed", &["delete"], vm(4), none.clone()),
            change("aws_instance.new", &["create"], Value::Null, none.clone()),
            change("data.aws_instance.found", &["read"], vm(5), none.clone()),
            change("aws_spot_instance_request.spot", replace, json!({"spot_instance_id": "i-00000005"}), none),
            on_request,
        ];
        let stored = json!({"address": "module.a.aws_instance.resized", "depends_on": ["aws_instance.replaced"]});
        let state = json!({"values": {"root_module": {"child_modules": [{"resources": [stored]}]}}});
        let text = json!({"format_version": "1.2", "resource_changes": changes, "prior_state": state}).to_string();
        let plan = TerraformPlan::parse(&text).unwrap();
        let found = plan
            .instances
            .iter()
            .map(|each| format!("{} {}", each.dependencies, Vec::from_iter(each.options()).join(" ")));
        assert_eq!(
            Vec::from_iter(found),
            [
                "1 -target=module.a.aws_instance.resized",
                "0 -target=aws_instance.replaced -target=aws_volume_attachment.data -target=aws_eip.moved -target=aws_ec2_tag.groups",
                "0 -target=aws_spot_instance_request.spot",
                "0 -target=aws_instance.asked -replace=aws_instance.asked",
            ]
        );
        let left = plan.left_by(&plan.instances[1..].iter().map(|each| &each.id).collect());
        assert_eq!(
            left,
            ["module.a.aws_instance.resized", "aws_instance.retagged", "aws_instance.destroyed", "aws_instance.new"]
        );
    }

    #[test]
    fn what_is_no_plan_is_told_for_what_it_is() {
        for (text, expected) in [
            ("PK\u{3}\u{4}", "binary plan file"),
            (" ", "is empty"),
            ("{\"@level\":\"info\"}\n{\"@level\":\"info\"}", "terraform plan -json"),
            ("Terraform will perform", "not a plan in JSON"),
            (r#"{"format_version": "1.2", "resource_changes": [{"#, "not a plan in JSON"),
            (r#"{"version": 4, "resources": []}"#, "not what `terraform show -json` prints"),
            (r#"{"format_version": "1.0", "values": {}}"#, "is a state"),
            (r#"{"format_version": "2.0", "planned_values": {}}"#, "only 1.x"),
            (r#"{"format_version": "1.2", "planned_values": {}, "errored": true}"#, "ended in an error"),
        ] {
            assert!(TerraformPlan::parse(text).unwrap_err().contains(expected), "{text}");
        }
        assert!(TerraformPlan::parse(r#"{"format_version": "1.2", "planned_values": {}}"#).unwrap().changes.is_empty());
    }
}
