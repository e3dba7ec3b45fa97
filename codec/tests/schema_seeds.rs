//! Runs the `schema` fuzz target on its seeds, with and without seeded mutations.

#![cfg(feature = "protobuf")]

use std::{fs, path::Path};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

fn read_seeds() -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds/schema");
    let mut seeds: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    seeds.sort();
    seeds
}

#[test]
fn the_seeds_pass_the_check() {
    read_seeds().iter().for_each(|seed| colstream_oracles::check_schema(seed));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), max_shrink_iters: 64, failure_persistence: None, ..ProptestConfig::default() })]

    /// Each edit replaces a few tokens with others of the same seed, so that many results still parse.
    #[test]
    fn mutated_seeds_pass_the_check(seed: Index, edits in prop::collection::vec((any::<[Index; 2]>(), 0..4_usize, 0..4_usize), 1..3)) {
        let seeds = read_seeds();
        let original: Vec<_> = seed.get(&seeds).chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()).collect();
        let mut tokens = original.clone();
        for ([target, source], removed_count, inserted_count) in edits {
            let start = target.index(tokens.len());
            let inserted = original[source.index(original.len())..].iter().take(inserted_count).copied();
            tokens.splice(start..tokens.len().min(start + removed_count), inserted);
        }
        colstream_oracles::check_schema(&tokens.concat());
    }
}
