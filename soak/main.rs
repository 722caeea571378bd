//! Plays a range of the simulation's seeds, such as `0..100000`, or narrates a single one.

// It includes the product's modules, and uses only a part of each.
#![allow(dead_code, unused_imports)]

#[path = "../crates/engine/src/cloud.rs"]
mod cloud;
#[path = "../crates/engine/src/gate/mod.rs"]
mod gate;
#[path = "../crates/core/src/model/mod.rs"]
mod model;
#[path = "../crates/core/src/plan/mod.rs"]
mod plan;
#[path = "../crates/engine/src/reconcile/mod.rs"]
mod reconcile;
#[path = "../crates/engine/src/settings.rs"]
mod settings;
#[path = "../crates/sim/src/lib.rs"]
mod sim;

fn main() {
    let seeds = std::env::args().nth(1).unwrap_or_default();
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is one seed, or FIRST..END");
    sim::seeds::check(match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    });
}
