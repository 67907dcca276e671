//! One entry of `models.toml`, and the header and tensors that it implies.

use super::Variant;
use super::recipe::Recipe;
use crate::engine::arch;
use crate::engine::blueprint::Blueprint;
use crate::gguf::{Metadata, TensorInfo, TensorType, Value};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    #[serde(skip)]
    pub name: String,
    pub title: Option<String>,
    pub licence: Option<String>,
    pub architecture: Option<String>,
    pub vocabulary: Option<usize>,
    /// Names, without `blk.N.`, of the tensors that the architecture can do without.
    #[serde(default)]
    pub optional_tensors: Vec<String>,
    /// GGUF keys, without the architecture's prefix.
    #[serde(default)]
    pub metadata: BTreeMap<String, Value>,
    #[serde(default)]
    pub files: BTreeMap<Variant, PublishedFile>,
    /// The file that turns pictures into its input, for llama.cpp.
    pub projector: Option<PublishedFile>,
    pub convert: Option<CheckpointSource>,
    #[serde(default)]
    pub mlx: BTreeMap<Variant, PublishedForm>,
    #[serde(default)]
    pub onnx: BTreeMap<Variant, PublishedForm>,
    #[serde(default)]
    pub litert: BTreeMap<Variant, PublishedForm>,
    #[serde(default)]
    pub executorch: BTreeMap<Variant, PublishedForm>,
    #[serde(default)]
    pub openvino: BTreeMap<Variant, PublishedForm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedFile {
    pub repo: String,
    pub file: String,
    pub bytes: Option<u64>,
    #[serde(default)]
    pub importance_matrix: bool,
    /// The 16-bit file is BF16.
    #[serde(default)]
    pub bfloat: bool,
    /// The types that are not those of llama.cpp's recipe, by a tensor's name without `blk.N.`.
    #[serde(default)]
    pub types: BTreeMap<String, String>,
}

/// Another engine's form of a model.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedForm {
    pub repo: String,
    /// A folder or a file in the repository. Without it, the top folder.
    #[serde(default)]
    pub path: String,
    /// The path in its place, for each device that has a build of its own.
    #[serde(default)]
    pub devices: BTreeMap<String, String>,
    /// Whether downloading it needs its licence to be accepted first.
    #[serde(default)]
    pub gated: bool,
}

/// A safetensors repository, for the variants that have no published file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckpointSource {
    pub repo: String,
    pub bytes: Option<u64>,
    pub pre_tokenizer: String,
}

/// All of a model's file but its vocabulary and weights.
pub struct Layout {
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
    pub blueprint: Blueprint,
}

impl Layout {
    #[cfg(test)]
    pub fn parameters(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.elements() as u64).sum()
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.bytes() as u64).sum()
    }
}

impl Family {
    pub fn model_name(&self, variant: Variant) -> String {
        format!("{}-{}", self.name, variant.suffix())
    }

    /// The usual variants, and any other that the family has a file for.
    pub fn variants(&self) -> impl Iterator<Item = Variant> {
        let others = self.files.keys().filter(|variant| !Variant::USUAL.contains(variant));
        Variant::USUAL.iter().chain(others).copied()
    }

    pub fn layout(&self, variant: Variant) -> Result<Layout> {
        let (architecture, vocabulary) = self.architecture.as_deref().zip(self.vocabulary).with_context(|| {
            format!("the catalog gives no shapes for {}; add its architecture, vocabulary and metadata", self.name)
        })?;
        ensure!(
            (300..=1_000_000).contains(&vocabulary),
            "the vocabulary of {} must be from 300 to 1000000; mend the catalog",
            self.name
        );
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", architecture);
        metadata.set("general.name", self.title.as_deref().unwrap_or(&self.name));
        metadata.set("general.file_type", variant.file_type());
        metadata.set("general.quantization_version", 2);
        for (key, value) in &self.metadata {
            metadata.set(format!("{architecture}.{key}"), value.clone());
        }
        let listed = |name: &str| {
            self.optional_tensors.iter().any(|optional| optional == without_layer(name))
        };
        let (blueprint, weights) = arch::describe(&metadata, vocabulary, &listed)
            .with_context(|| format!("the catalog's entry for {} is not usable", self.name))?;
        let file = self.files.get(&variant);
        let recipe = Recipe {
            variant,
            importance_matrix: file.is_some_and(|file| file.importance_matrix),
            bfloat: file.is_some_and(|file| file.bfloat),
        };
        let mut tensors = recipe.assign_types(&weights);
        for tensor in &mut tensors {
            if let Some(name) = file.and_then(|file| file.types.get(without_layer(&tensor.name))) {
                let fits = |kind: &TensorType| {
                    kind.name == name && tensor.dims[0].is_multiple_of(kind.block_values)
                };
                tensor.kind = TensorType::LOADABLE.into_iter().find(fits).with_context(|| {
                    format!(
                        "{} of {} cannot have the type {name}; mend the catalog",
                        tensor.name, self.name
                    )
                })?;
            }
        }
        Ok(Layout { metadata, tensors, blueprint })
    }
}

fn without_layer(tensor: &str) -> &str {
    let in_layer = tensor.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
    in_layer.map_or(tensor, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use crate::catalog::{Catalog, Variant};
    use crate::gguf::TensorType;

    fn layout(family: &str, variant: Variant) -> super::Layout {
        Catalog::load(&[]).unwrap().families[family].layout(variant).unwrap()
    }

    #[test]
    fn counts_are_those_of_the_published_models() {
        let expected = [
            ("lfm2.5", 1_170_340_608, 148, 728_509_440),
            ("qwen3-0.6b", 596_049_920, 310, 390_753_280),
            ("qwen3-1.7b", 1_720_574_976, 310, 1_101_457_408),
            ("qwen3-4b", 4_022_468_096, 398, 2_491_323_904),
            ("llama3.2-1b", 1_235_814_432, 147, 799_862_912),
            ("llama3.2-3b", 3_212_749_888, 255, 2_011_539_712),
            ("gemma3-1b", 999_885_952, 340, 799_525_120),
            ("gemma3-270m", 268_098_176, 236, 246_587_904),
            ("qwen2.5-0.5b", 630_167_424, 291, 485_452_288),
            ("qwen2.5-1.5b", 1_777_088_000, 339, 1_111_370_240),
            ("smollm2-135m", 134_515_008, 272, 103_668_480),
            ("smollm2-360m", 361_821_120, 290, 268_803_840),
            ("smollm2-1.7b", 1_711_376_384, 218, 1_053_827_072),
            ("qwen3.5-0.8b", 752_393_024, 320, 521_284_864),
        ];
        let gemma4 = layout("gemma4-e2b", Variant::Q4_0);
        assert_eq!(
            (gemma4.parameters(), gemma4.tensors.len(), gemma4.tensor_bytes()),
            (4_628_569_635, 541, 3_333_699_724)
        );
        for (family, parameters, tensors, q4km_bytes) in expected {
            let layout = layout(family, Variant::Q4KM);

            assert_eq!(
                (layout.parameters(), layout.tensors.len(), layout.tensor_bytes()),
                (parameters, tensors, q4km_bytes),
                "{family}"
            );
        }
    }

    #[test]
    fn each_published_file_is_its_layout_plus_the_familys_one_header() {
        for family in Catalog::load(&[]).unwrap().families.values() {
            // Qwen3.5's Q4_K_M files are larger by as much as Q6_K adds to one or two value matrices.
            let slack_bytes = if family.name.starts_with("qwen3.5") { 700_000 } else { 50_000 };
            let sizes =
                family.files.iter().filter_map(|(variant, file)| Some((*variant, file.bytes?)));
            let headers: Vec<u64> = sizes
                .map(|(variant, bytes)| bytes - family.layout(variant).unwrap().tensor_bytes())
                .collect();
            let alike = |header: &u64| {
                header.abs_diff(headers[0]) < slack_bytes
                    && (1_000_000..16_000_000).contains(header)
            };
            assert!(headers.iter().all(alike), "{}: {headers:?}", family.name);
        }
    }

    #[test]
    fn parameters_are_those_published_where_no_count_of_tensors_is() {
        for (family, parameters) in [
            ("lfm3", 1_728_801_600),
            ("nemotron3-nano-4b", 3_973_556_832),
            ("smollm3-3b", 3_075_098_624),
            ("ministral3-3b", 3_429_006_336),
            ("phi4-mini", 3_836_021_856),
            ("lfm2.5-8b-a1b", 8_467_856_832),
            ("granite4-h-350m", 340_332_224),
            ("granite4-h-1b", 1_461_538_368),
            ("granite4-h-micro", 3_191_396_096),
        ] {
            assert_eq!(layout(family, Variant::Q4_0).parameters(), parameters, "{family}");
        }
    }

    #[test]
    fn narrow_rows_fall_back_as_in_llama_cpp() {
        let tensors = layout("gemma3-1b", Variant::Q4KM).tensors;
        let kinds = [
            TensorType::F32,
            TensorType::Q5_0,
            TensorType::Q8_0,
            TensorType::Q4_K,
            TensorType::Q6_K,
        ];
        assert_eq!(
            kinds.map(|kind| tensors.iter().filter(|tensor| tensor.kind == kind).count()),
            [157, 117, 14, 39, 13]
        );
    }
}
