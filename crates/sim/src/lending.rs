//! The steps of a story in which another account lends us groups.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::accounts::{ACCOUNT, LENDER, NEIGHBOUR, lender_of};
use super::story::Story;
use targetsync_core::model::{ACCOUNT_KEY, FaultKind};

impl Story {
    /// The lender lends a group to us or to the neighbour or takes it back, or we do so with one of ours.
    pub fn lend_or_take_back(&self) -> Option<()> {
        let mut groups = Vec::from_iter(self.world.borrow().pools.keys().cloned());
        groups.retain(|id| lender_of(id).is_some() || id.name() == "addr");
        let id = self.pick(&groups);
        self.consult(|oracle, _| oracle.tally.count("lender: a loan changed"));
        self.retag_this_group(id, ACCOUNT_KEY, self.pick(&[Some(ACCOUNT), Some(ACCOUNT), Some(NEIGHBOUR), None]))
    }

    pub fn lose_lender(&self) -> Option<()> {
        let (story, lasts) = (self.clone(), Duration::from_secs(10) + self.up_to(150));
        let how = self.pick(&[FaultKind::Denied, FaultKind::Passing, FaultKind::OutOfTime]);
        self.consult(|oracle, _| oracle.tally.count("lender: down"));
        self.change(|world| world.weather.lenders_down = [(LENDER.into(), how)].into());
        self.spawn(async move {
            sleep(lasts).await;
            story.change(|world| world.weather.lenders_down.clear());
        });
        Some(())
    }

    pub fn end_sessions(&self) -> Option<()> {
        self.change(|world| world.weather.sessions_ended = Some(Instant::now()));
        Some(())
    }
}
