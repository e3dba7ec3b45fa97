//! Criterion benchmarks of every shape in every format, for tracking regressions. `race` compares with peer libraries.

use std::hint::black_box;

use arrow_array::Array;
use colstream_bench::{Case, shapes};
use colstream_codec::Encoder;
use colstream_schema::Format;
use criterion::{Criterion, Throughput};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for format in Format::ALL {
        for (name, shape) in shapes::all() {
            let case = Case::generate(name, &shape, format, None, 4 << 20);
            let mut decoder = case.decoder().unwrap();
            let mut encoder = Encoder::new(&case.schema).unwrap();
            let mut batches = Vec::new();
            case.decode(&mut decoder, &mut |batch| batches.push(batch)).unwrap();
            let mut group = criterion.benchmark_group(format!("{}/{name}", format.name()));
            group.throughput(Throughput::Elements(case.messages.len() as u64));
            group.bench_function("decode", |bencher| {
                bencher.iter(|| case.decode(&mut decoder, &mut |batch| drop(black_box(batch))).unwrap())
            });
            group.bench_function("encode", |bencher| {
                bencher.iter(|| batches.iter().for_each(|batch| drop(black_box(encoder.encode(batch).unwrap()))))
            });
            group.finish();
        }
    }
    criterion.final_summary();
}
