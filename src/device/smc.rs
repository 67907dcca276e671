//! Builds the queries to a Mac's System Management Controller, and interprets its answers. It makes
//! no system call.

/// The number of the driver's method that takes a [`Message`] and returns another.
#[cfg(target_os = "macos")]
pub const SELECTOR: u32 = 2;
const READ_VALUE: u8 = 5;
const DESCRIBE_KEY: u8 = 9;
/// The keys of the processor's temperature: the average over the die on Apple silicon, and the
/// sensor next to an Intel processor.
const PROCESSOR_KEYS: [&[u8; 4]; 2] = [b"TCMb", b"TC0P"];
/// The temperatures that are believed. Cores that are powered down read as a few degrees.
const PLAUSIBLE_C: std::ops::Range<f64> = 15.0..150.0;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct KeyDescription {
    bytes: u32,
    format: u32,
    attributes: u8,
}

/// The driver's `SMCParamStruct`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Message {
    key: u32,
    version_and_limits: [u32; 6],
    description: KeyDescription,
    error: u8,
    status: u8,
    command: u8,
    index: u32,
    value: [u8; 32],
}

const _: () = assert!(size_of::<Message>() == 80 && std::mem::offset_of!(Message, command) == 42);

pub fn processor_temperature_c(ask: impl Fn(&Message) -> Option<Message>) -> Option<f64> {
    let ask = |question| ask(&question).filter(|answer| answer.error == 0);
    let read = |name: &[u8; 4]| {
        let about_key = Message { key: u32::from_be_bytes(*name), ..Message::default() };
        let description = ask(Message { command: DESCRIBE_KEY, ..about_key })?.description;
        let value = ask(Message { command: READ_VALUE, description, ..about_key })?.value;
        match &description.format.to_be_bytes() {
            b"flt " => Some(f64::from(f32::from_le_bytes(*value.first_chunk()?))),
            b"sp78" => Some(f64::from(i16::from_be_bytes(*value.first_chunk()?)) / 256.0),
            _ => None,
        }
    };
    PROCESSOR_KEYS.into_iter().filter_map(read).find(|degrees| PLAUSIBLE_C.contains(degrees))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a controller with one key.
    fn temperature_c(key: &[u8; 4], format: &[u8; 4], value: &[u8]) -> Option<f64> {
        processor_temperature_c(|question| {
            let mut answer = Message::default();
            let bytes = value.len() as u32;
            match question.command {
                _ if question.key.to_be_bytes() != *key => answer.error = 132,
                9 => {
                    answer.description =
                        KeyDescription { bytes, format: u32::from_be_bytes(*format), attributes: 0 }
                }
                5 if question.description.bytes == bytes => {
                    answer.value[..value.len()].copy_from_slice(value)
                }
                _ => return None,
            }
            Some(answer)
        })
    }

    #[test]
    fn only_a_plausible_reading_of_the_processor_counts() {
        assert_eq!(temperature_c(b"TCMb", b"flt ", &61.5f32.to_le_bytes()), Some(61.5));
        assert_eq!(temperature_c(b"TC0P", b"sp78", &[48, 64]), Some(48.25));
        assert_eq!(temperature_c(b"TCMb", b"flt ", &6.7f32.to_le_bytes()), None);
        assert_eq!(temperature_c(b"TCMb", b"ui32", &61.5f32.to_le_bytes()), None);
        assert_eq!(temperature_c(b"TB0T", b"flt ", &30f32.to_le_bytes()), None);
    }
}
