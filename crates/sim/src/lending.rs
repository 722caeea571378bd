//! Accounts that lend groups, and the steps of a story in which one does.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::story::Story;
use super::world::{ACCOUNT, World};
use targetsync_core::model::{ACCOUNT_KEY, Family, FaultKind, GroupId, Kind};

pub const LENDER: &str = "210987654321";
/// It borrows too, from the lender and from us.
pub const NEIGHBOUR: &str = "555555555555";

impl World {
    /// Adds an exclusive `ip` group in a VPC that the lender shares with us, and lends it to us.
    pub fn lent_group(&mut self, lender: &str, name: &str) -> GroupId {
        let id = self.group_in(lender, Kind::Ip(Family::V4), name, "exclusive");
        self.tag_group(&id, ACCOUNT_KEY, ACCOUNT);
        id
    }
}

pub fn lender_of(id: &GroupId) -> Option<&str> {
    id.account().filter(|account| *account != ACCOUNT)
}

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
