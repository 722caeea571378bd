//! The world's accounts.

use targetsync_core::model::GroupId;

pub const ACCOUNT: &str = "123456789012";
pub const LENDER: &str = "210987654321";
/// It borrows too, from the lender and from us.
pub const NEIGHBOUR: &str = "555555555555";

pub fn lender_of(id: &GroupId) -> Option<&str> {
    id.account().filter(|account| *account != ACCOUNT)
}
