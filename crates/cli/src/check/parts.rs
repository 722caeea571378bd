//! Finds a stack's parts, starting from its gate, whichever way it was deployed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use targetsync_core::model::{Alarm, CallResult};
use targetsync_engine::cloud::{Alarms, DeployedFunction};
use targetsync_engine::installation::{Installation, Mapping, Rule};
use targetsync_engine::reconcile::PacedReader;
use targetsync_engine::rights::Right;
use targetsync_engine::settings::FUNCTION;

use crate::stack::{Release, TRIES_ITS_RIGHTS, gate_of};

/// What a function has answered, or else its own error.
pub type Said<T> = CallResult<Result<T, String>>;

pub struct Parts {
    pub stack: String,
    pub gate: CallResult<DeployedFunction>,
    /// The writes that IAM has let the gate try. `None` if its release cannot be asked.
    pub gates_rights: Option<Said<BTreeSet<Right>>>,
    /// `None` if the gate does not name the function.
    pub wiring: Option<CallResult<Wiring>>,
    /// All whose names begin with the stack's.
    pub alarms: CallResult<Vec<Alarm>>,
    pub concurrency: CallResult<usize>,
}

/// The function that takes the events, and what wakes it.
pub struct Wiring {
    pub function: DeployedFunction,
    pub mappings: CallResult<Vec<Mapping>>,
    pub rules: CallResult<BTreeMap<String, Rule>>,
    /// Its answer, when it was asked for a plan.
    pub plan: Said<()>,
    pub rights: Option<Said<BTreeSet<Right>>>,
}

impl Parts {
    pub async fn read<C: Installation>(
        cloud: &C,
        reads: &PacedReader<'_, C>,
        stack: &str,
        gate: CallResult<DeployedFunction>,
    ) -> Self {
        let (prefix, mut wiring) = (format!("{stack}-"), None);
        if let Some(name) = gate.as_ref().ok().and_then(|gate| gate.variables.get(FUNCTION)) {
            wiring = Some(Wiring::read(cloud, reads, name).await);
        }
        let alarms = reads.pages("DescribeAlarms", |page| cloud.alarms(Alarms::WithPrefix(&prefix), page)).await;
        let concurrency = reads.unpaced(|| cloud.unreserved_concurrency()).await;
        let gates_rights = match &gate {
            Ok(gate) => rights(cloud, &gate_of(stack), gate).await,
            Err(_) => None,
        };
        Self { stack: stack.to_owned(), gate, gates_rights, wiring, alarms, concurrency }
    }

    /// `None` if the schedule could not be read, or is no `rate`.
    pub fn between_sweeps(&self) -> Option<Duration> {
        let rules = self.wiring.as_ref()?.as_ref().ok()?.rules.as_ref().ok()?;
        let rate = |rule: &Rule| {
            humantime::parse_duration(rule.schedule.as_ref()?.strip_prefix("rate(")?.strip_suffix(')')?).ok()
        };
        rules.values().filter_map(rate).min()
    }
}

impl Wiring {
    async fn read<C: Installation>(cloud: &C, reads: &PacedReader<'_, C>, name: &str) -> CallResult<Self> {
        let function = cloud.deployed_function(name).await?;
        let mappings = reads.pages("ListEventSourceMappings", |page| cloud.mappings(name, page)).await;
        let rules = async {
            let queues = mappings.as_ref().map_err(Clone::clone)?.iter().map(|each| &each.queue_arn);
            let mut rules = BTreeMap::new();
            for target in queues.chain([&function.arn]) {
                for rule in reads.pages("ListRuleNamesByTarget", |page| cloud.rules_to(target, page)).await? {
                    rules.insert(rule.clone(), reads.unpaced(|| cloud.rule(&rule)).await?);
                }
            }
            Ok(rules)
        };
        let plan = ask::<IgnoredAny>(cloud, name, "plan", "changes").await.map(|said| said.map(drop));
        Ok(Self { rules: rules.await, plan, rights: rights(cloud, name, &function).await, function, mappings })
    }
}

/// An older release would count the question as an error, and ring its alarm.
async fn rights(cloud: &impl Installation, name: &str, function: &DeployedFunction) -> Option<Said<BTreeSet<Right>>> {
    if Release::of(function) < TRIES_ITS_RIGHTS { None } else { Some(ask(cloud, name, "rights", "tried").await) }
}

/// A reply that lacks the field is no answer.
async fn ask<T: DeserializeOwned>(cloud: &impl Installation, function: &str, action: &str, field: &str) -> Said<T> {
    let read = |reply: &str| T::deserialize(serde_json::from_str::<serde_json::Value>(reply).ok()?.get(field)?).ok();
    Ok(cloud.ask(function, action).await?.and_then(|reply| read(&reply).ok_or(reply)))
}
