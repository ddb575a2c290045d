use stablepipe_simulation::{Tally, simulate};

#[test]
fn a_fixed_set_of_seeds_keeps_every_promise_through_every_kind_of_fault() {
    let mut total = Tally::new();
    for seed in 0..24 {
        let run = simulate(seed, false).unwrap_or_else(|problem| panic!("seed {seed}: {problem:#}"));
        run.tally.into_iter().for_each(|(name, count)| *total.entry(name).or_default() += count);
    }
    for name in [
        "crashes",
        "fenced writes",
        "unknown commits",
        "reorgs",
        "payment.reverted",
        "payment.finalized",
        "exception.resolved",
    ] {
        assert!(total.contains_key(name), "no seed had {name}");
    }
}

#[test]
fn a_seed_gives_the_same_run_again() {
    for seed in 100..104 {
        assert_eq!(simulate(seed, false).unwrap(), simulate(seed, false).unwrap());
    }
}
