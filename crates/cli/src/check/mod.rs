//! `check`: whether the deployed stack is alive, and what would drop requests. It changes nothing.

mod answer;
mod groups;
mod parts;
mod serving;
mod stack;
#[cfg(test)]
mod tests;

use serde::Serialize;
use targetsync_engine::installation::Installation;
use targetsync_engine::reconcile::{PacedReader, Reconciler};

use self::answer::{Answer, Status};
use self::parts::Parts;
use super::far_deadline;
use super::output::{BOLD, Error, Output, paint};

#[derive(Serialize)]
struct Answers {
    stack: Vec<Answer>,
    groups: Vec<Answer>,
}

pub async fn run<C: Installation>(cloud: C, name: &str) -> Result<Output, Error> {
    let gate = cloud.deployed_function(&super::stack::gate_of(name)).await;
    let settings = super::stack::inherit(gate.as_ref().ok())?;
    let reconciler = Reconciler::new(cloud.borrowing(&settings.lenders), settings, fastrand::Rng::new());
    // One after the other, since the function's plan takes a sweep's share of ELB's rate too.
    let ask = async |reads: &PacedReader<'_, C>| {
        let parts = Box::pin(Parts::read(&reconciler.cloud, reads, name, gate)).await;
        Answers {
            stack: stack::judge(&parts, reconciler.cloud.now()),
            groups: Box::pin(groups::ask(&reconciler, reads, parts.between_sweeps())).await,
        }
    };
    Ok(reconciler.with_reads(far_deadline(), ask).await.output())
}

impl Answers {
    fn output(&self) -> Output {
        let count = |status| self.stack.iter().chain(&self.groups).filter(|each| each.status == status).count();
        let section = |title, answers: &[Answer]| {
            format!("{}\n{}\n", paint(BOLD, title), answers.iter().map(Answer::render).collect::<String>())
        };
        let total = format!("{} ok, {} warn, {} fail.\n", count(Status::Ok), count(Status::Warn), count(Status::Fail));
        let text = section("The stack", &self.stack) + &section("Groups and instances", &self.groups) + &total;
        Output { status: if count(Status::Fail) > 0 { 3 } else { 0 }, ..Output::new(text, self) }
    }
}
