//! The user's `… apply …`, turned into the commands that plan a batch, show that plan and apply it.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::roll::process::Launch;

/// Terraform adds the words of this variable to every command, and those of `TF_CLI_ARGS_plan` to that one.
const ARGS: &str = "TF_CLI_ARGS";
/// Their value may be the next word. A switch takes its value only after `=`.
const WITH_A_VALUE: [&str; 12] = [
    "lock-timeout",
    "parallelism",
    "state",
    "backup",
    "var",
    "var-file",
    "target",
    "target-file",
    "replace",
    "exclude",
    "exclude-file",
    "out",
];

/// Which of the three commands get an option.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Never,
    Plan,
    Apply,
    PlanAndApply,
    /// `plan` gets it. `apply` needs the ephemeral ones again, and `show` the constant ones.
    Variable,
    /// It is not Terraform's but its wrapper's, such as Terragrunt's `--working-dir`.
    Always,
}

/// An option, with its value.
#[derive(Clone)]
struct Argument {
    name: String,
    used: Use,
    words: Vec<OsString>,
}

pub struct Program {
    /// The words before `apply`.
    start: Vec<OsString>,
    typed: Vec<Argument>,
    /// They stay in the environment, since they may be secrets.
    from_the_environment: Vec<Argument>,
}

impl Program {
    /// `setting` reads a variable of the environment. A held lock is waited for, unless the user has said for how long.
    pub fn new(
        words: &[OsString],
        setting: impl Fn(&str) -> Option<String>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let apply = words.iter().skip(1).position(|word| word == "apply").ok_or(
            "with --plan the command needs the word apply, as in `terraform apply`: the roll plans each batch with the words before it",
        )?;
        if words.iter().any(|word| word == "run-all" || word == "--all") {
            return Err(
                "a roll takes the plan of one Terragrunt unit: run it in that unit's folder, without --all or run-all"
                    .into(),
            );
        }
        let (start, mut typed) = (words[..=apply].to_vec(), arguments(&words[apply + 2..])?);
        let of = |suffix: &str| {
            let name = format!("{ARGS}{suffix}");
            let words = shlex::split(&setting(&name).unwrap_or_default()).ok_or(format!("{name} has an open quote"))?;
            arguments(&Vec::from_iter(words.into_iter().map(OsString::from)))
        };
        let for_plan_alone =
            of("_plan")?.into_iter().filter(|each| each.used != Use::Apply).map(|each| match each.used {
                Use::PlanAndApply => Argument { used: Use::Plan, ..each },
                _ => each,
            });
        let from_the_environment = Vec::from_iter(for_plan_alone.chain(of("_apply")?).chain(of("")?));
        if !typed.iter().chain(&from_the_environment).any(|each| each.name == "lock-timeout") {
            typed.extend(arguments(&[format!("-lock-timeout={}s", timeout.as_secs()).into()])?);
        }
        Ok(Self { start, typed, from_the_environment })
    }

    pub fn plan(&self, file: &Path, options: impl IntoIterator<Item = String>) -> Launch {
        let mut out = OsString::from("-out=");
        out.push(file);
        let mut launch = self.launch("plan", Some(out), &[Use::Plan, Use::PlanAndApply, Use::Variable]);
        launch.words.extend(options.into_iter().map(OsString::from));
        launch
    }

    pub fn show(&self, file: &Path, with_variables: bool) -> Launch {
        let mut launch = self.launch("show", Some("-json".into()), with_variables.then_some(Use::Variable).as_slice());
        launch.words.push(file.into());
        launch
    }

    pub fn apply(&self, file: &Path, with_variables: bool) -> Launch {
        let uses =
            Vec::from_iter([Use::Apply, Use::PlanAndApply].into_iter().chain(with_variables.then_some(Use::Variable)));
        let mut launch = self.launch("apply", None, &uses);
        launch.words.push(file.into());
        launch
    }

    pub fn has_variables(&self) -> bool {
        self.typed.iter().chain(&self.from_the_environment).any(|each| each.used == Use::Variable)
    }

    fn launch(&self, command: &str, first: Option<OsString>, uses: &[Use]) -> Launch {
        let words_of = |all: &[Argument]| {
            let kept = all.iter().filter(|each| each.used == Use::Always || uses.contains(&each.used));
            Vec::from_iter(kept.flat_map(|each| each.words.iter().cloned()))
        };
        let words = self.start.iter().cloned().chain([command.into()]).chain(first).chain(words_of(&self.typed));
        let inherited = words_of(&self.from_the_environment);
        let inherited = shlex::try_join(inherited.iter().filter_map(|word| word.to_str())).unwrap_or_default();
        Launch {
            words: words.collect(),
            settings: vec![(ARGS.into(), String::new()), (format!("{ARGS}_{command}"), inherited)],
        }
    }
}

fn arguments(words: &[OsString]) -> Result<Vec<Argument>, String> {
    let mut found: Vec<Argument> = Vec::new();
    for word in words {
        let text = word.to_string_lossy();
        match (found.last_mut(), text.starts_with('-')) {
            (Some(last), is_an_option) if last.may_lack_its_value(is_an_option) => last.words.push(word.clone()),
            (_, true) => {
                let name = text.trim_start_matches('-').split('=').next().unwrap_or_default();
                let is_a_wrappers = text.starts_with("--") || name.starts_with("terragrunt-");
                let used = use_of(name).unwrap_or(if is_a_wrappers { Use::Always } else { Use::Plan });
                found.push(Argument { name: name.into(), used, words: vec![word.clone()] });
            }
            (_, false) => {
                return Err(format!("the roll plans each batch itself, so apply takes no plan: leave {text:?} out"));
            }
        }
    }
    Ok(found)
}

impl Argument {
    /// Of an option that is not known, only the next word can tell.
    fn may_lack_its_value(&self, next_is_an_option: bool) -> bool {
        let is_bare = matches!(&self.words[..], [only] if !only.to_string_lossy().contains('='));
        is_bare && (WITH_A_VALUE.contains(&self.name.as_str()) || (use_of(&self.name).is_none() && !next_is_an_option))
    }
}

/// `None` for an option that neither Terraform nor OpenTofu is known to have.
fn use_of(name: &str) -> Option<Use> {
    Some(match name {
        "auto-approve" | "detailed-exitcode" | "out" => Use::Never,
        // With -json, a plan's errors would be lost in its log.
        "backup" | "json" => Use::Apply,
        "no-color" | "compact-warnings" | "concise" | "input" | "lock" | "lock-timeout" | "parallelism" | "state" => {
            Use::PlanAndApply
        }
        "var" | "var-file" => Use::Variable,
        "refresh"
        | "refresh-only"
        | "destroy"
        | "show-sensitive"
        | "consolidate-warnings"
        | "consolidate-errors"
        | "deprecation" => Use::Plan,
        _ if WITH_A_VALUE.contains(&name) => Use::Plan,
        _ => return None,
    })
}
