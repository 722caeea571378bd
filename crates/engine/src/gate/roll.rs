//! A roll: carries out each step that the core asks for, and tells it what has happened.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Fuse, FutureExt, join};
use targetsync_core::judge::{Asker, DrainKind, DrainRequest, DrainTags, ReadyTerms, Stop, Until};
use targetsync_core::model::{Alarm, CallResult, Drain, DrainNote, InstanceId};
use targetsync_core::roll::{Event, Job, News, Roll, RollOptions, Step};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Gate, time_for_writes};
use crate::cloud::{Alarms, Monitor};
use crate::reconcile::{LookSeries, PacedReader, Reconciler};

const ALARMS_READ_WITHIN: Duration = Duration::from_secs(30);

/// Turns true when someone wants the roll to end. Only a pause is cut short, so that no write is left in doubt.
pub type Interrupt = watch::Receiver<bool>;

/// Whoever makes a roll's change.
pub trait Worker {
    /// Returns the event that answers the job.
    async fn run(&self, job: Job) -> Event;
    fn hear(&self, news: News);
}

pub async fn roll<C: Monitor>(
    reconciler: &Reconciler<C>,
    roll: &mut Roll<'_>,
    options: &RollOptions,
    worker: &impl Worker,
    mut interrupt: Interrupt,
) {
    // A command can take any time, so this gate has no deadline to speak of.
    let mut gate = Gate::new(reconciler, None, Instant::now() + Drain::LONGEST, &|_| ());
    let (mut job, mut was_interrupted) = (pin!(Fuse::terminated()), false);
    loop {
        gate.set_timeout(time_for_writes(reconciler));
        let mut job_result = None;
        let event = match roll.take_step(gate.now()) {
            Step::End => return,
            Step::Tell(news) => {
                worker.hear(news);
                None
            }
            Step::Start(next) => {
                if matches!(next, Job::Prepare(_)) {
                    // Nothing that was read for an earlier batch counts for this one.
                    gate.looks = LookSeries::new(reconciler);
                }
                job.set(worker.run(next).fuse());
                None
            }
            Step::Pause(time) => tokio::select! {
                biased;
                result = &mut job => Some(result),
                Ok(_) = interrupt.wait_for(|is_wanted| *is_wanted), if !was_interrupted => None,
                () = sleep(time) => None,
            },
            step => {
                let mut step = Box::pin(gate.carry_out(step, roll, options));
                loop {
                    tokio::select! {
                        biased;
                        result = &mut job => job_result = Some(result),
                        event = &mut step => break event,
                    }
                }
            }
        };
        // Ctrl-C reaches the command too, so it comes before that failure. A look comes before the end of a job that it overlaps.
        let is_interrupted = !was_interrupted && *interrupt.borrow();
        was_interrupted |= is_interrupted;
        let events = [is_interrupted.then_some(Event::Interrupted), event, job_result];
        events.into_iter().flatten().for_each(|event| roll.on(event, gate.now()));
    }
}

pub async fn read_alarms<C: Monitor>(reconciler: &Reconciler<C>, names: &BTreeSet<String>) -> CallResult<Vec<Alarm>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let read = async |calls: &PacedReader<C>| {
        calls.pages("DescribeAlarms", |page| reconciler.cloud.alarms(Alarms::Named(names), page)).await
    };
    reconciler.with_reads(Instant::now() + ALARMS_READ_WITHIN, read).await
}

impl<C: Monitor> Gate<'_, C> {
    async fn carry_out(&mut self, step: Step, roll: &mut Roll<'_>, options: &RollOptions) -> Option<Event> {
        let (reconciler, deadline) = (self.reconciler, self.look_deadline());
        Some(match step {
            Step::Look => {
                // The watch needs every group each time, and not only those that were waited for.
                self.looks.memory.begin_goal();
                let (ids, question) = (roll.instances(), |look: &_| roll.judge(look));
                let (look, alarms) =
                    join(self.looks.look(&ids, &question, deadline), read_alarms(reconciler, &options.alarms)).await;
                Event::Looked(look.map(|(_, look)| Box::new(look)), alarms)
            }
            Step::Read(ids) => Event::Read(reconciler.with_reads(deadline, async |it| it.candidates(&ids).await).await),
            Step::Write(tags, changes) => Event::Wrote(self.write(&tags, &changes).await),
            Step::Name(writes) => Event::Named(self.write_names(&writes).await),
            Step::GiveBack(ids) => Event::Wrote(self.take_back(roll.tags(), &ids).await.map(|()| true)),
            Step::LetIn(ids, marks) => Event::LetIn(self.let_in(&ids, &marks, roll.tags()).await.map(|()| ids)),
            Step::KeepOut(ids) => {
                let kept_out = self.keep_out(&ids, &options.mark.failed(), roll.tags()).await;
                Event::KeptOut(kept_out.map(|()| std::mem::take(&mut self.report.problems)))
            }
            Step::Start(_) | Step::Tell(_) | Step::Pause(_) | Step::End => return None,
        })
    }

    async fn let_in(&mut self, ids: &[InstanceId], marks: &[DrainNote], tags: &mut DrainTags) -> Result<(), Stop> {
        self.take_back(tags, ids).await.map_err(Stop::Failed)?;
        let terms =
            ReadyTerms { until: Until::Written, asker: Asker::Roll(marks), allows_no_group: true, ..ReadyTerms::GATE };
        self.ready(ids, terms).await.map(drop).map_err(|error| error.stop)
    }

    async fn keep_out(&mut self, ids: &[InstanceId], mark: &DrainNote, tags: &mut DrainTags) -> Result<(), Stop> {
        let write = async |reads: &PacedReader<C>| {
            let mut alive = reads.candidates(ids).await?;
            alive.retain(|each| !each.is_ending());
            let writes = DrainTags::new(Some(mark)).set(&alive, Drain::until(self.now() + Drain::LONGEST));
            self.write_tags(&writes).await.map(|()| writes)
        };
        let written = self.reconciler.persist(self.last_moment(), write).await.map_err(Stop::Failed)?;
        // Someone else's longer drain stays theirs, and loses the roll's mark.
        tags.taken_back(written.keys());
        self.take_back(tags, ids).await.map_err(Stop::Failed)?;
        let request =
            DrainRequest { until: Until::Written, note: Some(mark), ..DrainRequest::of(DrainKind::OfAFailedHost) };
        self.drain(ids, request).await.map(drop).map_err(|error| error.stop)
    }
}
