//! A quiet sweep of lent groups, under each account's own rate limits.

use tokio::time::Instant;

use crate::{Action, Sim};

const GROUPS_EACH: usize = 20;

/// Returns the virtual seconds, and the most ELB calls that one lender got.
async fn quiet_sweep(lenders: usize) -> (f64, usize) {
    let accounts = Vec::from_iter((0..lenders).map(|number| format!("2000000000{number:02}")));
    let sim = Sim::new().borrowing(&Vec::from_iter(accounts.iter().map(String::as_str)));
    for (account, number) in accounts.iter().flat_map(|account| (0..GROUPS_EACH).map(move |number| (account, number))) {
        let name = format!("g{account}-{number}");
        let group = sim.world().lent_group(account, &name);
        sim.world().serving(&group, 3, name.as_str());
    }
    sim.world().weather.limit_rates();
    let (start, report) = (Instant::now(), sim.sweep().await);
    let world = sim.world();
    assert!(report.swept && report.changes.is_empty() && report.problems.is_empty(), "{report:?}");
    assert!(world.calls.iter().all(|call| call.fault.is_none()));
    assert_eq!(world.count(Action::Targets), lenders * GROUPS_EACH);
    let calls = |account: &String| world.calls.iter().filter(|call| call.lender.as_ref() == Some(account)).count();
    (start.elapsed().as_secs_f64(), accounts.iter().map(calls).max().unwrap())
}

#[tokio::test(start_paused = true)]
async fn ten_lenders_take_no_longer_than_one() {
    let ((one, calls), (ten, calls_of_ten)) = (quiet_sweep(1).await, quiet_sweep(10).await);
    assert!(ten <= one + 0.1, "{one} s and {ten} s");
    assert_eq!([calls, calls_of_ten], [GROUPS_EACH + 2; 2]);
}

pub async fn bench() {
    for lenders in [1, 10] {
        let (seconds, calls) = quiet_sweep(lenders).await;
        println!(
            "A quiet sweep of {lenders} x {GROUPS_EACH} lent groups: {seconds:.1} s, and {calls} ELB calls for each lender"
        );
    }
}
