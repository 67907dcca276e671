//! A JSON schema, for constraining a reply and for checking one.

use crate::support::text;
use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::Value;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1_000_000;

pub struct Schema {
    pub json: Value,
    compiled: boon::Schemas,
    root: boon::SchemaIndex,
}

impl Schema {
    pub fn read(path: &Path) -> Result<Self> {
        let source = text::read(path, MAX_FILE_BYTES)?;
        let parse = || {
            let json: Value = serde_json::from_str(&source)
                .map_err(|error| anyhow!("it is not JSON ({error}); mend it"))?;
            // OpenAI's `response_format` wraps a schema, and would itself be one that allows anything.
            let wrapped =
                ["/json_schema/schema", "/schema"].iter().find_map(|place| json.pointer(place));
            let json = wrapped.unwrap_or(&json);
            let keywords =
                ["type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"];
            ensure!(
                keywords.iter().any(|keyword| json.get(keyword).is_some()),
                r#"it would allow any reply; write a schema, such as {{"type": "object"}}"#
            );
            Self::new(json.clone())
        };
        parse().with_context(|| format!("cannot use the schema {}", path.display()))
    }

    pub fn new(json: Value) -> Result<Self> {
        const ADDRESS: &str = "bench:///schema";
        let mut compiler = boon::Compiler::new();
        let mut compiled = boon::Schemas::new();
        // With no loader, a reference can read no file.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let invalid = |error: boon::CompileError| {
            let cause = text::excerpt(&format!("{error:#}").split_whitespace().join(" "));
            anyhow!(
                "it is not a valid JSON schema ({cause}); mend it, and keep what it refers to inside it"
            )
        };
        compiler.add_resource(ADDRESS, json.clone()).map_err(invalid)?;
        let root = compiler.compile(ADDRESS, &mut compiled).map_err(invalid)?;
        Ok(Self { json, compiled, root })
    }

    /// Whether `reply` is JSON that the schema allows.
    pub fn allows(&self, reply: &str) -> bool {
        serde_json::from_str(reply)
            .is_ok_and(|json| self.compiled.validate(&json, self.root).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::file_tree;

    #[test]
    fn a_wrapped_schema_is_unwrapped_and_a_useless_one_is_refused() {
        let read =
            |source: &str| Schema::read(&file_tree([("s.json", source)]).path().join("s.json"));
        let schema = read(r#"{"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer"}}}"#).unwrap();
        assert!(schema.allows(" 7\n") && !schema.allows("7.5") && !schema.allows("seven"));
        for (source, words) in [
            (r#"{"category": "bug"}"#, "would allow any reply"),
            (r#"{"type": "text"}"#, "not a valid JSON schema"),
            (r#"{"$ref": "file:///etc/hostname"}"#, "not a valid JSON schema"),
        ] {
            assert!(format!("{:#}", read(source).err().unwrap()).contains(words), "{source}");
        }
    }
}
