//! Decodes interleaved Protobuf versions in order, with the plan of the version that has the fields of all others.

use crate::{
    column::Builder,
    decode::{Tile, program::Program},
    protobuf::{self, PartialField},
    unknown::UnknownColumn,
};

pub(super) struct SharedPlan {
    /// The version whose plan is used.
    version: usize,
    partial_fields: Vec<PartialField>,
}

fn get_protobuf(program: &mut Option<Program>) -> Option<&mut protobuf::Program> {
    if let Some(Program::Protobuf(program)) = program { Some(program) } else { None }
}

impl SharedPlan {
    /// Returns `None` unless the versions differ only in which top-level fields they have.
    pub(super) fn new(programs: &mut [Option<Program>]) -> Option<Self> {
        let programs: Vec<_> = programs.iter_mut().map(|it| get_protobuf(it).map(|it| &*it)).collect::<Option<_>>()?;
        let version = (0..programs.len()).max_by_key(|&version| programs[version].count_fields())?;
        let partial_fields = programs[version].find_partial_fields(&programs)?;
        Some(Self { version, partial_fields })
    }

    /// Like [`Program::decode_tile`].
    pub(super) fn decode_tile(
        &self,
        programs: &mut [Option<Program>],
        tile: &Tile<'_>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Option<usize> {
        let first_row = builder.len();
        let program = get_protobuf(&mut programs[self.version])?;
        let count = program.decode_valid_prefix(tile, &self.partial_fields, builder);
        if program.take_skipped_flag() {
            for (index, body) in tile.iter_decoded(count) {
                unknown.row = first_row + index;
                let program = get_protobuf(&mut programs[body.version as usize])?;
                program.extract_unknown_fields(&tile.data.bytes()[body.range()], unknown).ok()?;
            }
        }
        Some(count)
    }
}
