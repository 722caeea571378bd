//! Plays a range of the simulation's seeds, such as `0..100000`, or narrates a single one.

fn main() {
    let seeds = std::env::args().nth(1).unwrap_or_default();
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is one seed, or FIRST..END");
    targetsync_sim::seeds::check(match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    });
}
