//! Parses a header that may come from anyone. No count in it is trusted.

use super::{Metadata, TensorInfo, TensorType, Value};
use crate::support::text::excerpt;
use crate::support::units;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::BTreeMap;
use std::io::{BufReader, Read};

pub const MAGIC: &[u8; 4] = b"GGUF";
pub const DEFAULT_ALIGNMENT: u64 = 32;

// Limits on a header. The largest real headers take 16 MB, for about 1.3 million values.
const MAX_HEADER_BYTES: u64 = 48_000_000;
const MAX_VALUES: u64 = 2_500_000;
const MAX_KEYS: u64 = 16_384;
const MAX_TENSORS: u64 = 65_536;
const MAX_TENSOR_ELEMENTS: u64 = 1 << 40;

const AGAIN: &str = "download or convert it again";

const TEXT_TYPE_ID: u32 = 8;
const LIST_TYPE_ID: u32 = 9;

/// Which of the header's keys to keep. The other keys are still checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    All,
    /// Drops the tokenizer's keys. They are nearly all of a header, and running a model needs none
    /// of them.
    WithoutTokenizer,
}

pub fn read(
    mut source: impl Read,
    file_bytes: u64,
    keys: Keys,
) -> Result<(Metadata, BTreeMap<String, TensorInfo>)> {
    let mut start = Vec::new();
    source.by_ref().take(64).read_to_end(&mut start)?;
    check_magic(&start)?;
    let mut parser = Parser {
        source: BufReader::with_capacity(1 << 16, start[4..].chain(source)),
        position: 4,
        file_bytes,
        values_left: MAX_VALUES,
    };

    match parser.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            bail!("it is big-endian; use a little-endian GGUF file")
        }
        version => bail!("it is GGUF version {version}, and only 2 and 3 are supported; {AGAIN}"),
    }
    let tensor_count = parser.count("tensors", MAX_TENSORS)?;
    let key_count = parser.count("metadata keys", MAX_KEYS)?;

    let mut metadata = Metadata::default();
    for _ in 0..key_count {
        let key = parser.name()?;
        let type_id = parser.u32()?;
        if keys == Keys::WithoutTokenizer && key.starts_with("tokenizer.") {
            parser.skip_value(type_id)?;
        } else {
            metadata.set(key, parser.value(type_id)?);
        }
    }
    let tensors = (0..tensor_count).map(|_| parser.tensor()).collect::<Result<Vec<_>>>()?;

    let alignment = metadata
        .optional("general.alignment", |value| {
            value.as_count().filter(|n| n.is_power_of_two() && *n < 1 << 30)
        })?
        .map_or(DEFAULT_ALIGNMENT, |alignment| alignment as u64);
    let tensors = place(tensors, parser.position.next_multiple_of(alignment), file_bytes)?;
    Ok((metadata, tensors))
}

/// Fails unless the file starts as GGUF does. For the usual mistakes, the error says what the file
/// is instead.
fn check_magic(start: &[u8]) -> Result<()> {
    if start.starts_with(MAGIC) {
        return Ok(());
    }
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if start.is_empty() {
        bail!("it is empty; download it again");
    } else if text.starts_with("version https://git-lfs") {
        bail!(
            "it is a Git LFS pointer, not the model; run `git lfs pull`, or use --model hf:owner/repo/file.gguf"
        );
    } else if text.starts_with('<') {
        bail!(
            "it is a web page (HTML), not a GGUF model; download the raw file, or use --model hf:owner/repo/file.gguf"
        );
    } else if start.get(8..10) == Some(b"{\"") {
        bail!(
            "it is a safetensors file; convert it to GGUF, for example with llama.cpp's converter"
        );
    }
    bail!("it is not a GGUF file; give a .gguf model, or a name from `bench models`")
}

/// Makes offsets absolute, and checks that the tensors fit in the file without overlapping.
fn place(
    mut tensors: Vec<TensorInfo>,
    data_start: u64,
    file_bytes: u64,
) -> Result<BTreeMap<String, TensorInfo>> {
    tensors.sort_by_key(|tensor| tensor.offset);
    check_q2_0_blocks(&tensors)?;
    let mut placed = BTreeMap::new();
    let mut end = 0;
    for mut tensor in tensors {
        tensor.offset = tensor.offset.saturating_add(data_start);
        let name = excerpt(&tensor.name);
        ensure!(
            tensor.offset >= end,
            "tensor {name} overlaps another, so the header is damaged; {AGAIN}"
        );
        end = tensor.offset.saturating_add(tensor.bytes() as u64);
        ensure!(
            placed.insert(tensor.name.clone(), tensor).is_none(),
            "tensor {name} appears twice; {AGAIN}"
        );
    }
    ensure!(
        end <= file_bytes,
        "it is cut short (truncated): {file_bytes} bytes where its tensors need {end}; {AGAIN}"
    );
    Ok(placed)
}

/// Fails on files from PrismML's fork of llama.cpp, which uses Q2_0's type id for blocks of 128
/// values. Such tensors take less room than real Q2_0 tensors.
fn check_q2_0_blocks(by_offset: &[TensorInfo]) -> Result<()> {
    let is_the_forks = |pair: &[TensorInfo]| {
        let bytes = pair[0].elements() as u64 / 128 * 34;
        let room = pair[1].offset - pair[0].offset;
        pair[0].kind == TensorType::Q2_0 && (bytes..pair[0].bytes() as u64).contains(&room)
    };
    ensure!(
        !by_offset.windows(2).any(is_the_forks),
        "its Q2_0 tensors have blocks of 128, which only PrismML's fork of llama.cpp reads; use a file with blocks of 64, whose name ends in Q2_0_g64.gguf"
    );
    Ok(())
}

struct Parser<R> {
    source: R,
    position: u64,
    file_bytes: u64,
    values_left: u64,
}

impl<R: Read> Parser<R> {
    /// Counts `bytes` more as read. Fails if they pass the file's end or the header's size limit.
    fn claim(&mut self, bytes: u64) -> Result<()> {
        self.position = self.position.saturating_add(bytes);
        ensure!(
            self.position <= self.file_bytes,
            "it is cut short (truncated) or damaged: the header runs past its end; {AGAIN}"
        );
        ensure!(
            self.position <= MAX_HEADER_BYTES,
            "its header is over the limit of {}; {AGAIN}",
            units::bytes(MAX_HEADER_BYTES)
        );
        Ok(())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.claim(N as u64)?;
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self, things: &str, limit: u64) -> Result<u64> {
        let count = self.u64()?;
        ensure!(
            count <= limit,
            "its header claims {count} {things}, over the limit of {limit}, so it is damaged; {AGAIN}"
        );
        Ok(count)
    }

    fn text_into(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let length = self.u64()?;
        self.claim(length)?;
        bytes.resize(length as usize, 0);
        Ok(self.source.read_exact(bytes)?)
    }

    fn text_bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.text_into(&mut bytes).map(|()| bytes)
    }

    /// A key, or the name of a tensor.
    fn name(&mut self) -> Result<String> {
        String::from_utf8(self.text_bytes()?)
            .map_err(|_| anyhow!("a name in its header is not UTF-8, so it is damaged; {AGAIN}"))
    }

    /// The type of a list's items, and their number.
    fn list_start(&mut self) -> Result<(u32, u64)> {
        let item_type_id = self.u32()?;
        let count = self.u64()?;
        self.values_left = self.values_left.checked_sub(count).with_context(|| {
            format!("its header's lists are over the limit of {MAX_VALUES} values; {AGAIN}")
        })?;
        Ok((item_type_id, count))
    }

    fn value(&mut self, type_id: u32) -> Result<Value> {
        if type_id != LIST_TYPE_ID {
            return self.scalar(type_id);
        }
        let (item_type_id, count) = self.list_start()?;
        (0..count).map(|_| self.scalar(item_type_id)).collect::<Result<_>>().map(Value::List)
    }

    fn skip_value(&mut self, type_id: u32) -> Result<()> {
        let (type_id, count) =
            if type_id == LIST_TYPE_ID { self.list_start()? } else { (type_id, 1) };
        let mut text = Vec::new();
        (0..count).try_for_each(|_| match type_id {
            TEXT_TYPE_ID => self.text_into(&mut text),
            _ => self.scalar(type_id).map(drop),
        })
    }

    fn scalar(&mut self, type_id: u32) -> Result<Value> {
        Ok(match type_id {
            0 => Value::Int(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Int(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Int(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Int(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Int(self.u32()?.into()),
            5 => Value::Int(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?)),
            7 => Value::Bool(self.bytes()? != [0]),
            // Some published vocabularies hold tokens that are not UTF-8.
            TEXT_TYPE_ID => Value::Text(String::from_utf8_lossy(&self.text_bytes()?).into_owned()),
            10 => Value::Int(self.u64()?.try_into().unwrap_or(i64::MAX)),
            11 => Value::Int(i64::from_le_bytes(self.bytes()?)),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?) as f32),
            _ => bail!("its header holds a value of unsupported type {type_id}; {AGAIN}"),
        })
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let name = self.name()?;
        let shown = excerpt(&name);
        let rank = self.u32()?;
        ensure!((1..=4).contains(&rank), "tensor {shown} claims {rank} dimensions; {AGAIN}");
        let dims = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let elements = dims.iter().fold(1u64, |product, dim| product.saturating_mul(*dim));
        ensure!(
            (1..=MAX_TENSOR_ELEMENTS).contains(&elements),
            "tensor {shown} claims the impossible shape {dims:?}; {AGAIN}"
        );
        let type_id = self.u32()?;
        let kind = *TensorType::ALL.iter().find(|kind| kind.id == type_id).with_context(|| {
            format!("tensor {shown} has the unknown type {type_id}; use a Q4_0, Q4_K_M, Q6_K, Q8_0 or F16 file")
        })?;
        let dims: Vec<usize> = dims.into_iter().map(|dim| dim as usize).collect();
        ensure!(
            dims[0].is_multiple_of(kind.block_values),
            "rows of tensor {shown} are not whole {kind} blocks; {AGAIN}"
        );
        Ok(TensorInfo { name, dims, kind, offset: self.u64()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    fn sample() -> (Metadata, Vec<u8>) {
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", "llama");
        metadata.set("count", 7);
        metadata.set("epsilon", Value::Float(1e-5));
        metadata.set("tokenizer.flag", Value::Bool(true));
        metadata.set("tokenizer.numbers", Value::List(vec![Value::Int(-1), Value::Int(8)]));
        metadata.set("tokenizer.words", Value::List(vec!["é".into(), "".into()]));
        let tensor =
            |name: &str, dims, kind| TensorInfo { name: name.into(), dims, kind, offset: 0 };
        let tensors =
            [tensor("a", vec![32, 3], TensorType::Q4_0), tensor("b", vec![8], TensorType::F32)];
        let mut file = Vec::new();
        crate::gguf::write(&mut file, &metadata, &tensors, |tensor| {
            Ok(vec![tensor.name.as_bytes()[0]; tensor.bytes()])
        })
        .unwrap();
        (metadata, file)
    }

    fn refusal(file: &[u8]) -> String {
        format!("{:#}", read(file, file.len() as u64, Keys::All).unwrap_err())
    }

    #[test]
    fn what_is_written_is_read_back() {
        let (written, file) = sample();
        let (metadata, tensors) = read(&file[..], file.len() as u64, Keys::All).unwrap();
        assert_eq!(metadata, written);
        assert_eq!(&file[tensors["a"].offset as usize..][..54], [b'a'; 54]);
        assert_eq!(&file[tensors["b"].offset as usize..], [b'b'; 32]);
    }

    #[test]
    fn a_file_cut_anywhere_is_called_cut_short() {
        let (_, file) = sample();
        for length in 4..file.len() {
            assert!(refusal(&file[..length]).contains("cut short"), "{length}");
        }
    }

    #[test]
    fn a_forks_blocks_under_the_number_of_q2_0_are_named() {
        let mut forks = TensorType::Q2_0;
        forks.block_values = 128;
        forks.block_bytes = 34;
        let file_of = |kind| {
            let tensor =
                |name: &str| TensorInfo { name: name.into(), dims: vec![256, 64], kind, offset: 0 };
            let tensors = [tensor("a"), tensor("b")];
            let mut file = Vec::new();
            crate::gguf::write(&mut file, &Metadata::default(), &tensors, |tensor| {
                Ok(vec![0; tensor.bytes()])
            })
            .unwrap();
            file
        };
        assert!(refusal(&file_of(forks)).contains("blocks of 128"));
        let usual = file_of(TensorType::Q2_0);
        assert_eq!(read(&usual[..], usual.len() as u64, Keys::All).unwrap().1.len(), 2);
    }

    #[test]
    fn absurd_counts_are_named() {
        for (at, things) in [(8, "tensors"), (16, "metadata keys")] {
            let (_, mut file) = sample();
            file[at..at + 8].fill(0xff);
            assert!(refusal(&file).contains(&format!("{} {things}", u64::MAX)));
        }
    }

    #[test]
    fn lists_share_one_limit() {
        let (_, mut file) = sample();
        let count_at = file.windows(5).position(|key| key == b"words").unwrap() + 5 + 8;
        file[count_at..][..8].copy_from_slice(&(MAX_VALUES - 1).to_le_bytes());
        assert!(refusal(&file).contains("limit of 2500000 values"));
    }

    #[test]
    fn an_alignment_of_zero_is_refused() {
        let mut metadata = Metadata::default();
        metadata.set("general.alignment", 0);
        let mut file = Vec::new();
        crate::gguf::write(&mut file, &metadata, &[], |_| unreachable!()).unwrap();
        assert!(refusal(&file).contains("general.alignment"));
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn damage_is_refused_or_leaves_tensors_inside_the_file(edits in prop::collection::vec((0..360usize, any::<u8>()), 1..6)) {
            let (_, mut file) = sample();
            edits.into_iter().for_each(|(at, byte)| file[at] = byte);
            if let Ok((_, tensors)) = read(&file[..], file.len() as u64, Keys::All) {
                prop_assert!(tensors.values().all(|tensor| tensor.offset as usize + tensor.bytes() <= file.len()));
            }
        }

        #[test]
        fn leaving_out_the_tokenizer_changes_nothing_else(edits in prop::collection::vec((0..360usize, any::<u8>()), 0..3)) {
            let (_, mut file) = sample();
            edits.into_iter().for_each(|(at, byte)| file[at] = byte);
            let [mut whole, rest] = [Keys::All, Keys::WithoutTokenizer]
                .map(|keys| read(&file[..], file.len() as u64, keys).map_err(|error| error.to_string()));
            if let Ok((metadata, _)) = &mut whole {
                metadata.0.retain(|key, _| !key.starts_with("tokenizer."));
            }
            prop_assert_eq!(whole, rest);
        }
    }
}
