//! Prints an adoption as Terraform or as shell commands. Both take `#` comments.

use serde_json::json;

use super::{Adoption, Retag};
use crate::output::Error;
use targetsync_core::command_line::CommandLine;
use targetsync_core::model::Group;
use targetsync_core::text::{inert, inert_hcl, inert_json};

pub fn terraform(adoption: &Adoption, adopted: &[&Group]) -> Result<String, Error> {
    let advice = "# Where Terraform manages the instance, put each key and value in its own `tags` instead:\n\
                  # an aws_instance would remove a tag that an aws_ec2_tag sets.\n";
    // The groups are in each name, so that the outputs of two runs can stand side by side.
    let run = Vec::from_iter(adopted.iter().map(|group| group.name())).join("_");
    document(adoption, advice, |retag| {
        let blocks = retag.tags.iter().zip(1..).map(|((key, value), number)| {
            let block = hcl::Block::builder("resource").add_label("aws_ec2_tag");
            let block = block.add_label(format!("targetsync_{run}_{}_{number}", retag.instance));
            let attributes =
                [("resource_id", retag.instance.to_string()), ("key", key.clone()), ("value", value.clone())];
            block.add_attributes(attributes).build()
        });
        let printed = hcl::format::to_string(&blocks.collect::<hcl::Body>());
        printed.map(|hcl| inert_hcl(&hcl)).map_err(|error| Error::refused(error.to_string()))
    })
}

pub fn commands(adoption: &Adoption) -> Result<String, Error> {
    document(adoption, "", |retag| {
        // JSON, because the CLI's shorthand would split a value at its commas.
        let tags: Vec<_> = retag.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
        let (id, tags) = (retag.instance.to_string(), inert_json(&json!(tags).to_string()));
        Ok(format!("{}\n", CommandLine::aws(["ec2", "create-tags"]).and(["--resources", &id, "--tags", &tags])))
    })
}

fn document(
    adoption: &Adoption,
    advice: &str,
    print: impl Fn(&Retag) -> Result<String, Error>,
) -> Result<String, Error> {
    let warnings = adoption.warnings.iter().map(|warning| format!("# Warning: {}.\n", inert(warning))).collect();
    let mut parts =
        vec![warnings, if adoption.instances.is_empty() { "# No instance needs a new tag.\n" } else { advice }.into()];
    for retag in &adoption.instances {
        let name = retag.name.as_ref().map(|name| format!("# {}\n", inert(name))).unwrap_or_default();
        parts.push(name + &print(retag)?);
    }
    for each in &adoption.groups {
        let tags = each.tags.iter().map(|(key, value)| format!("#   {}\n", inert(&format!("{key:?} = {value:?}"))));
        parts.push(format!(
            "# Proposed for the tags of the group {}:\n{}",
            inert(&each.group),
            String::from_iter(tags)
        ));
    }
    parts.retain(|part: &String| !part.is_empty());
    Ok(parts.join("\n"))
}
