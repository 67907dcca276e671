//! Server-sent events, read from bytes that are each stamped with when they came.

/// A stream as it arrived. Parsing waits until the clock has stopped.
#[derive(Default)]
pub struct Recording {
    pub bytes: Vec<u8>,
    /// For each read: its end offset in `bytes`, and its time in milliseconds.
    pub reads: Vec<(usize, f64)>,
}

#[derive(Debug, PartialEq)]
pub struct Event {
    /// When the event's last data arrived.
    pub ms: f64,
    pub is_error: bool,
    pub data: String,
}

fn is_done_marker(line: &[u8]) -> bool {
    line.strip_prefix(b"data:").is_some_and(|data| data.trim_ascii() == b"[DONE]")
}

impl Recording {
    fn time_of(&self, offset: usize) -> f64 {
        let read = self.reads.partition_point(|(end, _)| *end <= offset);
        self.reads.get(read).or(self.reads.last()).map_or(0.0, |(_, ms)| *ms)
    }

    /// Whether an event says `[DONE]`.
    pub fn has_done_marker(&self) -> bool {
        self.bytes.split(|byte| matches!(byte, b'\r' | b'\n')).any(is_done_marker)
    }

    /// Whether the latest read ended with `[DONE]`. Only the last few bytes are examined, since the
    /// clock may be running.
    pub fn ends_with_done_marker(&self) -> bool {
        let tail = self.bytes[self.bytes.len().saturating_sub(32)..].trim_ascii_end();
        tail.rsplit(|byte| matches!(byte, b'\r' | b'\n')).next().is_some_and(is_done_marker)
    }

    /// The events in the stream. An event that was cut short by the stream's end is returned too,
    /// and later fails to parse as JSON.
    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut open = None::<Event>;
        let mut is_error = false;
        let mut is_ping = false;
        let mut start = if self.bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        while start < self.bytes.len() {
            let rest = &self.bytes[start..];
            let length =
                rest.iter().position(|byte| matches!(byte, b'\r' | b'\n')).unwrap_or(rest.len());
            let line = String::from_utf8_lossy(&rest[..length]);
            let (field, value) = line.split_once(':').unwrap_or((&line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                _ if line.is_empty() => {
                    let event = open.take().filter(|_| !is_ping);
                    events.extend(event.map(|event| Event { is_error, ..event }));
                    is_error = false;
                    is_ping = false;
                }
                "event" => (is_error, is_ping) = (value == "error", value == "ping"),
                // Older llama.cpp servers report an error in a field of that name.
                "data" | "error" => {
                    is_error |= field == "error";
                    let data = open.take().map_or(String::new(), |event| event.data + "\n") + value;
                    open = Some(Event { ms: self.time_of(start + length - 1), is_error, data });
                }
                _ => {}
            }
            start += length + if rest[length..].starts_with(b"\r\n") { 2 } else { 1 };
        }
        events.extend(open);
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn a_stream_cut_at_any_byte_gives_the_same_events() {
        let stream = ":\r\n\r\ndata:a\r\n\r\ndata: é\r\ndata: 語\r\n\r\n: ping\n\nevent: ping\ndata: 12:00\n\nevent: error\rdata: c\r\r";
        for cut in 0..stream.len() {
            let recording =
                Recording { bytes: stream.into(), reads: vec![(cut, 1.0), (stream.len(), 2.0)] };
            let event = |data: &str, last: &str, is_error| {
                let ms = if stream.rfind(last).unwrap() + last.len() <= cut { 1.0 } else { 2.0 };
                Event { ms, is_error, data: data.to_owned() }
            };
            assert_eq!(
                recording.events(),
                [event("a", ":a", false), event("é\n語", "語", false), event("c", "c", true)]
            );
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn any_data_survives_any_line_ending(texts in prop::collection::vec("[^\r]{0,20}", 0..5), end in "\n|\r|\r\n") {
            let event = |text: &String| text.split('\n').map(|line| format!("data: {line}{end}")).collect::<String>() + &end;
            let recording = Recording { bytes: texts.iter().map(event).collect::<String>().into(), reads: Vec::new() };
            prop_assert_eq!(recording.events().into_iter().map(|event| event.data).collect::<Vec<_>>(), texts);
        }
    }
}
