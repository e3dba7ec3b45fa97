//! Decimals that a schema describes as a record of a scale and an unscaled value, and the defaults of decimals.

use crate::{
    IntType, Scalar,
    big_decimal::BigDecimal,
    definition::{Definition, Field, Type, TypeId, short_name},
    json::Json,
    limits::MAX_DECIMAL_BYTES,
};

/// Returns true for the name of Debezium's decimal record. Its Protobuf form has no `io.debezium.data` package.
pub(crate) fn is_variable_scale_decimal(name: &str) -> bool {
    short_name(name) == "VariableScaleDecimal"
}

impl Definition {
    /// Maps the record `id` to a column of the type `scalar`, if it has exactly the fields of a decimal.
    pub(crate) fn mark_decimal_record(&mut self, id: TypeId, scalar: Scalar) {
        let Type::Record(record) = &self[id] else { return };
        let has_field = |name: &str, scalars: &[Scalar]| {
            record.fields.iter().filter(|field| field.name == name).any(|field| {
                // JSON Schema makes a property optional unless `required` lists it, which Connect's converter never does.
                let ty = if field.omits_null { self.find_value_branch(field.ty) } else { Some(field.ty) };
                ty.is_some_and(|ty| matches!(&self[ty], Type::Leaf(leaf) if scalars.contains(&leaf.scalar)))
            })
        };
        let has_precision = has_field("precision", &[Scalar::Int(IntType::U32)]);
        if record.fields.len() == 2 + usize::from(has_precision)
            && has_field("scale", &[Scalar::Int(IntType::I32), Scalar::Int(IntType::I64)])
            && has_field("value", &[Scalar::Binary])
        {
            self.decimal_records.insert(id, scalar);
        }
    }

    /// Returns the column type of the record `id` if it represents a decimal.
    pub fn get_decimal_record(&self, id: TypeId) -> Option<&Scalar> {
        self.decimal_records.get(&id)
    }

    /// Returns the only branch of `id` that is not null.
    pub(crate) fn find_value_branch(&self, id: TypeId) -> Option<TypeId> {
        let mut values = self.branches(&id).iter().copied().filter(|&branch| !self.is_null(branch));
        values.next().filter(|_| values.next().is_none())
    }

    /// Returns the default of `field`. That of a decimal is converted to a number, since its column may have another scale.
    pub fn get_default(&self, field: &Field) -> Option<Json> {
        let default = field.default.as_ref()?;
        Some(self.convert_decimal_default(field.ty, default).unwrap_or_else(|| default.clone()))
    }

    fn convert_decimal_default(&self, id: TypeId, default: &Json) -> Option<Json> {
        let id = self.find_value_branch(id)?;
        let (text, scale) = match &self[id] {
            Type::Leaf(leaf) => (default.as_str()?, leaf.scalar.get_declared_scale()?),
            _ => (self.get_decimal_record(id).and(default.get_str("value"))?, default.get_integer("scale")?),
        };
        let unscaled: Vec<_> = text.chars().map(|character| u8::try_from(character).ok()).collect::<Option<_>>()?;
        (unscaled.len() <= MAX_DECIMAL_BYTES).then(|| Json::number(BigDecimal { unscaled: &unscaled, scale }))
    }
}
