//! One account fills a group: its owner, or the account to which the owner has lent it.

use std::sync::Arc;

use super::{Group, Policy};

/// An account's ID.
pub type Account = Arc<str>;

/// Why a group is another account's to fill.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotOurs {
    /// Our own group, with the value of its account tag.
    LentOut(String),
    /// A lender's group, with the same if it has one.
    NotLent { tag: Option<String>, ours: Account },
}

impl Group {
    pub fn is_in_our_account(&self) -> bool {
        self.borrower.is_none()
    }

    /// One name can mean different zones in two accounts.
    pub fn shares_our_zone_names(&self) -> bool {
        self.is_in_our_account()
    }

    /// `None` for a group of our own.
    pub fn lender(&self) -> Option<&str> {
        self.id.account().filter(|_| !self.is_in_our_account())
    }

    /// A lender's tag must be our ID to the letter, as its role's condition demands. An owner keeps off at any doubt.
    pub fn why_not_ours(&self, policy: &Policy) -> Option<NotOurs> {
        let tag = policy.account.as_deref();
        match (&self.borrower, self.id.account()) {
            (Some(ours), _) => {
                (tag != Some(ours)).then(|| NotOurs::NotLent { tag: tag.map(String::from), ours: ours.clone() })
            }
            (None, Some(owner)) => {
                tag.filter(|tag| !["", owner].contains(&tag.trim())).map(|tag| NotOurs::LentOut(tag.into()))
            }
            // A Classic Load Balancer cannot be lent.
            (None, None) => None,
        }
    }
}
