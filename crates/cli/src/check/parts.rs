//! Finds a stack's parts, starting from its gate, whichever way it was deployed.

use std::collections::BTreeMap;

use targetsync_core::model::{Alarm, CallResult};
use targetsync_engine::cloud::{Alarms, DeployedFunction};
use targetsync_engine::installation::{Installation, Mapping};
use targetsync_engine::reconcile::PacedReader;
use targetsync_engine::settings::FUNCTION;

pub struct Parts {
    pub stack: String,
    pub gate: CallResult<DeployedFunction>,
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
    /// Whether each is enabled.
    pub rules: CallResult<BTreeMap<String, bool>>,
    /// Its answer, when it was asked for a plan.
    pub plan: CallResult<Result<(), String>>,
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
        Self { stack: stack.to_owned(), gate, wiring, alarms, concurrency }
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
                    let is_enabled = reads.unpaced(|| cloud.is_rule_enabled(&rule)).await?;
                    rules.insert(rule, is_enabled);
                }
            }
            Ok(rules)
        };
        Ok(Self { rules: rules.await, plan: cloud.ask_for_a_plan(name).await, function, mappings })
    }
}
