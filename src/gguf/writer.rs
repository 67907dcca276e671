//! Writes a file one tensor at a time, so that a whole model is never in memory.

use super::header::{DEFAULT_ALIGNMENT, MAGIC};
use super::{Metadata, TensorInfo, Value};
use anyhow::{Context, Result, bail, ensure};
use std::io::Write;

pub fn write(
    out: &mut impl Write,
    metadata: &Metadata,
    tensors: &[TensorInfo],
    mut data_of: impl FnMut(&TensorInfo) -> Result<Vec<u8>>,
) -> Result<()> {
    write_in_pieces(out, metadata, tensors, |tensor, take| take(&data_of(tensor)?))
}

/// Like [`write`], where `give_data` hands each tensor over in as many pieces as it likes.
pub fn write_in_pieces(
    out: &mut impl Write,
    metadata: &Metadata,
    tensors: &[TensorInfo],
    mut give_data: impl FnMut(&TensorInfo, &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let mut header = MAGIC.to_vec();
    header.extend(3u32.to_le_bytes());
    push_count(&mut header, tensors.len());
    push_count(&mut header, metadata.0.len());
    for (key, value) in &metadata.0 {
        push_text(&mut header, key);
        header.extend(type_id(value, false).to_le_bytes());
        push_value(&mut header, value, false).with_context(|| format!("cannot store {key}"))?;
    }
    let mut offset = 0;
    for tensor in tensors {
        push_text(&mut header, &tensor.name);
        header.extend((tensor.dims.len() as u32).to_le_bytes());
        tensor.dims.iter().for_each(|dim| push_count(&mut header, *dim));
        header.extend(tensor.kind.id.to_le_bytes());
        push_count(&mut header, offset);
        offset += aligned(tensor.bytes());
    }
    out.write_all(&header)?;
    pad(out, header.len())?;
    for tensor in tensors {
        let mut written = 0;
        give_data(tensor, &mut |piece| {
            written += piece.len();
            Ok(out.write_all(piece)?)
        })?;
        ensure!(written == tensor.bytes(), "the data of {} does not match its shape", tensor.name);
        pad(out, written)?;
    }
    Ok(())
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(DEFAULT_ALIGNMENT as usize)
}

fn pad(out: &mut impl Write, written: usize) -> std::io::Result<()> {
    out.write_all(&vec![0; aligned(written) - written])
}

fn push_count(header: &mut Vec<u8>, count: usize) {
    header.extend((count as u64).to_le_bytes());
}

fn push_text(header: &mut Vec<u8>, text: &str) {
    push_count(header, text.len());
    header.extend(text.as_bytes());
}

/// llama.cpp insists on u32 for single numbers, and on i32 in lists.
fn type_id(value: &Value, in_list: bool) -> u32 {
    match value {
        Value::Int(_) if in_list => 5,
        Value::Int(_) => 4,
        Value::Float(_) => 6,
        Value::Bool(_) => 7,
        Value::Text(_) => 8,
        Value::List(_) => 9,
    }
}

fn push_value(header: &mut Vec<u8>, value: &Value, in_list: bool) -> Result<()> {
    match value {
        Value::Int(number) if in_list => header.extend(i32::try_from(*number)?.to_le_bytes()),
        Value::Int(number) => header.extend(u32::try_from(*number)?.to_le_bytes()),
        Value::Float(number) => header.extend(number.to_le_bytes()),
        Value::Bool(flag) => header.push(u8::from(*flag)),
        Value::Text(text) => push_text(header, text),
        Value::List(_) if in_list => bail!("lists cannot be nested"),
        Value::List(items) => {
            let item_type_id = items.first().map_or(8, |item| type_id(item, true));
            header.extend(item_type_id.to_le_bytes());
            push_count(header, items.len());
            for item in items {
                ensure!(type_id(item, true) == item_type_id, "a list's items must be of one type");
                push_value(header, item, true)?;
            }
        }
    }
    Ok(())
}
