//! Variants of a GPU's matrix products, and a choice among them.

use crate::gguf::TensorType;
use crate::protocol::PLAIN_KERNELS;
use anyhow::{Context, Result};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Decode,
    Prefill,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Prefill => "prefill",
        }
    }
}

/// One way to run the products of a phase. `M` is what a GPU's host code needs to know about the
/// variant.
#[derive(Clone, Copy, Debug)]
pub struct Variant<M> {
    /// The name, which is unique among a GPU's variants, even across phases.
    pub name: &'static str,
    pub phase: Phase,
    pub method: M,
}

/// At most one variant for each tensor type and phase. All other products run the plain kernels.
#[derive(Clone, Debug)]
pub struct Choice<M>(Vec<(TensorType, Variant<M>)>);

impl<M: Copy> Choice<M> {
    pub fn plain() -> Self {
        Self(Vec::new())
    }

    /// Chooses `variant` for the tensor type `kind`, in place of any earlier choice for that type
    /// and phase.
    pub fn with(mut self, kind: TensorType, variant: Variant<M>) -> Self {
        self.0.retain(|(other, known)| (*other, known.phase) != (kind, variant.phase));
        self.0.push((kind, variant));
        self.0.sort_by_key(|(kind, variant)| (kind.id, variant.phase));
        self
    }

    /// Parses what [`fmt::Display`] writes, for a model with matrices of `types`. A variant that
    /// names no type applies to all of them.
    pub fn parse(text: &str, variants: &[Variant<M>], types: &[TensorType]) -> Result<Self> {
        let mut choice = Self::plain();
        for item in text.split('+').map(str::trim).filter(|item| *item != PLAIN_KERNELS) {
            let (only, name) = match item.split_once(':') {
                Some((type_name, name)) => (Some(type_named(type_name)?), name),
                None => (None, item),
            };
            let variant = variants.iter().find(|variant| variant.name == name).with_context(|| {
                let names: Vec<_> = variants.iter().map(|variant| variant.name).collect();
                format!(
                    "this GPU has no kernel variant \"{name}\"; give --tuning auto, {PLAIN_KERNELS}, or one of {}",
                    names.join(", ")
                )
            })?;
            for kind in types.iter().filter(|kind| only.is_none_or(|only| only == **kind)) {
                choice = choice.with(*kind, *variant);
            }
        }
        Ok(choice)
    }

    pub fn method(&self, kind: TensorType, phase: Phase) -> Option<M> {
        let is_wanted =
            |(other, variant): &(_, Variant<M>)| (*other, variant.phase) == (kind, phase);
        self.iter().find(is_wanted).map(|(_, variant)| variant.method)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TensorType, Variant<M>)> {
        self.0.iter().copied()
    }
}

fn type_named(name: &str) -> Result<TensorType> {
    let found = TensorType::LOADABLE.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(name));
    found.with_context(|| {
        format!("--tuning names no tensor type with \"{name}\"; write it as in q4_0:VARIANT")
    })
}

/// Writes the choice as in `q4_0:rows8+q6_k:rows2`.
impl<M> fmt::Display for Choice<M> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let item = |(kind, variant): &(TensorType, Variant<M>)| {
            format!("{}:{}", kind.name.to_lowercase(), variant.name)
        };
        match self.0.is_empty() {
            true => out.write_str(PLAIN_KERNELS),
            false => out.write_str(&self.0.iter().map(item).collect::<Vec<_>>().join("+")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    const VARIANTS: [Variant<u8>; 3] = [
        Variant { name: "a", phase: Phase::Decode, method: 0 },
        Variant { name: "b", phase: Phase::Decode, method: 1 },
        Variant { name: "c", phase: Phase::Prefill, method: 2 },
    ];

    fn read(text: &str) -> Result<String> {
        Ok(Choice::parse(text, &VARIANTS, &[TensorType::Q6_K, TensorType::Q4_0])?.to_string())
    }

    #[test]
    fn a_bare_variant_is_for_every_type_and_a_later_one_wins_its_phase() {
        assert_eq!(read("c+a+q6_k:b").unwrap(), "q4_0:a+q4_0:c+q6_k:b+q6_k:c");
        assert_eq!(read("plain+q8_0:a").unwrap(), PLAIN_KERNELS);
        assert!(read("d").unwrap_err().to_string().ends_with("one of a, b, c"));
        assert!(["", "a+", "q9:a", "q4_0:"].iter().all(|text| read(text).is_err()));
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn any_choice_is_read_back_from_its_text(
            picks in prop::collection::vec((0..TensorType::LOADABLE.len(), 0..VARIANTS.len()), 0..8),
        ) {
            let add = |choice: Choice<u8>, (kind, variant): (usize, usize)| choice.with(TensorType::LOADABLE[kind], VARIANTS[variant]);
            let choice = picks.into_iter().fold(Choice::plain(), add);
            let again = Choice::parse(&choice.to_string(), &VARIANTS, &TensorType::LOADABLE).unwrap();
            for kind in TensorType::LOADABLE {
                for phase in [Phase::Decode, Phase::Prefill] {
                    prop_assert_eq!(again.method(kind, phase), choice.method(kind, phase));
                }
            }
        }
    }
}
